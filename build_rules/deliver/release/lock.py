"""The tool lock, a committed file that lists the tools that build a project. Every build imports this module."""

import re
import tomllib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import msgspec
from msgspec import Struct

from build_rules.base.errors import EdgeError
from build_rules.base.text import read_text
from build_rules.deliver.release.pins import PLUGIN, Pin, pins_of
from build_rules.engine.job import Job
from build_rules.engine.step import Step

FILE = Path("doit-edge.lock")
_SCHEMA = 1
_HEAD = f"# The tools that build this project. `doit-edge lock` writes this file; commit it.\nschema = {_SCHEMA}\n"


class _LockFile(Struct, frozen=True, forbid_unknown_fields=True):
    schema: int
    tool: tuple[Pin, ...] = ()


def read() -> tuple[Pin, ...] | None:
    """Return the locked tools, or None if the project has no lock."""
    if not FILE.exists():
        return None
    text = read_text(FILE)
    try:
        table = tomllib.loads(text)
        if isinstance(schema := table.get("schema"), int) and schema > _SCHEMA:
            what = f"it has schema {schema}, and this doit-edge reads schema {_SCHEMA}"
            raise EdgeError(what, where=FILE.name, fix="upgrade doit-edge")
        return msgspec.convert(table, _LockFile).tool
    except (tomllib.TOMLDecodeError, msgspec.ValidationError) as error:
        what = "it holds a merge conflict" if re.search(r"^<{7} ", text, re.M) else f"it is damaged: {error}"
        raise EdgeError(
            what, where=FILE.name, fix="restore it from git, or delete it and run `doit-edge lock`"
        ) from None


def text_of(pins: Iterable[Pin]) -> str:
    """Format the lock. It is sorted and has one value a line, so that a change of tools is a small diff."""

    def table(pin: Pin) -> str:
        # A JSON string is a TOML string too.
        lines = [f"{key} = {msgspec.json.encode(value).decode()}\n" for key, value in msgspec.to_builtins(pin).items()]
        return "".join(["\n[[tool]]\n", *lines])

    return _HEAD + "".join(map(table, sorted(set(pins))))


def differences(expected: Sequence[Pin], found: Iterable[Pin], source: str = "the lock") -> Iterator[str]:
    """Yield a line for each tool in `found` that `expected` lacks. A pin with no hash is compared by version only."""
    for pin in sorted(found):
        same_name = [each for each in expected if each.name == pin.name]
        same_version = [each for each in same_name if each.version == pin.version]
        if not same_name:
            yield f"{pin.name}: {pin.version or 'a program'} is used here, and is not in {source}"
        elif not same_version:
            yield f"{pin.name}: {pin.version} here, and {' or '.join(each.version for each in same_name)} in {source}"
        elif pin.sha256 and pin.sha256 not in [each.sha256 for each in same_version]:
            hashes = f"SHA-256 {pin.sha256[:12]} here, and {same_version[0].sha256[:12]} in {source}"
            yield f"{pin.name}: {f'the same version, {pin.version}, but ' if pin.version else ''}other files: {hashes}"


def require(found: Sequence[Pin], consequence: str = "") -> None:
    """Raise an error if the project has a lock, and these tools differ from it."""
    if (locked := read()) is None or not (lines := list(differences(locked, found))):
        return
    fix = "install the locked tools; or run `doit-edge lock` to adopt these, and commit the lock"
    if plugin_differs(locked, found):
        # Another doit-edge may use other tools, so it explains the other lines too.
        fix = "after an upgrade, run `doit-edge lock` and commit the lock; otherwise install the locked doit-edge"
    raise EdgeError(f"the tools differ from {FILE}{consequence}", details=lines, fix=fix)


def plugin_differs(expected: Sequence[Pin], found: Iterable[Pin]) -> bool:
    return any(differences(expected, [pin for pin in found if pin.name == PLUGIN]))


def review(used: Iterable[tuple[Step, Job]]) -> Iterator[str]:
    """Yield the warning that an ordinary build gives. No tool is opened, because the steps' keys identify them."""
    try:
        if FILE.exists():
            require(pins_of(used), ", so a release would be refused")
    except EdgeError as error:
        yield str(error)
