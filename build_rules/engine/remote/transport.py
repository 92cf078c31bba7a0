"""The interface, errors and time limit that the folder, HTTP and S3 caches share."""

import threading
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from pathlib import Path
from typing import Protocol, TypeVar

from build_rules.engine.store import blocks

Item = TypeVar("Item")
Moved = Callable[[int], None]  # Called with each block's size. It raises once the transfer has been abandoned.

_AT_ONCE = 4
_RETRY_AFTER_SECONDS = (0.1, 0.2)
_SLOWEST_BYTES_A_SECOND = 100_000
# Data that has moved extends the deadline by at most this. An S3 upload counts its parts before it sends them.
_MOST_CREDIT_SECONDS = 120


class Unavailable(Exception):
    """The cache is down or slow, or does not let us in. A `transient` fault is worth another try."""

    def __init__(self, cause: str | None, *, transient: bool = False) -> None:
        super().__init__(cause)
        self.transient = transient


class Refused(Unavailable):
    """The cache answers, but does not do what was asked."""


class Denied(Refused):
    """The cache refuses because its settings forbid this, and not because of a fault."""


class Absent(Exception):
    """The cache has nothing by this name."""


class Transport(Protocol):
    """Access to a cache by name, `ac/KEY` or `cas/DIGEST`. Methods raise only the errors above, or those of `moved`."""

    def has(self, name: str) -> bool: ...

    def read(self, name: str) -> Generator[bytes, None, None]: ...

    def write(self, name: str, source: Path | bytes, moved: Moved) -> None:
        """Write the whole file, or nothing."""


def counted_blocks(path: Path, moved: Moved) -> Iterator[bytes]:
    with open(path, "rb") as stream:
        for block in blocks(stream):
            moved(len(block))
            yield block


def transfer(work: Callable[[Item, Moved], None], items: Iterable[Item], timeout: float) -> None:
    """Do `work` for a few items at a time. Give up when it falls `timeout` seconds behind the slowest allowed rate.

    The work runs on threads that can be abandoned, because a DNS look-up or a lost network share ignores timeouts.
    """
    waiting = list(items)
    errors: list[BaseException] = []
    deadline = time.monotonic() + timeout

    def moved(count: int) -> None:
        nonlocal deadline
        if errors:
            raise Unavailable("given up")
        latest = time.monotonic() + timeout + _MOST_CREDIT_SECONDS
        deadline = min(deadline + count / _SLOWEST_BYTES_A_SECOND, latest)

    def serve() -> None:
        nonlocal deadline
        while not errors:
            try:
                item = waiting.pop()
            except IndexError:
                return
            try:
                _with_retries(work, item, moved)
            except BaseException as error:
                errors.append(error)
            deadline = max(deadline, time.monotonic() + timeout)

    threads = [threading.Thread(target=serve, daemon=True) for _ in waiting[:_AT_ONCE]]
    for thread in threads:
        thread.start()
    for thread in threads:
        while thread.is_alive() and not errors:
            thread.join(0.05)
            if thread.is_alive() and time.monotonic() > deadline:
                errors.append(Unavailable(f"it is too slow (the limit is {timeout:g} s)"))
    if errors:
        raise errors[0]


def _with_retries(work: Callable[[Item, Moved], None], item: Item, moved: Moved) -> None:
    for pause in _RETRY_AFTER_SECONDS:
        try:
            return work(item, moved)
        except Unavailable as error:
            if not error.transient:
                raise
        time.sleep(pause)
    return work(item, moved)
