"""Connects the engine to the doit command that is loading `dodo.py`.

doit tells a task creator nothing about that command. The engine must know whether it builds or only reports, whether
`-a` was given, which tasks `forget` names, and when the run ends. So this module finds the command on the call stack
and wraps its `_execute`. No other part of doit is changed. `pyproject.toml` pins the release of doit that has these
private names.
"""

import functools
import gc
import sqlite3
import sys
from collections.abc import Callable, Iterable, Iterator
from types import FrameType
from typing import Any

from doit.cmd_base import DoitCmdBase
from doit.doit_cmd import DoitMain
from doit.exceptions import InvalidCommand, InvalidDodoFile
from doit.task import Task

from build_rules.base.errors import EdgeError, as_edge_error
from build_rules.engine import leftovers
from build_rules.engine.builder import Builder
from build_rules.engine.console import Console
from build_rules.engine.doit_plan import prepare_run
from build_rules.engine.doit_tasks import EdgeTask, LockUsers
from build_rules.engine.graph import Graph, reachable
from build_rules.engine.job import Job
from build_rules.engine.selection import expand, restore_flag_values
from build_rules.engine.shortcut import Shortcut
from build_rules.engine.step import Command, Node, Step

_INTERRUPTED = 130  # The shell's exit code for Ctrl-C.
_PLACEHOLDER = "_edge"  # If a creator yields no task, doit makes one with the creator's name.

# Takes the steps that a run has examined, with their jobs, and returns warnings about the whole run.
Review = Callable[[Iterable[tuple[Step, Job]]], Iterable[str]]


def doit_tasks(declare: Callable[[], Iterable[Node]], review: Review = lambda used: ()) -> Iterator[Task]:
    """Yield a doit task for each node that `declare` gives."""
    gc.set_threshold(100_000)  # The graph and the state are many long-lived objects, so collect garbage rarely.
    command = _local_of(DoitCmdBase.execute, "self")
    try:
        nodes = list(declare())
        shortcut = Shortcut(nodes, command.sel_tasks) if command and _is_plain_run(command) else None
        probes = shortcut.probes() if shortcut else []
        builder = Builder(Graph(probes or nodes), Console())
    except (EdgeError, OSError) as error:
        raise InvalidDodoFile(str(as_edge_error(error))) from None
    if command:
        _wrap(command, builder, review, shortcut, deferred=nodes if probes else [])
    if probes:
        yield Task(_PLACEHOLDER, None)
    else:
        yield from _tasks_of(builder, building=bool(command and command.execute_tasks))


def _tasks_of(builder: Builder, *, building: bool) -> list[Task]:
    lock = LockUsers(builder)
    return [EdgeTask(node, builder, lock, building=building) for node in builder.graph.nodes.values()]


def _is_plain_run(command: DoitCmdBase) -> bool:
    """Whether this is `doit run` with no task flags from a settings file or the API. doit applies those as it loads."""
    loader = command.loader
    has_flags = loader.task_opts or any(table.startswith("task:") for table in loader.config or ())
    return command.get_name() == "run" and not has_flags


def _local_of(function: Callable[..., object], name: str) -> Any:
    """Return a local variable of a function on the call stack, or None if that function is not running."""
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_code is not function.__code__:
        frame = frame.f_back
    return frame.f_locals[name] if frame else None


def _wrap(
    command: DoitCmdBase, builder: Builder, review: Review, shortcut: Shortcut | None, deferred: list[Node]
) -> None:
    """Wrap the command's `_execute`. `deferred` are nodes whose tasks are made only if the shortcut cannot be taken."""
    execute = command._execute

    def run(arguments: dict[str, Any]) -> tuple[int, Iterable[tuple[Step, Job]]]:
        command.task_list = [task for task in command.task_list if task.name != _PLACEHOLDER]
        builder.console.verbose = arguments["verbosity"] == 2
        context = _context(command.task_list, arguments)
        if shortcut and deferred:
            if context and (used := shortcut.take(builder, context)):
                return 0, used
            builder.graph = Graph(deferred)
            command.task_list += _tasks_of(builder, building=True)
        tasks = {task.name: task for task in command.task_list}
        if not command.sel_default_tasks and (typed := _local_of(DoitMain.run, "cmd_args")):
            command.sel_tasks = restore_flag_values(typed, command.sel_tasks, tasks)
        prepare_run(command, builder, tasks, arguments)
        if code := execute(**arguments):
            _run_after_failure(builder, tasks)
        resolved = {name: each for name in builder.graph.steps if (each := tasks[name].status.resolved)}
        has_leftovers = _warn_of_leftovers(builder, tasks)  # The shortcut would not repeat that warning.
        if shortcut and context and not (code or has_leftovers) and _had_only_steps(command.sel_tasks, builder, tasks):
            shortcut.save(builder, context, {name: resolved[name] for name in builder.recorded()})
        return code, [(builder.graph.steps[name], each.job) for name, each in resolved.items()]

    @functools.wraps(execute)  # doit reads the signature to choose the arguments.
    def wrapped(**arguments: Any) -> int | None:
        try:
            try:
                if command.get_name() == "run":
                    code, used = run(arguments)
                    for warning in review(used):
                        builder.console.complain(f"warning: {warning}")
                    return code
                return _execute_other(command, builder, execute, arguments)
            finally:
                builder.console.close()
                builder.unlock()
        except (EdgeError, OSError) as error:
            raise InvalidCommand(str(as_edge_error(error))) from None
        except sqlite3.Error as error:
            raise InvalidCommand(f"doit cannot keep its records: {error}\n  fix: check the disk's free space") from None
        except KeyboardInterrupt:
            builder.console.complain("interrupted; the finished steps are kept")
            return _INTERRUPTED

    command._execute = wrapped


def _execute_other(
    command: DoitCmdBase, builder: Builder, execute: Callable[..., int | None], arguments: dict[str, Any]
) -> int | None:
    """Execute any command but `run`."""
    tasks = {task.name: task for task in command.task_list}
    if command.get_name() == "forget" and not command.sel_default_tasks:
        command.sel_tasks = [word for word in command.sel_tasks if word in tasks or not builder.forget_leftover(word)]
    if command.get_name() in ("clean", "forget", "ignore", "info", "list"):
        for word in arguments.get("pos_args") or (() if command.sel_default_tasks else command.sel_tasks):
            expand(word, tasks)
        _follow_forgetting(command, builder, tasks)
    code = execute(**arguments)
    if arguments.get("cleanall"):
        _warn_of_leftovers(builder, tasks)
    return code


def _warn_of_leftovers(builder: Builder, tasks: dict[str, Task]) -> bool:
    plain_targets = [path for task in tasks.values() if not isinstance(task, EdgeTask) for path in task.targets]
    found = list(leftovers.warnings(builder, plain_targets))
    for warning in found:
        builder.console.complain(f"warning: {warning}")
    return bool(found)


def _context(tasks: list[Task], arguments: dict[str, Any]) -> list[object]:
    """Describe the user's plain doit tasks, for the shortcut. Return [] if the run's options rule the shortcut out."""
    plain = [task for task in tasks if not isinstance(task, EdgeTask)]
    is_usual = arguments["reporter"] == "console" and arguments["outfile"] is sys.stdout
    if not is_usual or arguments["always"] or arguments["single"]:
        return []
    return [[(task.name, sorted(task.targets)) for task in plain]]


def _had_only_steps(chosen: list[str], builder: Builder, tasks: dict[str, Task]) -> bool:
    """Whether the chosen tasks and their dependencies are all groups, or cached steps that are now current."""
    for name in reachable(chosen, lambda name: tasks[name].task_dep if name in tasks else ()):
        task = tasks.get(name)  # A word may also be a plain task's flag or target.
        if not isinstance(task, EdgeTask) or task.is_live() or task.skipped_for:
            return False
        if (step := builder.graph.steps.get(name)) and (step.external or not builder.record_of(name)):
            return False
    return True


def _run_after_failure(builder: Builder, tasks: dict[str, Task]) -> None:
    """Run the Commands that explain a failure, such as `report`. doit does not start a task that needs a failed one."""
    for name, node in builder.graph.nodes.items():
        if isinstance(node, Command) and node.after_failure and name in builder.named and not builder.record_of(name):
            tasks[name].is_current()
            tasks[name].execute(None)


def _follow_forgetting(command: DoitCmdBase, builder: Builder, tasks: dict[str, Task]) -> None:
    records = command.dep_manager
    remove, remove_all = records.remove, records.remove_all

    def forget(name: str) -> None:
        if isinstance(task := tasks[name], EdgeTask):
            builder.forget(task.own_steps())
        remove(name)

    def forget_all() -> None:
        builder.forget(list(builder.graph.steps))
        remove_all()

    if command.get_name() in ("clean", "forget"):
        records.remove, records.remove_all = forget, forget_all
