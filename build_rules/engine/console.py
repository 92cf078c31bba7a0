"""Prints a build's messages and progress."""

import contextlib
import os
import sys
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

from msgspec import Struct

from build_rules.base.progress import Count, Watcher, watched_by

if TYPE_CHECKING:
    from build_rules.engine.progress_bars import Bars

_DRAW_EVERY_SECONDS = 0.2
_BAR_AFTER_SECONDS = 1
# Without a terminal, as in CI, long work prints a line after so long a silence. A verbose build prints them regularly.
_SILENT_SECONDS, _VERBOSE_LINE_EVERY_SECONDS = 30, 10


class _Work(Struct, eq=False):
    task: str
    log: Path | None
    counts: list[Count]
    start: float
    lines_shown: int = 0

    def state(self) -> str:
        return ", ".join(map(str, self.counts[:]))


class Console:
    def __init__(self) -> None:
        # Keep the streams now, because doit replaces sys.stdout while a user's Python task runs on another thread.
        self.out: TextIO | None = sys.stdout
        self.errors: TextIO | None = sys.stderr
        self.verbose = False  # `doit -v 2`
        self.last_line = ""  # Of standard output, the last one that is not indented: the heading of those after it.
        self._guard = threading.RLock()
        self._last_write = time.monotonic()
        self._works: list[_Work] = []
        self._bars: Bars | None = None
        self._drawer: threading.Thread | None = None
        self._closed = threading.Event()

    def say(self, text: str) -> None:
        with self._guard:
            self.last_line = self.last_line if text[:1] in (" ", "\n", "") else text
            self._write(self.out, text)

    def complain(self, text: str) -> None:
        self._write(self.errors, text)

    def write(self, text: str) -> None:
        """doit's reporter writes its lines here, so that they do not land in a bar."""
        if text:
            self.say(text.removesuffix("\n"))

    def _write(self, stream: TextIO | None, text: str) -> None:
        if stream is None:
            return
        encoding = stream.encoding or "utf-8"
        text = text.encode(encoding, "replace").decode(encoding)
        with self._guard:
            self._last_write = time.monotonic()
            if self._bars and stream.isatty():
                self._bars.print_above(text)
                return
            if self.out:
                self.out.flush()
            print(text, file=stream, flush=True)

    @contextlib.contextmanager
    def progress(self, task: str, log: Path | None = None) -> Iterator[None]:
        """Show this thread's work if it takes long: its counts, or else the last line of its log.

        Work without a log is shown only while it has a count, since it may be using the terminal itself.
        """
        work = _Work(task, log, [], time.monotonic())
        with self._guard:
            self._works.append(work)
            if not self._drawer:
                self._drawer = threading.Thread(target=self._keep_showing, daemon=True)
                self._drawer.start()
        try:
            with watched_by(Watcher(work.counts, self.complain)):
                yield
        finally:
            with self._guard:
                self._works.remove(work)
                if self._bars:
                    self._draw_bars()

    def close(self) -> None:
        """Take the bars away for good. After Ctrl-C, other threads may still be at work."""
        with self._guard:
            self._closed.set()
            self._remove_bars()

    def _keep_showing(self) -> None:
        is_terminal = self.out and self.out.isatty() and os.environ.get("TERM") != "dumb"
        show = self._draw_bars if is_terminal else self._print_lines
        with contextlib.suppress(OSError):  # The reader has gone. The build finds that out with its next line.
            while not self._closed.wait(_DRAW_EVERY_SECONDS):
                with self._guard:
                    if not self._works:
                        self._drawer = None
                        return
                    show()

    def _long_works(self) -> Iterator[tuple[_Work, float]]:
        """Yield the work that is worth showing, with its seconds so far."""
        now = time.monotonic()
        for work in () if self._closed.is_set() else self._works:
            if not (work.log or work.counts):
                work.start, work.lines_shown = now, 0
            elif now - work.start > _BAR_AFTER_SECONDS:
                yield work, now - work.start

    def _print_lines(self) -> None:
        for work, seconds in self._long_works():
            if self.verbose:
                is_due = seconds // _VERBOSE_LINE_EVERY_SECONDS > work.lines_shown
            else:
                is_due = min(seconds, time.monotonic() - self._last_write) > _SILENT_SECONDS
            if is_due:
                work.lines_shown += 1
                see = f"see {work.log.as_posix()}" if work.log else ""
                parts = f"{work.task} is at {seconds:.0f} s", work.state(), see
                self.say(f"   {'; '.join(filter(None, parts))}")

    def _draw_bars(self) -> None:
        if not (self.out and (works := list(self._long_works()))):
            self._remove_bars()
            return
        from build_rules.engine.progress_bars import Bars, Row

        rows = []
        for work, seconds in works:
            count = next((each for each in work.counts[:] if (each.total or 0) > 1), None)
            text = work.state() or (_last_line(work.log) if work.log else "")
            rows.append(Row(work.task, count, f"{seconds:.0f} s  {''.join(filter(str.isprintable, text))}"))
        self._bars = self._bars or Bars(self.out)
        self._bars.draw(rows)

    def _remove_bars(self) -> None:
        if self._bars:
            self._bars.close()
            self._bars = None


def _last_line(log: Path) -> str:
    with contextlib.suppress(OSError, IndexError), open(log, "rb") as stream:
        stream.seek(max(0, stream.seek(0, os.SEEK_END) - 500))
        return stream.read().decode(errors="replace").strip().splitlines()[-1]
    return ""
