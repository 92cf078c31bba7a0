"""Runs uncached tasks, such as `flash` and `monitor`, in command-line order, even in a parallel build.

They may share a port or files.
"""

from collections.abc import Iterator, Mapping, Sequence

from doit.task import Task

from build_rules.engine.doit_tasks import EdgeTask
from build_rules.engine.step import Command


def keep_command_order(chosen: Sequence[str], tasks: Mapping[str, Task]) -> None:
    """Make a Command run alone if it is named, or if a flag sends it to a device. Others may run in parallel."""
    last: list[str] = []
    since: list[str] = []
    for task in list(_needs_first(chosen, tasks)):
        if not (isinstance(task, EdgeTask) and isinstance(task.node, Command)):
            continue
        if task.name in chosen or (task.node.without_flags and task.is_live()):
            task.task_dep += [*last, *since]
            last, since = [task.name], []
        elif task.is_live():
            task.task_dep += last
            since.append(task.name)


def _needs_first(chosen: Sequence[str], tasks: Mapping[str, Task]) -> Iterator[Task]:
    """Yield the tasks in the order of a serial run. An edge to an earlier task in this order cannot make a cycle."""
    seen = set()
    stack = [(name, False) for name in reversed(chosen)]
    while stack:
        name, is_ready = stack.pop()
        if is_ready:
            yield tasks[name]
        elif name in tasks and name not in seen:
            seen.add(name)
            stack += [(name, True), *((need, False) for need in reversed(tasks[name].task_dep))]
