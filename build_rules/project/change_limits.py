"""Reads the limits of `[compare]` that are sizes or percentages."""

import re
from fractions import Fraction

from build_rules.base.errors import EdgeError
from build_rules.project.document import Document
from build_rules.project.schema import CompareTable, Size
from build_rules.project.sizes import size_in

_PERCENTAGE = re.compile(r"\s*([0-9]{1,9}(?:\.[0-9]{1,9})?)\s*%\s*")


def allowance(limit: Size, before: float) -> Fraction:
    """Return how much a figure may grow from `before`."""
    if share := _PERCENTAGE.fullmatch(str(limit)):
        return Fraction(share[1]) * Fraction(str(before)) / 100
    return Fraction(size_in("the limit", limit))


def checked_limits(document: Document, table: CompareTable) -> CompareTable:
    if table.max_slowdown is not None and not _PERCENTAGE.fullmatch(table.max_slowdown):
        what = f'max_slowdown = "{table.max_slowdown}" is not a percentage'
        raise document.error(("compare", "max_slowdown"), what, 'write it as "10%"')
    for key in ("max_ram_growth", "max_flash_growth"):
        try:
            if (limit := getattr(table, key)) is not None:
                allowance(limit, 0)
        except EdgeError:
            what = f'{key} = "{limit}" is neither a size nor a percentage'
            raise document.error(("compare", key), what, 'write it as 2048, "2K" or "5%"') from None
    return table
