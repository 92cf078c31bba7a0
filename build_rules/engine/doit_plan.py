"""Prepares the tasks of a `doit run`: selects them, gives them their flags and adds their dependencies."""

import fnmatch
import functools
import sys
from collections.abc import Mapping, Sequence
from typing import Any

from doit.cmd_base import DoitCmdBase
from doit.task import Task

from build_rules.base.errors import EdgeError
from build_rules.engine.builder import Builder
from build_rules.engine.command_order import keep_command_order
from build_rules.engine.doit_tasks import EdgeTask, Run
from build_rules.engine.graph import Graph, Makers, reachable
from build_rules.engine.narrator import served_tasks
from build_rules.engine.selection import select
from build_rules.engine.step import input_paths, normalise


def prepare_run(command: DoitCmdBase, builder: Builder, tasks: dict[str, Task], arguments: dict[str, Any]) -> None:
    builder.always = arguments["always"]
    # Steps run in the engine's own worker processes. doit's process pool hangs if one of its workers is killed.
    arguments["par_type"] = "thread"
    if arguments["reporter"] in ("json", "zero", "error-only"):
        builder.console.out = None
    elif arguments["reporter"] == "console" and arguments["outfile"] is sys.stdout:
        arguments["outfile"] = builder.console
    _link_users_tasks(builder, tasks)
    if command.sel_tasks is None:
        raise EdgeError("without default tasks, a bare `doit` would flash", fix="keep DOIT_CONFIG in dodo.py")
    command.sel_tasks, chosen = select(command.sel_tasks, tasks, builder.graph.makers)
    builder.named = {name for name, task in tasks.items() if name in chosen or task.subtask_of in chosen}
    running = _add_wanted_tasks(command.sel_tasks, builder.graph, tasks)
    goals = [*chosen, *sorted(running)]  # `chosen` lacks the tasks that only doit can resolve.
    builder.narrator.served = served_tasks(goals, builder.named, functools.partial(_needs, tasks), builder.owner_of)
    for name, step in builder.graph.steps.items():
        tasks[name].task_dep += [earlier for earlier in step.after if earlier in running]
    run = Run(builder, tasks, command.loader.namespace.get("__file__", "dodo.py"), tuple(sys.modules))
    for task in tasks.values():
        if isinstance(task, EdgeTask):
            task.run = run
    if arguments["num_process"]:
        keep_command_order(chosen, tasks)


def _needs(tasks: dict[str, Task], name: str) -> list[str]:
    return [need for need in (*tasks[name].task_dep, *tasks[name].setup_tasks) if need in tasks]


def _add_wanted_tasks(words: Sequence[str], graph: Graph, tasks: dict[str, Task]) -> set[str]:
    """Add the edges of `wants`, and mark the tasks that the run can do without. Return all the tasks of the run."""
    typed = set(words)
    named = [name for name, task in tasks.items() if name in typed or not typed.isdisjoint(task.targets)]
    alone = {name for name in named if isinstance(task := tasks[name], EdgeTask) and task.needs_nothing()}
    for name in alone:
        tasks[name].task_dep.clear()
    required = _reached(named, tasks, graph.optional)
    for name, wanted in graph.wants.items():
        tasks[name].task_dep += wanted if name not in alone else ()
    running = _reached(named, tasks)
    indispensable = _reached(named, tasks, graph.optional)
    wanted_by_name = {each for name in running for each in (*graph.wants.get(name, ()), *graph.optional.get(name, ()))}
    for name in running - required:
        if isinstance(task := tasks[name], EdgeTask):
            task.is_optional, task.is_wanted = True, name in wanted_by_name
            task.is_dispensable = name not in indispensable
    return running


def _reached(names: Sequence[str], tasks: dict[str, Task], without: Mapping[str, Sequence[str]] = {}) -> set[str]:
    """Return the tasks that doit will run. It has not yet turned a plain task's wildcards and files into `task_dep`."""
    makers = {path: task.name for task in tasks.values() for path in task.targets}

    def needs_of(name: str) -> list[str]:
        task = tasks[name]
        needs = [*task.task_dep, *task.setup_tasks, *task.calc_dep]
        needs += [match for pattern in task.wild_dep for match in fnmatch.filter(tasks, pattern)]
        needs += [makers[path] for path in task.file_dep if path in makers]
        return [need for need in needs if need in tasks and need not in without.get(name, ())]

    return set(reachable(names, needs_of))


def _link_users_tasks(builder: Builder, tasks: dict[str, Task]) -> None:
    """Add the dependencies between plain doit tasks and steps, however each of them spells a path."""
    graph, plain_makers, any_target = builder.graph, Makers(), False
    for task in tasks.values():
        if not isinstance(task, EdgeTask):
            task.task_dep += [maker for path in sorted(task.file_dep) for maker in graph.makers.of(normalise(path))]
            for path in task.targets:
                plain_makers.add(normalise(path), task.name)
                any_target = True
            task.value_savers.append(functools.partial(_after_plain_task, builder))
    for name, step in graph.steps.items() if any_target else ():
        tasks[name].task_dep += [maker for path in input_paths(step) for maker in plain_makers.of(path)]
    optional = dict(graph.optional) if any_target else {}
    graph.drop_circular_options(lambda name: tasks[name].task_dep if name in tasks else ())
    for name in optional.keys() - graph.optional.keys():
        tasks[name].task_dep = [need for need in tasks[name].task_dep if need not in optional[name]]


def _after_plain_task(builder: Builder) -> dict[str, Any]:
    """A plain task may write files that it does not declare. doit calls this after one, and expects values to save."""
    builder.look_again()
    return {}
