"""Reports. Like releases, they follow from the tasks that a target has."""

from collections.abc import Iterable, Iterator

from build_rules.engine.step import Command, Group, Node
from build_rules.project.load import Project

_DOC = "Build and verify a target, and write a page about it, even if that fails"


def with_reports(project: Project, nodes: Iterable[Node]) -> Iterator[Node]:
    """These nodes, and then `report:T` and `report`."""
    unattended = set()  # Where nothing but a board can run the target, `verify` is not among them.
    for node in nodes:
        if not isinstance(node, Command) or node.without_flags:
            unattended.add(node.name)
        yield node
    for target in project.targets:
        stages = (f"{stage}:{target.name}" for stage in ("memory", "image", "verify"))
        yield Command(
            name=f"report:{target.name}",
            doc=_DOC,
            action="build_rules.deliver.report.make:report",
            needs=[task for task in stages if task in unattended],
            options={"target": target},
            sees_run=True,
            after_failure=True,
        )
    members = [f"report:{target.name}" for target in project.targets]
    yield Group("report", members, _DOC, refusal="" if members else "there is no target")
