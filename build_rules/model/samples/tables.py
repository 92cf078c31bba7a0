"""Reads columns of numbers from a CSV file, as loggers and spreadsheets save one."""

import csv
import itertools
import re
import statistics
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from build_rules.base import limits
from build_rules.base.errors import EdgeError, unknown
from build_rules.base.text import decode, printable
from build_rules.model.samples import numbers
from build_rules.model.samples.labels import folded
from build_rules.model.samples.values import Array
from build_rules.project.schema import Sensor

_DELIMITERS = "\t;|, "  # A decimal comma or a space may stand inside a cell, so those two are tried last.
_HEAD_ROWS = 200  # The header lies within these.
_BLOCK_ROWS = 4096  # So many are held as text at once.
_PREAMBLE = 40  # So many rows of titles and settings may come before it.
_COMMENT = re.compile(r"//|#(?![A-Z/0]+[!?]$|N/A$|#+$)")  # But not a spreadsheet's #DIV/0!, #N/A or ####.
_SUMMARY = re.compile(r"(grand |sub)?(total|sum|average|mean)s?:?", re.IGNORECASE)
_STATISTIC = re.compile(r"(min|max)(imum)?|median|count|std?\.? ?(dev|ev)?", re.IGNORECASE)
_NO_READING = re.compile(r"[-+]?(nan|inf)|n/?a|null|ovf", re.IGNORECASE)
_UNIT = re.compile(r"\s*(\([^()]*\)|\[[^][]*\])$")
_LINE = re.compile(r".*\n|.+")
_TAB_BETWEEN_CELLS = re.compile(r"(?<![,; \t]) *\t")

_Row = tuple[int, list[str]]  # A line's number, and its cells.


@dataclass(frozen=True)
class _Layout:
    delimiter: str
    header: list[str]  # Empty if there is none.
    start: int  # The number of the line after which the data begins.
    width: int
    picked: list[int]


def read_columns(file: Path, table: Sensor, declared_in: str, warn: Callable[[str], None]) -> Array:
    """Return the columns that `table` names, as float32 with a row for each of the file's."""
    where = file.as_posix()
    limits.CSV_BYTES.require(file.stat().st_size, "the file has", where)
    # Numbers are ASCII, so bytes of another encoding can spoil only the columns' names.
    if "\0" in (text := decode(file.read_bytes()).rstrip("\0\x1a")):
        raise EdgeError("this is not a text file", where=where, fix="save it as CSV, in UTF-8")
    if not _TAB_BETWEEN_CELLS.search(text):  # Arduino sketches print a comma and then a tab.
        text = text.replace("\t", " ")
    marks = [table.decimal] if table.decimal else numbers.MARKS
    try:
        layout = _find_layout(text, table.columns, where, declared_in)
        readings = _readings(_body(text, layout, where, warn), marks)
    except csv.Error as error:
        raise EdgeError(f"cannot read it as CSV: {error}", where=where, fix="look for a quote that is open") from None
    if len(layout.header) > len(layout.picked) and all(isinstance(each, int) for each in table.columns):
        names = ", ".join(printable(layout.header[at]) for at in layout.picked)
        warn(f"the numbers in `columns` pick {names}; if that is right, write those names in {declared_in}")

    def cells() -> Iterator[tuple[int, str]]:
        """Read the text again, to find a faulty cell and its line."""
        return ((line, cell) for line, row in _body(text, layout, where, lambda warning: None) for cell in row)

    def cell_at(at: int) -> tuple[int, str]:
        return next(itertools.islice(cells(), at, None))

    def fault(at: int, what: str, fix: str) -> EdgeError:
        name, (line, cell) = _title(layout, layout.picked[at % len(layout.picked)]), cell_at(at)
        return EdgeError(f'{name} is "{printable(cell[:40])}", {what}', where=f"{where}:{line}", fix=fix)

    if not readings:
        # Blame the first cell that the file's usual decimal mark cannot read.
        at = max(
            next(at for at, (_, cell) in enumerate(cells()) if numbers.parse([cell], mark) is None) for mark in marks
        )
        fix = f"correct the cell, or `columns` in {declared_in}; a row that is removed leaves a gap in the recording"
        raise fault(at, "which is not a number like the others" if at else "which is not a number", fix)
    values, other = readings[max(readings)], readings[min(readings)]  # With a point, and with a comma.
    # Where cells are not split at semicolons, a point is taken for a decimal point, as loggers write it.
    differs = values != other
    if differs[at := int(differs.argmax())] and (layout.delimiter == ";" or "," in cell_at(at)[1]):
        what = f"which could be {values[at]:g} or {other[at]:g}"
        raise fault(at, what, f'set decimal = "." or "," under [sensor] in {declared_in}')
    return values.reshape(-1, len(layout.picked))


def _readings(rows: Iterator[_Row], marks: Sequence[str]) -> dict[str, Array]:
    """Return the values of all cells, for each decimal mark that can read them all."""
    blocks: dict[str, list[Array]] = {mark: [] for mark in marks}
    while cells := [cell for _, row in itertools.islice(rows, _BLOCK_ROWS) for cell in row]:
        for mark in list(blocks):
            if (values := numbers.parse(cells, mark)) is None:
                del blocks[mark]
            else:
                blocks[mark].append(values)
    return {mark: np.concatenate(each) for mark, each in blocks.items()}


def _rows(text: str, delimiter: str) -> Iterator[_Row]:
    """Yield the rows that are not blank, without empty cells at their ends."""
    reader = csv.reader(_lines(text), delimiter=delimiter, skipinitialspace=True)
    for row in reader:
        cells = [cell.strip().rstrip(";") for cell in row]  # Some loggers end each row with a semicolon.
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            yield reader.line_num, cells


def _lines(text: str) -> Iterator[str]:
    """`io.StringIO` would copy the text, with 4 bytes for each character."""
    return (found[0] for found in _LINE.finditer(text))


def _find_layout(text: str, columns: Sequence[str | int], where: str, declared_in: str) -> _Layout:
    heads = {each: list(itertools.islice(_rows(text, each), _HEAD_ROWS)) for each in _DELIMITERS}
    if not (names := [each for each in columns if isinstance(each, str)]):
        return _layout_by_position(heads, [int(each) - 1 for each in columns], where)
    # A wrong delimiter leaves the header as one cell, which may match a lone name: "0,5" would then be a number.
    for delimiter, least in [*((each, 2) for each in _DELIMITERS.strip(" ")), ("\t", 1), (" ", 2)]:
        for line, cells in heads[delimiter]:
            cells = [cells[0].lstrip("#/ "), *cells[1:]]  # NumPy's savetxt writes the header as a comment.
            if len(cells) >= least and all(_matches(name, cells) for name in names):
                picked = [
                    each - 1 if isinstance(each, int) else _one(each, cells, f"{where}:{line}") for each in columns
                ]
                return _Layout(delimiter, cells, line, len(cells), picked)
    header = _layout_by_position(heads, [], where).header
    missing = next((name for name in names if not _matches(name, header)), names[0])
    what = unknown("column", missing, header) if header else f'no row names the column "{missing}"'
    fix = f"correct `columns` in {declared_in}, which may also be numbers from 1"
    raise EdgeError(what, where=where, fix=f"save the file as UTF-8, or {fix}" if "\ufffd" in str(header) else fix)


def _matches(name: str, header: Sequence[str]) -> list[int]:
    """Find a column by its very name, or else regardless of case, punctuation and a unit in brackets."""
    plain = folded(name)
    forms = (name, header), (plain, map(folded, header)), (plain, (folded(_UNIT.sub("", cell)) for cell in header))
    found = ([at for at, cell in enumerate(cells) if cell == wanted != ""] for wanted, cells in forms)
    return next(filter(None, found), [])


def _one(name: str, header: Sequence[str], where: str) -> int:
    first, *others = _matches(name, header)
    if others:
        what = f'"{name}" could be column {first + 1} or {others[0] + 1}'
        raise EdgeError(what, where=where, fix="rename one, or give the column's number under [sensor]")
    return first


def _layout_by_position(heads: dict[str, list[_Row]], picked: list[int], where: str) -> _Layout:
    """Without names, the data is known by its numbers: it has the usual width of the rows that hold some."""
    for least in (2, 1):
        for delimiter, rows in heads.items():
            data = [cells for _, cells in rows if len(cells) >= least and any(map(numbers.is_number, cells))]
            if 2 * len(data) < len(rows) - _PREAMBLE or not data:
                continue
            width = statistics.mode(map(len, data))
            if max(picked, default=0) >= width:
                what = f"the file has {width} columns, and [sensor] asks for column {max(picked) + 1}"
                raise EdgeError(what, where=where, fix="correct `columns`")
            first = next((at for at, (_, cells) in enumerate(rows) if len(cells) == width and cells in data), 0)
            header = next((cells for _, cells in reversed(rows[:first]) if len(cells) == width), [])
            return _Layout(delimiter, header, rows[first - 1][0] if first else 0, width, picked)
    raise EdgeError("the file holds no rows of numbers", where=where, fix="replace or remove it")


def _title(layout: _Layout, column: int) -> str:
    name = layout.header[column] if column < len(layout.header) else ""
    return f'column "{printable(name)}"' if name else f"column {column + 1}"


def _body(text: str, layout: _Layout, where: str, warn: Callable[[str], None]) -> Iterator[_Row]:
    """Yield the rows of data, with only their picked cells."""
    needed = max(layout.picked) + 1
    odd: list[_Row] = []  # Rows with no number, which are units before the data and a footer after it.
    texts, last_line = enumerate(_lines(text), 1), text.count("\n") + 1  # If the last has any text, it has no end.
    first: list[str] = []  # The first row of data.
    short, blank = list[int](), list[int]()
    for line, cells in _rows(text, layout.delimiter):
        if line <= layout.start and not layout.header and all(map(numbers.is_number, cells[:needed])):
            warn(f"{where}:{line} is left out: it has {len(cells)} cells, and most rows have {layout.width}")
        if line <= layout.start or _COMMENT.match(cells[0]) or cells == layout.header:
            continue
        picked = [cells[at] if at < len(cells) else "" for at in layout.picked]
        if not any(map(numbers.is_number, picked)) and not any(map(numbers.is_number, cells[:1])):
            odd.append((line, picked))
            if any(map(_NO_READING.fullmatch, picked)):
                blank.append(line)
        elif not (first or layout.header) and _numbers_its_columns(cells):
            warn(f"{where}:{line} is left out: it numbers the columns, as pandas does")
        elif _SUMMARY.fullmatch(cells[0]) or (first and first[0][:1].isdigit() and _STATISTIC.fullmatch(cells[0])):
            warn(f'{where}:{line} is left out: it is a row of "{cells[0]}"')
        elif line == last_line and len(cells) < needed and first:
            warn(f"{where}:{line} is left out: it is cut short")
        elif len(cells) > layout.width:
            what = f"the row has {len(cells)} cells, and the {'header has' if layout.header else 'others have'}"
            fix = "if commas are decimal marks too, save it with semicolons; else correct the row"
            raise EdgeError(f"{what} {layout.width}", where=f"{where}:{line}", fix=fix)
        else:
            yield from odd if first else ()  # Amid the data, they are faults.
            yield line, picked
            odd.clear()
            first = first or cells
            if len(cells) < len(first) and numbers.is_number(first[len(cells)]):
                whole = next(each for number, each in texts if number == line)
                short += [line] * (not whole.rstrip(" \n").endswith(layout.delimiter))
    if short:
        others = f" and {len(short) - 1} more" * (len(short) > 1)
        warn(f"{where}:{short[0]}{others}: the row lacks cells; unless they are its last, its columns are misread")
    if not first:
        raise EdgeError("the file holds no rows of numbers", where=where, fix="replace or remove it")
    if blank:
        warn(f"{where}:{blank[0]}: {len(blank)} rows with no reading are left out, at the start or the end")


def _numbers_its_columns(cells: list[str]) -> bool:
    """pandas writes this header for an array, after an empty cell if it writes the index too."""
    named = cells[1:] if cells[0] == "" else cells
    return (len(cells) > 2 or cells[0] == "") and named == list(map(str, range(len(named))))
