"""Declares `release:T` for any kind of target. A release needs the memory, image and verify tasks that it has."""

from collections.abc import Iterable, Iterator, Mapping

from msgspec.structs import replace

from build_rules.engine.step import Command, Flag, Group, Node
from build_rules.project.linux import LinuxTarget
from build_rules.project.load import Project
from build_rules.project.target import Target

_DOC = "Build a target twice, compare, and write dist/ with a manifest and an SBOM"
_FLAGS = (
    Flag("version", "the release's version (default: the commit's tag, else the commit)", shared=True),
    Flag("allow-dirty", "release in spite of uncommitted changes, and say so in the manifest", "switch", shared=True),
    Flag("against", "write nothing, and compare with the release in this folder", "path"),
)
_FROM_RELEASE = Flag("release", "flash the release in this folder, and build nothing", "path", replaces_needs=True)


def with_releases(project: Project, nodes: Iterable[Node]) -> Iterator[Node]:
    """Yield these nodes, with the flag `--release` added to each `flash:T`. Then yield `release:T` and `release`."""
    flashed = {f"flash:{target.name}": target for target in project.targets}
    named = {}
    for node in nodes:
        named[node.name] = node
        yield _flash(flashed[node.name], node) if node.name in flashed and isinstance(node, Command) else node
    for target in project.targets:
        yield _release(target, named)
    yield default_targets(project, "release", "Release the default targets")


def default_targets(project: Project, task: str, doc: str) -> Group:
    members = [f"{task}:{target.name}" for target in project.targets if target.default]
    others = ", ".join(f"{task}:{target.name}" for target in project.targets)
    refusal = "" if members else f"no target is a default one; name one: {others}" if others else "there is no target"
    return Group(task, members, doc, refusal)


def _release(target: Target | LinuxTarget, named: Mapping[str, Node]) -> Command:
    memory, image, verify = (f"{task}:{target.name}" for task in ("memory", "image", "verify"))
    # If only a real board can run the target, `verify` has no cached step, and the release is not verified.
    verified = isinstance(check := named.get(verify), Command) and check.without_flags is not None
    return Command(
        name=f"release:{target.name}",
        doc=_DOC,
        action="build_rules.deliver.release.make:release",
        needs=[*([memory] if memory in named else []), image, *([verify] if verified else [])],
        options={"target": target, "verified": verified},
        flags=_FLAGS,
        sees_run=True,
    )


def _flash(target: Target | LinuxTarget, command: Command) -> Command:
    return replace(
        command,
        action="build_rules.deliver.release.flash:flash",
        options={"target": target, "command": command},
        flags=[*command.flags, _FROM_RELEASE],
    )
