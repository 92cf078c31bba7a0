"""Reads the layout of an ELF file."""

import io
import struct
from collections import defaultdict
from pathlib import Path
from typing import Any

from elftools.common.exceptions import ELFError
from elftools.construct import ConstructError
from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile
from elftools.elf.sections import SymbolTableSection

from build_rules.base.errors import EdgeError
from build_rules.platforms.memory.files import read_at_most
from build_rules.platforms.memory.layout import Layout, Output, Symbol
from build_rules.platforms.symbols import extent

MAGIC = b"\x7fELF"
_MOST_SEGMENTS = 1024
# pyelftools trusts the offsets and counts in the file, so damage shows as any of these.
_DAMAGE = (ELFError, ConstructError, struct.error, ArithmeticError, AssertionError, AttributeError, LookupError)


def read_elf(path: Path) -> Layout:
    data = read_at_most(path, 2048, "an ELF file", "strip its debugging information")
    try:
        file = ELFFile(io.BytesIO(data))
        if file["e_type"] == "ET_REL":
            raise EdgeError("this is an object file, with no addresses yet", where=str(path), fix="name the linked ELF")
        if not file.num_sections():
            raise EdgeError("this ELF file has no section headers", where=str(path), fix="name its map instead")
        return _layout(file)
    except (*_DAMAGE, RecursionError, TypeError, ValueError) as error:
        what = "this ELF file is damaged or cut short"
        raise EdgeError(what, where=str(path), details=[ascii(str(error))], fix="link or copy it again") from None


def _layout(file: ELFFile) -> Layout:
    segments = [segment.header for segment in file.iter_segments("PT_LOAD")]
    if len(segments) > _MOST_SEGMENTS:
        raise ELFError(f"it claims {len(segments):,} segments")
    symbols, values = _symbols(file)
    sections = []
    for index, section in enumerate(file.iter_sections()):
        if not section["sh_flags"] & SH_FLAGS.SHF_ALLOC:
            continue
        stored = section["sh_type"] != "SHT_NOBITS"
        sections.append(
            Output(
                name=section.name,
                address=section["sh_addr"],
                load_address=_load_address(section.header, segments),
                size=0 if section["sh_flags"] & SH_FLAGS.SHF_TLS and not stored else section["sh_size"],
                stored=stored,
                alignment=max(section["sh_addralign"], 1),
                symbols=tuple(symbols[index]),
            )
        )
    return Layout(tuple(sections), values=values)


def _load_address(section: Any, segments: list[Any]) -> int:
    """Find a section's load address, which only its segment records.

    Overlays share addresses, so a section with contents is matched to its segment by file offset.
    """
    for segment in segments:
        within = section.sh_addr - segment.p_vaddr
        if 0 <= within <= segment.p_memsz - section.sh_size and (
            section.sh_type == "SHT_NOBITS" or within == section.sh_offset - segment.p_offset
        ):
            return int(segment.p_paddr + within)
    return int(section.sh_addr)


def _symbols(file: ELFFile) -> tuple[dict[int, list[Symbol]], dict[str, int]]:
    """Return the symbols of each section, by section index, and the values of the global symbols."""
    by_section: dict[int, list[Symbol]] = defaultdict(list)
    values = {}
    table = next(file.iter_sections("SHT_SYMTAB"), None)
    thread_base = next((segment["p_vaddr"] for segment in file.iter_segments("PT_TLS")), 0)
    for symbol in table.iter_symbols() if isinstance(table, SymbolTableSection) else ():
        kind, section = symbol["st_info"]["type"], symbol["st_shndx"]
        if not symbol.name or kind in ("STT_FILE", "STT_SECTION") or section == "SHN_UNDEF":
            continue
        if symbol["st_info"]["bind"] != "STB_LOCAL" or section == "SHN_ABS":
            values[symbol.name] = symbol["st_value"]
        start = extent(file, symbol).start + (thread_base if kind == "STT_TLS" else 0)
        by_section[section].append(Symbol(symbol.name, start, symbol["st_size"]))
    return by_section, values
