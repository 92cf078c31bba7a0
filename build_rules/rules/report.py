"""The `report` tasks. They are derived from a target's other tasks, whatever its kind of board."""

from collections.abc import Iterable, Iterator

from build_rules.engine.step import Command, Group, Node
from build_rules.project.load import Project

_DOC = "Build and verify a target, and write a page about it, even if that fails"


def with_reports(project: Project, nodes: Iterable[Node]) -> Iterator[Node]:
    """Yield these nodes, and then `report:T` and `report`."""
    needs_no_board = set()  # The tasks that need no board. Without an emulator, `verify` is not one.
    for node in nodes:
        if not isinstance(node, Command) or node.without_flags:
            needs_no_board.add(node.name)
        yield node
    for target in project.targets:
        stages = (f"{stage}:{target.name}" for stage in ("memory", "image", "verify"))
        yield Command(
            name=f"report:{target.name}",
            doc=_DOC,
            action="build_rules.deliver.report.make:report",
            needs=[task for task in stages if task in needs_no_board],
            options={"target": target},
            sees_run=True,
            after_failure=True,
        )
    members = [f"report:{target.name}" for target in project.targets]
    yield Group("report", members, _DOC, refusal="" if members else "there is no target")
