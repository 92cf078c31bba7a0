"""Infers the section flags that a map leaves out: which sections occupy memory, and which are in the image.

Addresses decide where they can. Otherwise the names of the input sections decide, by the rules that the assembler uses
to give them flags (binutils, bfd/elf.c, special_sections). The name of an output section is no evidence.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise

from build_rules.platforms.memory.layout import Output, Piece, Symbol

_NOT_ALLOCATED = re.compile(
    r"\.(z?debug|stab|comment|line$|note\.GNU-stack|gnu_debug|gnu\.build\.attributes|\w+\.attributes$|xtensa\.info"
    r"|xt\.(prop|lit|insn)|symtab|(sh)?strtab|mdebug|pdr$)"
)
_THREAD_ZEROS = re.compile(r"\.(tbss|tcommon)(\.|$)")
_ZEROS = re.compile(r"\.([slt]?bss|dyns?bss|noinit|[st]common|gnu\.linkonce\.s?b)(\.|$)|COMMON$")
_CONTENTS = re.compile(r"\.([st]?data|s?rodata|text|literal|(preinit|init|fini)_array)(\.|$)|$")
_SMALL = 16  # Code and data are seldom NOLOAD, so for them only a gap smaller than this counts as alignment.
_NEAR = 0x1000  # A smaller gap between two sections counts as alignment.


@dataclass
class Listed:
    """An output section, as a map lists it."""

    name: str
    address: int
    load_address: int
    size: int
    pieces: list[Piece] = field(default_factory=list)
    fills: list[int] = field(default_factory=list)  # The address of each `*fill*` row.
    symbols: list[Symbol] = field(default_factory=list)
    moves_dot: bool = False  # Whether the script assigns to `.` in it.


def outputs(listed: Sequence[Listed]) -> tuple[Output, ...]:
    sections = _in_memory(listed)
    found: list[Output] = []
    unstored_end = -_NEAR
    for section, follower in zip(sections, _next_load_addresses(sections), strict=True):
        names = [piece.name for piece in section.pieces if piece.size]
        stored, guessed = not all(map(_ZEROS.match, names)), False
        has_contents = any(map(_CONTENTS.match, names))
        if stored and section.load_address != section.address:
            if follower is not None:
                # If the section had no contents, only alignment would separate the two load addresses.
                alignment = _SMALL if has_contents else follower & -follower or section.size
                stored = follower - section.load_address >= min(section.size, alignment)
            elif not has_contents:
                # It may be NOLOAD. Scripts put loaded sections first, so that start-up code can copy them in one loop.
                stored, guessed = not 0 <= section.address - unstored_end < _NEAR, True
        output = Output(
            name=section.name,
            address=section.address,
            load_address=section.load_address,
            size=0 if names and all(map(_THREAD_ZEROS.match, names)) else section.size,
            stored=stored,
            guessed=guessed,
            pieces=_without_overlap(section),
            symbols=tuple(section.symbols),
        )
        found.append(output)
        if output.size and not stored:
            unstored_end = output.address + output.size
    return tuple(found)


def _in_memory(listed: Sequence[Listed]) -> list[Listed]:
    """Drop debug sections and the like.

    They are at address 0, where only one real section can be, except in overlays.
    """
    sections, taken = [], False
    for section in listed:
        if not section.size and not (section.moves_dot and section.pieces and section.address):
            continue
        if section.address == 0:
            names = [piece.name for piece in section.pieces] or [section.name]
            if any(map(_NOT_ALLOCATED.match, names)) or (taken and section.load_address == 0):
                continue
            taken = True
        sections.append(section)
    return sections


def _next_load_addresses(sections: Sequence[Listed]) -> list[int | None]:
    """Return, for each section, the load address of the next one nearby.

    It shows whether the section is in the image.
    """
    order = sorted(range(len(sections)), key=lambda index: sections[index].load_address)
    followers: list[int | None] = [None] * len(sections)
    for index, following in pairwise(order):
        section, start = sections[index], sections[following].load_address
        if following > index and start - section.load_address < section.size + _NEAR:
            followers[index] = start
    return followers


def _without_overlap(section: Listed) -> tuple[Piece, ...]:
    """Cut each input section off where the next begins. After strings are merged, the map still lists the old size."""
    fills, end = set(section.fills), section.address + section.size
    pieces = []
    for piece in reversed(section.pieces):
        size = min(piece.size, end - piece.address)
        if size > 0 and piece.address >= section.address and piece.address not in fills:
            pieces.append(Piece(piece.name, piece.address, size, piece.file))
            end = piece.address
    return tuple(reversed(pieces))
