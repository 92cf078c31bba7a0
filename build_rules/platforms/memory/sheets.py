"""Draws a table for a terminal, or for a pull request. Names come from the user's files, and stay text in both."""

from collections.abc import Sequence
from typing import Literal

from msgspec import Struct
from rich.cells import cell_len

from build_rules.platforms.memory.names import printable

_LONGEST_NAME = 100


class Column(Struct, frozen=True):
    heading: str
    kind: Literal["name", "number"]
    cells: Sequence[str]


Sheet = Sequence[Column]


def as_text(sheet: Sheet) -> str:
    columns = []
    for column in sheet:
        cells = [_short(cell) for cell in (column.heading, *column.cells)]
        width = max(map(cell_len, cells))
        padded = [(" " * (width - cell_len(cell)), cell) for cell in cells]
        columns.append([gap + cell if column.kind == "number" else cell + gap for gap, cell in padded])
    return "".join("  ".join(row).rstrip() + "\n" for row in zip(*columns, strict=True))


def as_markdown(sheet: Sheet) -> str:
    columns = [
        [column.heading, "--:", *column.cells]
        if column.kind == "number"
        else [column.heading, "---", *(code(_short(cell)).replace("|", r"\|") for cell in column.cells)]
        for column in sheet
    ]
    return "".join(f"| {' | '.join(row)} |\n" for row in zip(*columns, strict=True))


def code(text: str) -> str:
    """A code span, in which Markdown obeys nothing."""
    return "`" + printable(text).replace("`", "'") + "`" if text else ""


def _short(text: str) -> str:
    return printable(text if len(text) <= _LONGEST_NAME else text[: _LONGEST_NAME - 3] + "...")
