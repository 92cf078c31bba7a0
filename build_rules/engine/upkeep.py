"""Measures, checks and trims the store. All of it is safe while builds run."""

import contextlib
import os
import shutil
import time
from collections.abc import Iterator
from pathlib import Path

from msgspec import Struct

from build_rules.engine.files import DIGEST, sha256
from build_rules.engine.job import Entry, open_seal
from build_rules.engine.lock import Lock
from build_rules.engine.store import Store

_ABANDONED_NS = 3600 * 10**9  # A file in `incoming/` that has not grown for this long has no writer.


class Item(Struct, frozen=True):
    """An entry or a file of the store."""

    path: Path
    is_entry: bool
    size: int
    used: int  # The time of its last use, in nanoseconds.


class Findings(Struct, frozen=True):
    checked: int
    damaged: list[Item]
    incomplete: list[Item]  # Entries that name a file which is missing or damaged.


def items(store: Store) -> list[Item]:
    """List the store's items. Other files in its folder are not listed, and so are never removed."""
    found = []
    for kind in ("ac", "cas"):
        for path in store.folder.glob(f"{kind}/??/*"):
            if DIGEST.fullmatch(path.name) and path == store.path(kind, path.name):
                with contextlib.suppress(FileNotFoundError):
                    status = path.stat()
                    found.append(Item(path, kind == "ac", status.st_size, status.st_mtime_ns))
    return found


def verify(store: Store) -> Findings:
    """Read everything, and remove what is damaged. The steps concerned then run again."""
    listed = items(store)
    damaged = [item for item in listed if not item.is_entry and _is_damaged(item) and _remove(item)]
    incomplete = []
    for item in (item for item in listed if item.is_entry):
        if not (entry := _entry(item)):
            damaged += [item] if _remove(item) else []
        elif not all(store.path("cas", digest).is_file() for digest in entry.digests) and _remove(item):
            incomplete.append(item)
    return Findings(len(listed), damaged, incomplete)


def collect(store: Store, limit: int) -> list[Item]:
    """Remove the least recently used items until `limit` bytes are left. Keep those that running builds have used."""
    keep_from = min([time.time_ns(), *_starts_of_running_builds(store)])
    _clear_incoming(store)
    listed = items(store)
    # A file counts as used whenever an entry that names it is used, so no entry outlives its files.
    needed: dict[str, int] = {}
    for item in sorted(listed, key=lambda item: item.used):
        if item.is_entry and (entry := _entry(item)):
            needed |= dict.fromkeys(entry.digests, item.used)

    def last_use(item: Item) -> int:
        return max(item.used, needed.get(item.path.name, 0))

    size = sum(item.size for item in listed)
    removed = []
    kept: set[str] = set()
    for item in sorted(listed, key=lambda item: (last_use(item), not item.is_entry)):
        if size <= limit or last_use(item) >= keep_from:
            break
        if item.path.name not in kept and _remove(item):
            size -= item.size
            removed.append(item)
        elif item.is_entry and (entry := _entry(item)):
            kept |= entry.digests
    return removed


def _starts_of_running_builds(store: Store) -> Iterator[int]:
    """Yield the start time of each running build. Also remove the scratch folders of builds that were killed."""
    for path in store.folder.glob("leases/[0-9]*"):
        if (lock := Lock(path)).take():
            shutil.rmtree(store.folder / "scratch" / path.name, ignore_errors=True)
            lock.release()
        else:
            yield path.stat().st_mtime_ns


def _clear_incoming(store: Store) -> None:
    for path in store.folder.glob("incoming/" + "[0-9a-f]" * 24):
        with contextlib.suppress(FileNotFoundError):
            if time.time_ns() - path.stat().st_mtime_ns > _ABANDONED_NS:
                path.unlink()


def _entry(item: Item) -> Entry | None:
    try:
        return open_seal(item.path.name, item.path.read_bytes())
    except (OSError, ValueError):
        return None


def _is_damaged(item: Item) -> bool:
    try:
        return sha256(item.path) != item.path.name
    except FileNotFoundError:
        return False


def _remove(item: Item) -> bool:
    """Remove an item, unless a build has used or replaced it since it was listed."""
    with contextlib.suppress(FileNotFoundError):
        if item.path.stat().st_mtime_ns == item.used:
            os.remove(item.path)
            return True
    return False
