"""Reads and writes sizes such as "50K", in TOML files and on the command line. K is 1,024."""

import math
import re

from build_rules.base.errors import EdgeError
from build_rules.project.document import Document, Keys

UNITS = {"": 1, "k": 1 << 10, "m": 1 << 20, "g": 1 << 30, "t": 1 << 40}
_SIZE = re.compile(r"([0-9]+(?:\.[0-9]+)?|\.[0-9]+)\s*(?:([kmgt])i?)?b?|(0x[0-9a-f]+)", re.IGNORECASE)


def size_in(name: str, value: int | str, *, whole: int | None = None, round_down: bool = False) -> int:
    """Read a count of bytes. Given the `whole` that it is a part of, it may also be a percentage.

    A size that is not a whole number of bytes, such as "0.3M", is refused unless `round_down` is set.
    """
    text = str(value).strip()
    if whole is not None and (share := re.fullmatch(r"(\d+(?:\.\d+)?)\s*%", text)):
        if float(share[1]) > 100:
            raise EdgeError(f"{name} cannot be more than 100%")
        return int(whole * float(share[1]) / 100)
    if match := _SIZE.fullmatch(text):
        if match[3]:
            return int(match[3], 16)
        size = float(match[1]) * UNITS[(match[2] or "").lower()]
        if size.is_integer() or (round_down and math.isfinite(size)):
            return int(size)
    forms = '51200, "50K", "4M" or "0xC800"' + ("" if whole is None else ', or a share such as "95%"')
    raise EdgeError(f'{name} = "{value}" is not a size', fix=f"write whole bytes as {forms}")


def parse_size(document: Document, keys: Keys, value: int | str, *, whole: int | None = None) -> int:
    try:
        return size_in(str(keys[-1]), value, whole=whole)
    except EdgeError as error:
        raise document.error(keys, error.what, error.fix) from None


def show_size(size: int) -> str:
    for unit in ("M", "K"):
        if size and size % UNITS[unit.lower()] == 0:
            return f"{size // UNITS[unit.lower()]}{unit}"
    return str(size)
