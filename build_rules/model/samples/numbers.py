"""Reads numbers as spreadsheets write them: with either decimal mark, and with or without groups of thousands."""

import contextlib
import re
from collections.abc import Sequence

import numpy as np

from build_rules.model.samples.values import Array

_GROUPS = {".": ", '\u2019\xa0\u202f", ",": ". '\u2019\xa0\u202f"}  # The separators that go with each decimal mark.
_PATTERNS = {
    mark: re.compile(
        rf"[-+\u2212]?(?:(?:\d+|[1-9]\d?\d?(?:[{groups}]\d{{3}})+)(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][-+\u2212]?\d+)?",
        re.ASCII,
    )
    for mark, groups in _GROUPS.items()
}
MARKS = tuple(_GROUPS)


def is_number(cell: str, marks: Sequence[str] = MARKS) -> bool:
    return any(_PATTERNS[mark].fullmatch(cell) for mark in marks)


def parse(cells: Sequence[str], mark: str) -> Array | None:
    """Return the cells as float32, or None unless all are numbers with this decimal mark."""
    if not all(map(_PATTERNS[mark].fullmatch, cells)):
        return None
    plain = str.maketrans(f"{mark}\u2212", ".-", _GROUPS[mark])
    with contextlib.suppress(FloatingPointError), np.errstate(over="raise"):
        return np.array([float(cell.translate(plain)) for cell in cells]).astype(np.float32)
    return None
