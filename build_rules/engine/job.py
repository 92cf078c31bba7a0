"""A job is a step with the digests of its inputs and tools. It is hashed for the key, and sent to a worker."""

import hashlib
import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Literal

import msgspec
from msgspec import Struct

from build_rules.base.errors import EdgeError
from build_rules.base.result import Result
from build_rules.engine.files import File, Tree, is_sound, read_tree

OUTSIDE = "_outside/"  # Where a scratch folder has the inputs that lie outside the project.


class Job(Struct, frozen=True):
    """Its paths are relative to the scratch folder, so a job is the same in every checkout."""

    action: str  # "module:function"
    action_file: str  # For a user's action, the member of `files` that defines it.
    plugin: str  # The digest of this package's Python and templates.
    tools: dict[str, str]
    files: dict[str, File]
    folders: list[str]  # Inputs that are folders, which must exist even when empty.
    inputs: dict[str, str | list[str] | dict[str, str]]
    outputs: dict[str, str]
    options: dict[str, Any]

    @property
    def key(self) -> str:
        return hashlib.sha256(msgspec.json.encode(self)).hexdigest()


class Entry(Struct, frozen=True):
    """The result of a job: a tree for each output path, and the action's messages."""

    outputs: dict[str, Tree]
    result: Result

    @property
    def digests(self) -> set[str]:
        return {file.digest for tree in self.outputs.values() for file in tree.values()}


def entry_of(returned: object, outputs: Iterable[str], digest: Callable[[str], str]) -> Entry:
    """Describe the outputs of an action that has returned, or raise an EdgeError if it has failed."""
    if returned is False:
        raise EdgeError("the action returned False")
    trees = {}
    for path in outputs:
        if (tree := read_tree(path, digest)) is None:
            raise EdgeError(f"the action did not write its output {path}")
        trees[path] = tree
    return Entry(trees, returned if isinstance(returned, Result) else Result())


class _Sealed(Struct):
    """An entry as it is stored. The hash ties it to its key, and detects damage that still parses as JSON."""

    schema: Literal[1]
    entry: msgspec.Raw
    sha256: str


def seal(job: Job, entry: Entry) -> bytes:
    data = msgspec.json.encode(entry)
    return msgspec.json.encode(_Sealed(1, msgspec.Raw(data), hashlib.sha256(job.key.encode() + data).hexdigest()))


def open_seal(key: str, data: bytes) -> Entry:
    """Decode a stored entry. Raise a ValueError if it is damaged, or belongs to another key."""
    sealed = msgspec.json.decode(data, type=_Sealed)
    entry = msgspec.json.decode(sealed.entry, type=Entry)
    if sealed.sha256 != hashlib.sha256(key.encode() + bytes(sealed.entry)).hexdigest():
        raise ValueError("the entry is damaged, or is another key's")
    if not all(map(is_sound, entry.outputs.values())):
        raise ValueError("the entry names files that no step can write")
    return entry


def unseal(job: Job, data: bytes) -> Entry:
    """Decode a job's stored entry. Also raise a ValueError unless it names exactly the job's outputs."""
    entry = open_seal(job.key, data)
    if entry.outputs.keys() != {path.rstrip("/") for path in job.outputs.values()}:
        raise ValueError("the entry names other outputs")
    return entry


def what_changed(old: Job, new: Job, shown: Mapping[str, str]) -> str:
    """Say in a few words how two jobs differ. `shown` gives the user's name for a scratch path."""
    first, *others = [*_changes(old, new, shown)] or ["its declaration changed"]
    return f"{first} (and {len(others)} more)" if others else first


def _changes(old: Job, new: Job, shown: Mapping[str, str]) -> Iterator[str]:
    for path, file in new.files.items():
        if file != old.files.get(path):
            yield f"{shown.get(path, path)} {'changed' if path in old.files else 'is new'}"
    yield from (f"{path} is gone" for path in old.files if path not in new.files)
    yield from _changed_options("", old.options, new.options)
    for tool in old.tools | new.tools:
        if old.tools.get(tool) != new.tools.get(tool):
            yield f"the tool {tool} changed"
    if old.action != new.action:
        yield f"its action is now {new.action}"
    if old.plugin != new.plugin:
        yield "doit-edge changed"


def _changed_options(name: str, old: object, new: object) -> Iterator[str]:
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            yield from _changed_options(f"{name}.{key}" if name else key, old.get(key), new.get(key))
    elif (before := json.dumps(old)) != (after := json.dumps(new)):
        yield f"{name} changed from {before} to {after}" if len(before + after) < 60 else f"{name} changed"
