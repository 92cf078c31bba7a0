"""Runs uncached tasks, such as `flash` and `monitor`, in command-line order, even in a parallel build.

They may share a port or files.
"""

from collections.abc import Mapping, Sequence

from doit.task import Task

from build_rules.engine.doit_tasks import EdgeTask
from build_rules.engine.graph import needs_first
from build_rules.engine.step import Command


def keep_command_order(chosen: Sequence[str], tasks: Mapping[str, Task]) -> None:
    """Make a Command run alone if it is named, or if a flag sends it to a device. Others may run in parallel."""
    last: list[str] = []
    since: list[str] = []
    # An edge to an earlier task in this order cannot make a cycle.
    order = list(needs_first(chosen, lambda name: tasks[name].task_dep if name in tasks else ()))
    for task in map(tasks.get, order):
        if not (isinstance(task, EdgeTask) and isinstance(task.node, Command)):
            continue
        if task.name in chosen or (task.node.without_flags and task.is_live()):
            task.task_dep += [*last, *since]
            last, since = [task.name], []
        elif task.is_live():
            task.task_dep += last
            since.append(task.name)
