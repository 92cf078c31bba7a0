"""Parses the messages of GNU ld and LLD, and words the error of a failed link."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from build_rules.base.errors import EdgeError

_SHOWN_LINES = 20

# GNU ld's messages about a region that is too small, and its lines that add no information.
_OVERFLOW = re.compile(
    r"region `.*' overflowed by|will not fit in region|is not within region|section .* overlaps section"
)
_NOISE = re.compile(r"^collect2: |: in function `|more undefined references to")
_LINKER = re.compile(r"^\S*ld(?:\.exe)?: ")
_UNDEFINED = re.compile(r"(?P<where>.*): undefined reference to `(?P<name>.*)'")
_DEFINED_TWICE = re.compile(r"(?P<where>.*): multiple definition of `(?P<name>.*)'; (?P<first>.*): first defined here")
_SOURCE_LINE = re.compile(r"(?:.*\.o\)?:)?(?:\./)*(.+:\d+)")

# LLD's messages, from lld/ELF/Relocations.cpp, Symbols.cpp, LinkerScript.cpp and Writer.cpp.
_LLD_MESSAGE = re.compile(r"^\S*lld\S*: (?=error: |warning: )", re.MULTILINE)
_LLD_OVERFLOW = re.compile(r"will not fit in region|section .* range overlaps with")
_LLD_SYMBOL = re.compile(r"error: (?P<kind>undefined|duplicate) (?:hidden )?symbol: (?P<name>.*)")
_LLD_LOCATION = re.compile(r"^>>> (?:referenced by|defined at) (?:.*:\d+ \((.*:\d+)\)|(.*?)\r?$)", re.MULTILINE)


@dataclass
class LinkMessages:
    overflowed: bool = False
    errors: list[str] = field(default_factory=list)  # All errors except overflows.
    warnings: list[str] = field(default_factory=list)
    undefined: dict[str, str] = field(default_factory=dict)  # Where each undefined symbol is used.
    duplicates: dict[str, tuple[str, str]] = field(default_factory=dict)  # The two definitions of each symbol.

    def as_error(self, advice_on_undefined: Callable[[str], str]) -> EdgeError:
        """Explain a failed link. The function takes an undefined symbol, and returns the fix for it."""
        if "main" in self.undefined:
            return EdgeError("the app has no main function", fix="define `int main(void)` in one of its files")
        if self.undefined:
            (name, where), *others = self.undefined.items()
            details = [f"{where}: nor is `{name}`" for name, where in others[:_SHOWN_LINES]]
            fix = advice_on_undefined(name)
            return EdgeError(f"`{name}` is used but not defined", where=where, details=details, fix=fix)
        if self.duplicates:
            name, (first, again) = next(iter(self.duplicates.items()))
            what = f"`{name}` is defined here and at {first}"
            return EdgeError(what, where=again, fix="rename one of the two, or make it static")
        return EdgeError("the link failed", details=self.errors[:_SHOWN_LINES])


def from_gnu_ld(output: str) -> LinkMessages:
    found = LinkMessages()
    for line in (_LINKER.sub("", line) for line in output.splitlines() if not _NOISE.search(line)):
        if _OVERFLOW.search(line):
            found.overflowed = True
        else:
            (found.warnings if "warning: " in line else found.errors).append(line)
        # Prefer a use that has a source line. The first is often in a literal pool, which has none.
        if (use := _UNDEFINED.fullmatch(line)) and not _SOURCE_LINE.fullmatch(found.undefined.get(use["name"], "")):
            found.undefined[use["name"]] = _location(use["where"])
        if again := _DEFINED_TWICE.fullmatch(line):
            found.duplicates[again["name"]] = _location(again["first"]), _location(again["where"])
    return found


def from_lld(output: str) -> LinkMessages:
    found = LinkMessages()
    for message in filter(None, map(str.strip, _LLD_MESSAGE.split(output))):
        lines = message.splitlines()
        if _LLD_OVERFLOW.search(lines[0]):
            found.overflowed = True
        elif message.startswith("warning: "):
            found.warnings.append(lines[0])
        else:
            found.errors += lines
        locations = [_location(full or short) for full, short in _LLD_LOCATION.findall(message)] or [""]
        if (symbol := _LLD_SYMBOL.fullmatch(lines[0])) and symbol["kind"] == "undefined":
            found.undefined[symbol["name"]] = locations[0]
        elif symbol:
            found.duplicates[symbol["name"]] = locations[0], locations[-1]
    return found


def _location(where: str) -> str:
    """Return the file and line in a linker's location, or else the object's name."""
    if match := _SOURCE_LINE.fullmatch(where):
        return match[1]
    return Path(where.partition(":(")[0]).name
