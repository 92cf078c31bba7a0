"""Renders a comparison as GitHub's Markdown, and for a terminal."""

import re
from collections.abc import Iterator, Sequence

from build_rules.base.text import printable
from build_rules.deliver.compare.tables import Name, Table, View

_LONGEST_NAME = 100
_MOST_CHARACTERS = 60_000  # GitHub refuses a comment of more than 65,536.


def markdown(view: View) -> str:
    """Users' text is always in code, where GitHub makes no links, mentions or HTML of it."""
    verdict = ": failed" if view.faults else ""
    blocks = [f"### {_code(view.target)} since release {_code(view.version)}{verdict}", *_fenced(view.faults)]
    for section in view.sections:
        blocks += [f"#### Model {_code(section.model)}"] if section.model else []
        for table in section.tables:
            blocks += [*([f"{table.caption}:"] if table.caption else []), "\n".join(_markdown_rows(table))]
    blocks += _fenced(view.notes)
    text = ""
    for block in blocks:
        if len(text) + len(block) > _MOST_CHARACTERS:
            return text + "The rest is too long for a comment, and is in compare.json.\n"
        text += f"{block}\n\n"
    return text[:-1]


def _markdown_rows(table: Table) -> Iterator[str]:
    heads = [head.removeprefix("#") for head in table.heads]
    rule = ["--:" if head.startswith("#") else "---" for head in table.heads]
    for row in (heads, rule, *table.rows):
        cells = (_code(each.text).replace("|", r"\|") if isinstance(each, Name) else each for each in row)
        yield f"| {' | '.join(cells)} |"


def _code(text: str) -> str:
    text = _short(text, _LONGEST_NAME)
    ticks = _more_ticks_than_in(text)
    pad = " " * (len(ticks) > 1 or text != text.strip())
    return f"{ticks}{pad}{text}{pad}{ticks}" if text else ""


def _fenced(lines: Sequence[str]) -> list[str]:
    text = "\n".join(map(printable, lines))
    fence = "``" + _more_ticks_than_in(text)
    return [f"{fence}text\n{text}\n{fence}"] if lines else []


def _more_ticks_than_in(text: str) -> str:
    return "`" + max(re.findall("`+", text), key=len, default="")


def _short(text: str, most: int) -> str:
    """Keep both ends, since a path or a layer's name tells most at its end."""
    text = printable(text)
    return text if len(text) <= most else f"{text[: most // 3]}...{text[most // 3 + 3 - most :]}"


def for_terminal(view: View) -> str:
    lines = [f"since release {printable(view.version)}"]
    for section in view.sections:
        for table in section.tables:
            first = table.heads[0] or section.model
            lines += ["", *([f"{table.caption}:"] if table.caption else []), *_aligned(table, first)]
    return "\n".join([*lines, *[""] * bool(view.notes), *map(printable, view.notes)])


def _aligned(table: Table, first_head: str) -> Iterator[str]:
    heads = [first_head, *(head.removeprefix("#") for head in table.heads[1:])]
    rows = [heads, *([_short(x.text, 40) if isinstance(x, Name) else x for x in row] for row in table.rows)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    pads = [str.rjust if head.startswith("#") else str.ljust for head in table.heads]
    for row in rows:
        yield "  ".join(pad(cell, width) for pad, cell, width in zip(pads, row, widths, strict=True) if width).rstrip()
