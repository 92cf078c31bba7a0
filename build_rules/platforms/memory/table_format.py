"""Formats a table as plain text or Markdown. Names come from the user's files, and are escaped in both."""

from collections.abc import Sequence
from typing import Literal

from msgspec import Struct
from rich.cells import cell_len

from build_rules.base.text import printable

_LONGEST_NAME = 100


class Column(Struct, frozen=True):
    heading: str
    kind: Literal["name", "number"]
    cells: Sequence[str]


Table = Sequence[Column]


def as_text(table: Table) -> str:
    columns = []
    for column in table:
        cells = [_short(cell) for cell in (column.heading, *column.cells)]
        width = max(map(cell_len, cells))
        padded = [(" " * (width - cell_len(cell)), cell) for cell in cells]
        columns.append([gap + cell if column.kind == "number" else cell + gap for gap, cell in padded])
    return "".join("  ".join(row).rstrip() + "\n" for row in zip(*columns, strict=True))


def as_markdown(table: Table) -> str:
    columns = [
        [column.heading, "--:", *column.cells]
        if column.kind == "number"
        else [column.heading, "---", *(code(_short(cell)).replace("|", r"\|") for cell in column.cells)]
        for column in table
    ]
    return "".join(f"| {' | '.join(row)} |\n" for row in zip(*columns, strict=True))


def code(text: str) -> str:
    """Return a Markdown code span, inside which no character is markup."""
    return "`" + printable(text).replace("`", "'") + "`" if text else ""


def _short(text: str) -> str:
    return printable(text if len(text) <= _LONGEST_NAME else text[: _LONGEST_NAME - 3] + "...")
