"""Compares a release with what the project makes now."""

from pathlib import Path

from build_rules.base.errors import EdgeError
from build_rules.base.result import Result
from build_rules.base.text import text_to_path
from build_rules.deliver.release import lock
from build_rules.deliver.release import manifest as manifests
from build_rules.deliver.release.git import Repository
from build_rules.deliver.release.manifest import Manifest
from build_rules.deliver.release.origin import abridged
from build_rules.engine.files import sha256


def require_same_recipe(earlier: Manifest, now: Manifest) -> None:
    if earlier.target != now.target:
        raise EdgeError(f"that is a release of {earlier.target}", fix=f"run release:{earlier.target}")
    tools = list(lock.differences(earlier.tools, now.tools, "the release"))
    # This comes first, because doit-edge's own C files are among the sources.
    if lock.plugin_differs(earlier.tools, now.tools):
        fix = "rebuild it with the doit-edge that made it; to check its files only, leave out --rebuild"
        raise EdgeError("another doit-edge made this release", details=tools, fix=fix)
    before, after = ({source.path for source in each.sources} for each in (earlier, now))
    lines = [
        f"{path} {'is gone' if path not in after else 'is new' if path not in before else 'has changed'}"
        for path in sorted({source.path for source in set(earlier.sources) ^ set(now.sources)})
    ]
    if lines:
        fix = ""
        if earlier.git and earlier.git.dirty:
            fix = "restore them; the release was made with uncommitted changes"
        elif earlier.git:
            fix = f"check out the release's commit, {earlier.git.commit}"
        raise EdgeError("the project's sources are not those of the release", details=abridged(lines), fix=fix)
    if tools:
        raise EdgeError("the tools are not those of the release", details=tools, fix="install the release's versions")


def verdict(folder: Path, earlier: Manifest, rebuilt: Path, now: Manifest, repository: Repository | None) -> Result:
    """Compare the manifests and the archives. A manifest holds the hash of every other file."""
    # An unpacked release has no archive.
    compared = [name for name in (manifests.FILE, text_to_path(earlier.archive)) if (folder / name).exists()]
    if differing := [name for name in compared if sha256(folder / name) != sha256(rebuilt / name)]:
        paths = sorted({each.path for each in set(earlier.artifacts) ^ set(now.artifacts)}) or differing
        raise EdgeError(
            "the release's sources and tools build other bytes here",
            where=str(folder),
            details=abridged([f"{path} differs" for path in paths]),
            fix="if the model is calibrated in the build, suspect the CPU: see docs/releasing.md in doit-edge",
        )
    warnings = []
    if earlier.git and earlier.git.commit != (repository.commit if repository else None):
        warnings.append(f"the sources are the same, but the project is not at {earlier.git.commit}, the commit named")
    return Result(f"reproduced {earlier.target} {earlier.version} byte for byte", tuple(warnings))
