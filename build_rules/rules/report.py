"""The `report` and `compare` tasks. They are derived from a target's other tasks, whatever its kind of board."""

from collections.abc import Iterable, Iterator

from build_rules.engine.step import Command, Flag, Group, Node
from build_rules.project.load import Project
from build_rules.rules.release import default_targets

_DOC = "Build and verify a target, and write a page about it, even if that fails"
_COMPARE_DOC = "Compare a target's memory, time and answers with its release's; fail beyond its limits"
_AGAINST = Flag("against", "compare with the release in this folder (default: the target's, in dist/)", "path")


def with_reports(project: Project, nodes: Iterable[Node]) -> Iterator[Node]:
    """Yield these nodes, and then `compare:T`, `report:T` and their groups."""
    needs_no_board = set()  # The tasks that need no board. Without an emulator, `verify` is not one.
    for node in nodes:
        if not isinstance(node, Command) or node.without_flags:
            needs_no_board.add(node.name)
        yield node
    for target in project.targets:
        stages = [f"{stage}:{target.name}" for stage in ("memory", "image", "verify")]
        for task, doc in (("compare", _COMPARE_DOC), ("report", _DOC)):
            yield Command(
                name=f"{task}:{target.name}",
                doc=doc,
                action=f"build_rules.deliver.{task}.make:{task}",
                needs=[stage for stage in stages if stage in needs_no_board],
                options={"target": target},
                flags=[_AGAINST],
                sees_run=True,
                after_failure=True,
            )
    members = [f"report:{target.name}" for target in project.targets]
    yield Group("report", members, _DOC, refusal="" if members else "there is no target")
    yield default_targets(project, "compare", "Compare the default targets with their releases")
