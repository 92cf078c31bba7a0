"""Sorts what a linker prints."""

import re
from dataclasses import dataclass, field
from pathlib import Path

# All that GNU ld says of regions that are too small, and the lines that carry no news.
_OVERFLOW = re.compile(
    r"region `.*' overflowed by|will not fit in region|is not within region|section .* overlaps section"
)
_NOISE = re.compile(r"^collect2: |: in function `|more undefined references to")
_LINKER = re.compile(r"^\S*ld(?:\.exe)?: ")
_UNDEFINED = re.compile(r"(?P<where>.*): undefined reference to `(?P<name>.*)'")
_DEFINED_TWICE = re.compile(r"(?P<where>.*): multiple definition of `(?P<name>.*)'; (?P<first>.*): first defined here")
_SOURCE_LINE = re.compile(r"(?:.*\.o\)?:)?(?:\./)*(.+:\d+)")

# LLD's words: lld/ELF/Relocations.cpp, Symbols.cpp, LinkerScript.cpp and Writer.cpp.
_LLD_MESSAGE = re.compile(r"^\S*lld\S*: (?=error: |warning: )", re.MULTILINE)
_LLD_OVERFLOW = re.compile(r"will not fit in region|section .* range overlaps with")
_LLD_SYMBOL = re.compile(r"error: (?P<kind>undefined|duplicate) (?:hidden )?symbol: (?P<name>.*)")
_LLD_PLACE = re.compile(r"^>>> (?:referenced by|defined at) (?:.*:\d+ \((.*:\d+)\)|(.*?)\r?$)", re.MULTILINE)


@dataclass
class Complaints:
    overflowed: bool = False
    errors: list[str] = field(default_factory=list)  # Other than of overflow.
    warnings: list[str] = field(default_factory=list)
    undefined: dict[str, str] = field(default_factory=dict)  # Where each name is used.
    twice: dict[str, tuple[str, str]] = field(default_factory=dict)  # Where each name is defined first, and again.


def of_gnu_ld(output: str) -> Complaints:
    found = Complaints()
    for line in (_LINKER.sub("", line) for line in output.splitlines() if not _NOISE.search(line)):
        if _OVERFLOW.search(line):
            found.overflowed = True
        else:
            (found.warnings if "warning: " in line else found.errors).append(line)
        # The first mention of a name is often in a table of literals, which has no line.
        if (use := _UNDEFINED.fullmatch(line)) and not _SOURCE_LINE.fullmatch(found.undefined.get(use["name"], "")):
            found.undefined[use["name"]] = _place(use["where"])
        if again := _DEFINED_TWICE.fullmatch(line):
            found.twice[again["name"]] = _place(again["first"]), _place(again["where"])
    return found


def of_lld(output: str) -> Complaints:
    found = Complaints()
    for message in filter(None, map(str.strip, _LLD_MESSAGE.split(output))):
        lines = message.splitlines()
        if _LLD_OVERFLOW.search(lines[0]):
            found.overflowed = True
        elif message.startswith("warning: "):
            found.warnings.append(lines[0])
        else:
            found.errors += lines
        places = [_place(full or short) for full, short in _LLD_PLACE.findall(message)] or [""]
        if (symbol := _LLD_SYMBOL.fullmatch(lines[0])) and symbol["kind"] == "undefined":
            found.undefined[symbol["name"]] = places[0]
        elif symbol:
            found.twice[symbol["name"]] = places[0], places[-1]
    return found


def _place(where: str) -> str:
    """The file and line in the linker's account of a place, or else the object's name."""
    if match := _SOURCE_LINE.fullmatch(where):
        return match[1]
    return Path(where.partition(":(")[0]).name
