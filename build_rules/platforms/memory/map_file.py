"""Reads the layout in a map of GNU ld or of lld."""

import re
from collections.abc import Iterator
from pathlib import Path

from build_rules.base.errors import EdgeError
from build_rules.base.text import decode
from build_rules.platforms.memory.files import read_at_most
from build_rules.platforms.memory.layout import Bounds, Layout, Piece, Symbol
from build_rules.platforms.memory.section_flags import Listed, outputs

_MOST_MEGABYTES = 256
_HEX = r"0x([0-9a-f]{1,16})\b"
# GNU ld translates its headings, so lines are recognised by their shape alone (binutils, ld/ldlang.c).
_REGION = re.compile(rf"(\S++) ++{_HEX} ++{_HEX} *+(.*)")
_LAST_REGION = "*default*"
# A name that is too long for its column stands alone, and the rest follows on the next line.
_ROW = re.compile(rf"( ?)(\S*+) ++{_HEX} ++{_HEX} ?(.*)")
_VALUE = re.compile(rf" {{16}}{_HEX} ++(.+)")
_ASSIGNMENT = re.compile(r"(?:PROVIDE\w*+ \(|HIDDEN \()?(\S++) [-+*/&|<>]{0,2}= |ASSERT ")
_LOAD_ADDRESS = re.compile(rf"load address {_HEX}")
_DATA = re.compile(r"(BYTE|SHORT|LONG|S?QUAD|ASCIZ) ")

_LLD_HEADING = ["VMA", "LMA", "Size", "Align", "Out", "In", "Symbol"]
_LLD_ROW = re.compile(r" *+([0-9a-f]{1,16}) ++([0-9a-f]{1,16}) ++([0-9a-f]{1,16}) ++\d++ ( *+)(.*)")
_LLD_DATA = re.compile(r"(BYTE|SHORT|LONG|QUAD) ?\(")
_LLD_INDENT = 8


def read_map(path: Path) -> Layout:
    data = read_at_most(path, _MOST_MEGABYTES, "a map", "name the ELF file and its script instead")
    # The linker copies file names byte for byte, in whatever encoding the system has.
    lines = [line.rstrip() for line in decode(data).split("\n")]
    if lines[0].split() == _LLD_HEADING:
        if lines[-1]:
            raise _cut_short(path)
        return _lld_layout(lines[1:], path)
    rest = iter(lines)
    regions = _gnu_regions(rest, path)
    listed, values = _gnu_sections(rest, path)
    return Layout(outputs(listed), regions, values)


def _cut_short(path: Path) -> EdgeError:
    fix = "copy it again; if the linker stopped before it had placed the sections, fix that error first"
    return EdgeError("this map is cut short, so its figures would be too low", where=str(path), fix=fix)


def _gnu_regions(lines: Iterator[str], path: Path) -> tuple[Bounds, ...]:
    regions: list[Bounds] = []
    begun, empty = False, True
    for line in lines:
        begun = begun or line.startswith(("Archive member included", "Discarded input", "Memory Configuration"))
        empty = empty and not line
        if not (row := _REGION.fullmatch(line)):
            regions = []
        elif row[1] == _LAST_REGION:
            return tuple(regions)
        else:
            regions.append(Bounds(row[1], int(row[2], 16), int(row[3], 16), row[4]))
    if begun:
        raise _cut_short(path)
    what = "the file is empty" if empty else "this is neither an ELF file nor a map of GNU ld or lld"
    raise EdgeError(what, where=str(path), fix="name the linked ELF file, or the map that -Wl,-Map=FILE writes")


def _gnu_sections(lines: Iterator[str], path: Path) -> tuple[list[Listed], dict[str, int]]:
    sections: list[Listed] = []
    values: dict[str, int] = {}
    section, previous, complete = Listed("", 0, 0, 0), "", False
    for line in lines:
        if row := _ROW.fullmatch(line):
            indented, name = (row[1], row[2]) if row[2] else (previous.startswith(" "), previous.strip())
            address, size, rest = int(row[3], 16), int(row[4], 16), row[5]
            if not row[2] and _DATA.match(rest):
                section.pieces.append(Piece("", address, size, ""))
            elif not indented:
                load = _LOAD_ADDRESS.match(rest)
                sections.append(section := Listed(name, address, int(load[1], 16) if load else address, size))
            elif name == "*fill*":
                section.fills += [address] * bool(size)
            else:
                section.pieces.append(Piece(name, address, size, rest))
        elif value := _VALUE.fullmatch(line):
            if not (assignment := _ASSIGNMENT.match(value[2])):
                section.symbols.append(Symbol(value[2], int(value[1], 16), 0))
            elif assignment[1] == ".":
                section.moves_dot = True
            elif assignment[1]:
                values[assignment[1]] = int(value[1], 16)
        elif not line.startswith(" "):
            section = Listed("", 0, 0, 0)
            complete = complete or line.startswith("OUTPUT(")
        previous = line
    if not complete:
        raise _cut_short(path)
    return sections, values


def _lld_layout(lines: list[str], path: Path) -> Layout:
    """Read LLD's map, in which the indent shows a line's level (llvm-project, lld/ELF/MapFile.cpp)."""
    sections: list[Listed] = []
    section = Listed("", 0, 0, 0)
    for row in filter(None, map(_LLD_ROW.fullmatch, lines)):
        address, load_address, size = (int(each, 16) for each in row.groups()[:3])
        depth, text = len(row[4]) // _LLD_INDENT, row[5]
        file, bracket, name = text.rpartition(":(")
        if depth == 0 and " " not in text:
            sections.append(section := Listed(text, address, load_address, size))
        elif depth == 1 and bracket:
            section.pieces.append(Piece(name.removesuffix(")"), address, size, file))
        elif depth == 1 and _LLD_DATA.match(text):
            section.pieces.append(Piece("", address, size, ""))
        elif depth == 2 and size:
            section.symbols.append(Symbol(text, address, size))
    if not sections:
        raise _cut_short(path)
    return Layout(outputs(sections))
