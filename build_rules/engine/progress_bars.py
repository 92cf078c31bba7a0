"""Draws a bar on the terminal for each piece of long work."""

from collections.abc import Sequence
from typing import NamedTuple, TextIO

from rich.console import Console
from rich.constrain import Constrain
from rich.live import Live
from rich.padding import Padding
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from build_rules.base.progress import Count

_BAR_CELLS = 20


class Row(NamedTuple):
    task: str
    counted: Count | None  # Without a total, the bar pulses.
    text: str


class Bars:
    """They stay below the printed lines, and leave nothing behind. The caller keeps threads from meeting here."""

    def __init__(self, stream: TextIO) -> None:
        # doit replaces sys.stdout and sys.stderr on other threads, so rich must leave them alone.
        self._live = Live(
            console=Console(file=stream),
            auto_refresh=False,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        self._live.start()
        self._live.console.show_cursor()  # rich hides it, and it would stay hidden after Ctrl-Z or a kill.

    def draw(self, rows: Sequence[Row]) -> None:
        table = Table.grid(padding=(0, 1), expand=True)
        table.add_column(no_wrap=True, overflow="crop")
        table.add_column(width=_BAR_CELLS)
        table.add_column(no_wrap=True, overflow="crop", ratio=1)
        for task, count, text in rows:
            bar = ProgressBar(count.total, count.done) if count else ProgressBar(None)
            table.add_row(Text(f"   {task}"), bar, Text(text))
        # The terminal echoes Ctrl-C after the last row. If that wrapped, rich would erase the wrong lines.
        cropped = Constrain(Padding(table, 0), self._live.console.width - len("^C^C"))
        self._live.update(cropped, refresh=True)

    def print_above(self, text: str) -> None:
        self._live.console.out(text, highlight=False)

    def close(self) -> None:
        self._live.stop()
