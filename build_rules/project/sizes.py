"""Sizes as people write them. K is 1,024."""

import re

from build_rules.base.errors import EdgeError
from build_rules.project.document import Document, Keys

_UNITS = {"": 1, "k": 1 << 10, "m": 1 << 20}
_SIZE = re.compile(r"(\d+(?:\.\d+)?)\s*(?:([km])i?)?b?|(0x[0-9a-f]+)", re.IGNORECASE | re.ASCII)


def size_in(name: str, value: int | str, *, whole: int | None = None) -> int:
    """Read a count of bytes. Where the size is a part of `whole`, it may be a percentage."""
    text = str(value).strip()
    if whole is not None and (share := re.fullmatch(r"(\d+(?:\.\d+)?)\s*%", text)):
        if float(share[1]) > 100:
            raise EdgeError(f"{name} cannot be more than 100%")
        return int(whole * float(share[1]) / 100)
    match = _SIZE.fullmatch(text)
    size = None if not match else int(match[3], 16) if match[3] else float(match[1]) * _UNITS[(match[2] or "").lower()]
    if size is None or size % 1:
        forms = '51200, "50K", "4M" or "0xC800"' + ("" if whole is None else ', or a share such as "95%"')
        raise EdgeError(f'{name} = "{value}" is not a size', fix=f"write whole bytes as {forms}")
    return int(size)


def parse_size(document: Document, keys: Keys, value: int | str, *, whole: int | None = None) -> int:
    try:
        return size_in(str(keys[-1]), value, whole=whole)
    except EdgeError as error:
        raise document.error(keys, error.what, error.fix) from None


def show_size(size: int) -> str:
    for unit in ("M", "K"):
        if size and size % _UNITS[unit.lower()] == 0:
            return f"{size // _UNITS[unit.lower()]}{unit}"
    return str(size)
