"""Prints a build's messages and progress."""

import contextlib
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

if TYPE_CHECKING:
    from rich.progress import Progress

_SPINNER_AFTER_SECONDS = 1
_LINE_EVERY_SECONDS = 10  # How often to print a line when there is no terminal, as in CI.


class Console:
    def __init__(self) -> None:
        # Keep the streams now, because doit replaces sys.stdout while a user's Python task runs on another thread.
        self.out: TextIO | None = sys.stdout
        self.errors: TextIO | None = sys.stderr
        self._guard = threading.RLock()
        self._spinners: Progress | None = None

    def say(self, text: str) -> None:
        self._write(self.out, text)

    def complain(self, text: str) -> None:
        self._write(self.errors, text)

    def _write(self, stream: TextIO | None, text: str) -> None:
        if stream is None:
            return
        encoding = stream.encoding or "utf-8"
        text = text.encode(encoding, "replace").decode(encoding)
        with self._guard:
            if self._spinners and stream.isatty():
                self._spinners.console.out(text, highlight=False)
                return
            if self.out:
                self.out.flush()
            print(text, file=stream, flush=True)

    @contextlib.contextmanager
    def progress(self, name: str, log: Path) -> Iterator[Callable[[], None]]:
        """Yield a function to call often. It shows a long step's time and, on a terminal, its log's last line."""
        start = time.monotonic()
        lines_shown = 0
        spinner = None

        def tick() -> None:
            nonlocal lines_shown, spinner
            seconds = time.monotonic() - start
            if self.out and self.out.isatty() and seconds > _SPINNER_AFTER_SECONDS:
                with self._guard:
                    self._spinners = self._spinners or _start_spinners(self.out)
                    spinner = self._spinners.add_task("") if spinner is None else spinner
                    self._spinners.update(spinner, description=f"{name} {seconds:.0f} s  {_last_line(log)}")
            elif seconds // _LINE_EVERY_SECONDS > lines_shown:
                lines_shown += 1
                self.say(f"   {name} is at {seconds:.0f} s; see {log.as_posix()}")

        try:
            yield tick
        finally:
            with self._guard:
                if self._spinners and spinner is not None:
                    self._spinners.remove_task(spinner)
                    if not self._spinners.tasks:
                        self.close()

    def close(self) -> None:
        with self._guard:
            if self._spinners:
                self._spinners.stop()
                self._spinners = None


def _start_spinners(stream: TextIO) -> "Progress":
    from rich.console import Console as Terminal
    from rich.progress import Progress, SpinnerColumn, TextColumn

    columns = SpinnerColumn(), TextColumn("{task.description}", markup=False)
    spinners = Progress(
        *columns, console=Terminal(file=stream), transient=True, redirect_stdout=False, redirect_stderr=False
    )
    spinners.start()
    return spinners


def _last_line(log: Path) -> str:
    with contextlib.suppress(OSError, IndexError), open(log, "rb") as stream:
        stream.seek(max(0, stream.seek(0, os.SEEK_END) - 500))
        line = stream.read().decode(errors="replace").strip().splitlines()[-1]
        return "".join(filter(str.isprintable, line))[:70]
    return ""
