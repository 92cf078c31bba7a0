"""The state that a project keeps between runs, and the lock that guards it. All of it may be deleted."""

import contextlib
import os
import zlib
from collections.abc import Callable
from pathlib import Path

import msgspec
from msgspec import Struct, field

from build_rules.base.errors import EdgeError, broken_link
from build_rules.engine.files import Digests
from build_rules.engine.job import Entry, Job
from build_rules.engine.lock import Lock

_FOLDER = Path("build", ".edge")
_SCHEMA = 1


class Receipt(Struct, frozen=True):
    """The job that a step last ran or restored, and the outputs that it published."""

    job: Job
    entry: Entry
    shared: str = ""  # The `Runner.remote_id` of the remote cache that has this result.
    part_of: str = ""  # As in the Step. It is kept here because a run that takes the shortcut has no graph.


class _File(Struct):
    """The state with a checksum. Damage may still parse as JSON, and a wrong digest would then be trusted."""

    state: msgspec.Raw
    crc32: int
    schema: int = _SCHEMA


class State(Struct):
    receipts: dict[str, Receipt] = {}
    forgotten: set[str] = set()  # Steps that must really run next time, whatever the store has.
    written: dict[str, set[str]] = {}  # For each output outside build/, the files that steps have written in it.
    origins: dict[str, tuple[str, str]] = {}  # For each output so far, the step that wrote it and its tree's digest.
    digests: Digests = field(default_factory=Digests)

    @classmethod
    def load(cls) -> "State":
        with contextlib.suppress(OSError, ValueError):
            file = msgspec.json.decode((_FOLDER / "state.json").read_bytes(), type=_File)
            if file.schema == _SCHEMA and file.crc32 == zlib.crc32(file.state):
                return msgspec.json.decode(file.state, type=cls)
        return cls()

    def save(self) -> None:
        self.digests.changed = False
        state = msgspec.json.encode(self)
        write_whole(_FOLDER / "state.json", msgspec.json.encode(_File(msgspec.Raw(state), zlib.crc32(state))))


def write_whole(path: Path, data: bytes) -> None:
    """Replace a file atomically. The caller holds the project lock."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{path.name}.edge-new")
    try:
        temporary.write_bytes(data)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None  # Python's error names no file.
    os.replace(temporary, path)


def lock_project(on_wait: Callable[[], None]) -> Lock:
    """Take the project lock, which lets only one build run at a time."""
    lock = Lock(_FOLDER / "lock")
    try:
        lock.wait(on_wait)
    except OSError as error:
        if broken := broken_link(lock.path):
            raise broken from None
        what = f"cannot lock the project: {error.strerror or error}"
        raise EdgeError(what, where=str(lock.path), fix="make build/ writable, or delete it") from None
    return lock
