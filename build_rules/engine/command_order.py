"""Commands share devices and each other's files, so even under `-n` they keep the order of the command line."""

from collections.abc import Iterator, Mapping, Sequence

from doit.task import Task

from build_rules.engine.doit_tasks import EdgeTask
from build_rules.engine.step import Command


def take_turns(chosen: Sequence[str], tasks: Mapping[str, Task]) -> None:
    """A command runs alone if it is named, or if a flag sends it to a device. Others of a group run side by side."""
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
    """The order of a run without `-n`. No task can wait for itself by waiting for an earlier one."""
    seen = set()
    stack = [(name, False) for name in reversed(chosen)]
    while stack:
        name, is_ready = stack.pop()
        if is_ready:
            yield tasks[name]
        elif name in tasks and name not in seen:
            seen.add(name)
            stack += [(name, True), *((need, False) for need in reversed(tasks[name].task_dep))]
