"""Cuts a section into parts, so that each byte belongs to one archive, one object and one symbol."""

import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from functools import lru_cache

from msgspec import Struct

from build_rules.platforms.memory.layout import Output, Piece, Symbol

PADDING, RESERVED, STRINGS, UNNAMED = NAMELESS = "(padding)", "(reserved)", "(strings)", "(unnamed)"
_MERGED = re.compile(r"\.str\d\.\d+$")
# -ffunction-sections and -fdata-sections name a section after what it holds.
_NAMED_AFTER = re.compile(r"\.(?:text|literal|s?rodata|[st]?data|[st]?bss)\.(?:startup\.|unlikely\.)?([^\d].*)")
_ABSOLUTE = re.compile(r"[/\\]|[A-Za-z]:")


class Part(Struct, frozen=True):
    symbol: str  # The linker's name for it, or one of NAMELESS.
    address: int  # The run address, not the load address.
    size: int
    object: str = ""  # Empty without a map.
    archive: str = ""  # Empty too for an object that was linked directly.


def parts_of(section: Output) -> tuple[Part, ...]:
    """Return the parts in order of address. Their sizes add up to the section's."""
    sized = [symbol for symbol in section.symbols if symbol.size]
    # If several symbols share an address, prefer the shortest name: `memcpy` before `__aeabi_memcpy`.
    symbols = sorted(sized or section.symbols, key=lambda each: (each.address, -each.size, len(each.name), each.name))
    if section.size and not (section.stored or section.pieces or sized):
        return (Part(RESERVED, section.address, section.size),)
    if not section.pieces:
        return tuple(_cut(Piece("", section.address, section.size, ""), symbols if sized else []))
    addresses = [symbol.address for symbol in symbols]
    parts, at = [], section.address
    for piece in (*section.pieces, Piece("", section.address + section.size, 0, "")):
        if piece.address > at:
            parts.append(Part(PADDING, at, piece.address - at))
        at = piece.address + piece.size
        parts += _cut(piece, symbols[bisect_left(addresses, piece.address) : bisect_left(addresses, at)])
    return tuple(parts)


def _cut(piece: Piece, symbols: Sequence[Symbol]) -> Iterator[Part]:
    archive, member = _source(piece.file)
    named = _NAMED_AFTER.fullmatch(piece.name)
    rest = STRINGS if _MERGED.search(piece.name) else named[1] if named else UNNAMED
    at, end = piece.address, piece.address + piece.size
    distinct = list({symbol.address: symbol for symbol in reversed(symbols)}.values())[::-1]
    for index, symbol in enumerate(distinct):
        if not at <= symbol.address < end:
            continue
        if symbol.address > at:
            yield Part(rest, at, symbol.address - at, member, archive)
        # GNU ld's map gives no sizes, so there a symbol extends to the next one.
        following = distinct[index + 1].address if index + 1 < len(distinct) else end
        at = min(end, symbol.address + symbol.size if symbol.size else following)
        yield Part(symbol.name, symbol.address, at - symbol.address, member, archive)
    if at < end:
        yield Part(rest, at, end - at, member, archive)


@lru_cache(maxsize=4096)
def _source(file: str) -> tuple[str, str]:
    """Return the archive and the object, without folders that differ between machines."""
    archive, bracket, member = file.removesuffix(")").rpartition("(")
    if bracket and file.endswith(")"):
        return _base_name(archive), _base_name(member)
    return "", _base_name(file) if _ABSOLUTE.match(file) else file.replace("\\", "/")


def _base_name(path: str) -> str:
    return path.replace("\\", "/").rpartition("/")[2]
