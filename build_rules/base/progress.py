"""Lets long work say how far it is. The work only updates counts, which the build's console reads now and then."""

import contextlib
import operator
import sys
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from typing import TypeVar

from msgspec import Struct

Item = TypeVar("Item")


class Count(Struct):
    what: str  # What is counted, such as "samples". For work that has no count, what it does.
    total: int | None = None
    done: int = 0

    def __str__(self) -> str:
        if self.total:
            return f"{self.what} {self.done:,}/{self.total:,}"
        return f"{self.what} {self.done:,}" if self.done else self.what


class Watcher(Struct, frozen=True):
    counts: list[Count] = []  # Those of the loops that are running, the outermost first.
    say: Callable[[str], None] = lambda line: print(line, file=sys.stderr, flush=True)


_watcher: ContextVar[Watcher] = ContextVar("watcher")


@contextlib.contextmanager
def watched_by(watcher: Watcher) -> Iterator[None]:
    """Send this thread's counts and announcements to `watcher`."""
    token = _watcher.set(watcher)
    try:
        yield
    finally:
        _watcher.reset(token)


def current_watcher() -> Watcher:
    return _watcher.get(Watcher())


def announce(line: str) -> None:
    """Print a line on standard error, above any progress bars."""
    current_watcher().say(line)


@contextlib.contextmanager
def working(what: str, total: int | None = None) -> Iterator[Count]:
    """Show that work is going on. The caller may update `done`."""
    counts, count = current_watcher().counts, Count(what, total)
    counts.append(count)
    try:
        yield count
    finally:
        counts[:] = [each for each in counts if each is not count]


def track(items: Iterable[Item], what: str) -> Iterator[Item]:
    """Yield the items, and count those that the caller has finished with. A generator's count has no total."""
    with working(what, operator.length_hint(items) or None) as count:
        for item in items:
            yield item
            count.done += 1
