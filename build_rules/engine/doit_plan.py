"""Makes the tasks of a `doit run` ready: which are chosen, with what flags, and what waits for what."""

import functools
import sys
from typing import Any

from doit.cmd_base import DoitCmdBase
from doit.task import Task

from build_rules.base.errors import EdgeError
from build_rules.engine.builder import Builder
from build_rules.engine.command_order import take_turns
from build_rules.engine.doit_tasks import EdgeTask, Run
from build_rules.engine.graph import Makers
from build_rules.engine.selection import select
from build_rules.engine.step import input_paths, normalise


def prepare_run(command: DoitCmdBase, builder: Builder, tasks: dict[str, Task], arguments: dict[str, Any]) -> None:
    builder.always = arguments["always"]
    # Steps have worker processes of their own; doit's hang when one is killed.
    arguments["par_type"] = "thread"
    if arguments["reporter"] in ("json", "zero", "error-only"):
        builder.console.out = None
    _link_users_tasks(builder, tasks)
    if command.sel_tasks is None:
        raise EdgeError("without default tasks, a bare `doit` would flash", fix="keep DOIT_CONFIG in dodo.py")
    command.sel_tasks, chosen = select(command.sel_tasks, tasks, builder.graph.makers)
    builder.named = {name for name, task in tasks.items() if name in chosen or task.subtask_of in chosen}
    graph = builder.graph
    running = {step for name in chosen if name in graph.nodes for step in (name, *graph.upstream(name))}
    for name, step in graph.steps.items():
        tasks[name].task_dep += [earlier for earlier in step.after if earlier in running]
    run = Run(builder, tasks, command.loader.namespace.get("__file__", "dodo.py"), tuple(sys.modules))
    for task in tasks.values():
        if isinstance(task, EdgeTask):
            task.run = run
            if task.needs_nothing():
                task.task_dep.clear()
    if arguments["num_process"]:
        take_turns(chosen, tasks)


def _link_users_tasks(builder: Builder, tasks: dict[str, Task]) -> None:
    """Add the edges between plain doit tasks and steps, however each spells a path."""
    graph, theirs, any_target = builder.graph, Makers(), False
    for task in tasks.values():
        if not isinstance(task, EdgeTask):
            task.task_dep += [maker for path in sorted(task.file_dep) for maker in graph.makers.of(normalise(path))]
            for path in task.targets:
                theirs.add(normalise(path), task.name)
                any_target = True
            task.value_savers.append(functools.partial(_after_plain_task, builder))
    for name, step in graph.steps.items() if any_target else ():
        tasks[name].task_dep += [maker for path in input_paths(step) for maker in theirs.of(path)]


def _after_plain_task(builder: Builder) -> dict[str, Any]:
    """It may have written files that it does not declare. doit calls this for values to save, and gets none."""
    builder.look_again()
    return {}
