"""The tool lock: a file, to be committed, that says which tools a project is built with. Every build imports this."""

import re
import tomllib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import msgspec
from msgspec import Struct

from build_rules.base.errors import EdgeError
from build_rules.base.text import read_text
from build_rules.deliver.release.pins import Pin, pins_of
from build_rules.engine.job import Job
from build_rules.engine.step import Step

FILE = Path("doit-edge.lock")
_SCHEMA = 1
_HEAD = f"# The tools that build this project. `doit-edge lock` writes this file; commit it.\nschema = {_SCHEMA}\n"


class _LockFile(Struct, frozen=True, forbid_unknown_fields=True):
    schema: int
    tool: tuple[Pin, ...] = ()


def read() -> tuple[Pin, ...] | None:
    """The locked tools, or None if the project has no lock."""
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
    """Sorted, with a line for each fact, so that a change of tools is a small diff."""

    def table(pin: Pin) -> str:
        # A JSON string is a TOML string too.
        lines = [f"{key} = {msgspec.json.encode(value).decode()}\n" for key, value in msgspec.to_builtins(pin).items()]
        return "".join(["\n[[tool]]\n", *lines])

    return _HEAD + "".join(map(table, sorted(set(pins))))


def differences(expected: Sequence[Pin], found: Iterable[Pin], source: str = "the lock") -> Iterator[str]:
    """A line for each tool found that `source` does not have. A pin without a hash is judged by its version."""
    for pin in sorted(found):
        namesakes = [each for each in expected if each.name == pin.name]
        alike = [each for each in namesakes if each.version == pin.version]
        if not namesakes:
            yield f"{pin.name}: {pin.version or 'a program'} here, and none in {source}"
        elif not alike:
            yield f"{pin.name}: {pin.version} here, and {' or '.join(each.version for each in namesakes)} in {source}"
        elif pin.sha256 and pin.sha256 not in [each.sha256 for each in alike]:
            hashes = f"SHA-256 {pin.sha256[:12]} here, and {alike[0].sha256[:12]} in {source}"
            yield f"{pin.name}: {f'the same version, {pin.version}, but ' if pin.version else ''}other files: {hashes}"


def require(found: Iterable[Pin]) -> None:
    """Refuse a release with other tools than the locked ones."""
    if (locked := read()) is not None and (lines := list(differences(locked, found))):
        fix = "install the locked tools; or adopt these with `doit-edge lock`, and commit that"
        raise EdgeError(f"the tools differ from {FILE}", details=lines, fix=fix)


def review(used: Iterable[tuple[Step, Job]]) -> Iterator[str]:
    """The warning of an ordinary build. It opens no tool: the steps' keys have identified them already."""
    try:
        locked = read()
    except EdgeError as error:
        yield str(error)
        return
    if locked is not None and (lines := list(differences(locked, pins_of(used)))):
        fix = "install the locked tools, or run `doit-edge lock` to adopt these; until then a release is refused"
        yield str(EdgeError(f"the tools differ from {FILE}", details=lines, fix=fix))
