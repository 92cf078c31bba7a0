"""Finds a release's version, time and commit, and refuses inputs that are not committed."""

import os
import re

from build_rules.base.errors import EdgeError
from build_rules.deliver.release import lock
from build_rules.deliver.release.git import Repository
from build_rules.deliver.release.manifest import Git, Origin
from build_rules.deliver.release.recipe import PLUGIN_FOLDER, Recipe

_FIXED_TIME = 315_532_800  # 1980, the earliest time that FAT and zip can hold.
_LATEST_TIME = 8**11 - 1  # The latest time that a tar header can hold.
_SHOWN = 10


def find(recipe: Recipe, repository: Repository | None, version: str | None, *, allow_dirty: bool) -> Origin:
    if version is not None and not re.fullmatch(r"[\w.+~/@-]{1,100}", version):
        raise EdgeError(f"{version!r} cannot be a version", fix="use letters, digits and . + ~ / @ - _, as in 1.2.0")
    time = _given_time()
    if repository is None:
        return Origin(version or "unversioned", _FIXED_TIME if time is None else time, None)

    own = [source for source in recipe.sources if not source.shipped]
    files = [source.path for source in own] + ([str(lock.FILE)] if lock.FILE.exists() else [])
    # Changes to doit-edge's own files count only if this repository tracks them.
    watched = [*recipe.declared, *(source.path for source in recipe.sources), str(PLUGIN_FOLDER), str(lock.FILE)]
    changes = repository.uncommitted(files, watched)
    if changes and not allow_dirty:
        raise EdgeError(
            "some inputs are not committed, so nobody else could build this release",
            details=abridged([f"{path} {how}" for path, how in changes.items()]),
            fix="commit them, or add --allow-dirty after the task's name",
        )
    if time is None:
        time = repository.time()
    if version is None:
        version = (repository.tag() or (repository.commit or "unversioned")[:12]) + ("-dirty" if changes else "")
    outside = sorted(source.name for source in own if not repository.holds(source.path))
    git = Git(repository.commit, bool(changes), tuple(changes), tuple(outside))
    return Origin(version, _FIXED_TIME if time is None else time, git)


def abridged(lines: list[str]) -> list[str]:
    return lines if len(lines) <= _SHOWN + 1 else [*lines[:_SHOWN], f"and {len(lines) - _SHOWN} more"]


def _given_time() -> int | None:
    if not (text := os.environ.get("SOURCE_DATE_EPOCH", "").strip()):
        return None
    if not re.fullmatch(r"[0-9]{1,11}", text) or int(text) > _LATEST_TIME:
        what = f'"{text}" is not a time in seconds since 1970'
        raise EdgeError(what, where="SOURCE_DATE_EPOCH", fix="set it as `date +%s` prints it, or unset it")
    return int(text)
