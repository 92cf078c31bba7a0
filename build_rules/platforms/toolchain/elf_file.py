"""Reads the sections and symbols of a linked firmware, and writes its build id into it."""

import hashlib
import io
import re
import struct
from collections.abc import Container, Iterator
from dataclasses import dataclass
from pathlib import Path

from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile
from elftools.elf.sections import Symbol, SymbolTableSection

from build_rules.base.errors import EdgeError
from build_rules.project.board import Region

_BUILD_ID_SYMBOL = "edge_build_id_text"
_BUILD_ID_DIGITS = 16
_OPTIONAL = re.compile(r"\.edge_profile_|\.frame_|_set_frame$|_set_pixel")


@dataclass(frozen=True)
class Section:
    name: str
    address: int
    size: int
    data: bytes  # Empty where the section only reserves memory.

    def lies_in(self, region: Region) -> bool:
        return region.origin <= self.address < region.origin + region.length


def sections(elf: Path) -> list[Section]:
    """Return the sections that occupy memory."""
    return [
        Section(each.name, each["sh_addr"], each["sh_size"], b"" if each["sh_type"] == "SHT_NOBITS" else each.data())
        for each in _read(elf).iter_sections()
        if each["sh_flags"] & SH_FLAGS.SHF_ALLOC and each["sh_size"]
    ]


def code_bytes(objects: Path) -> int:
    """The size of a model's code, without what the linker drops from most apps: the profiler, and set_frame."""
    files = map(_read, objects.rglob("*.o"))
    code = (each for file in files for each in file.iter_sections() if each["sh_flags"] & SH_FLAGS.SHF_EXECINSTR)
    return sum(section["sh_size"] for section in code if not _OPTIONAL.search(section.name))


def undefined(objects: Path) -> set[str]:
    """The symbols that the objects in a folder take from elsewhere."""
    files = map(_read, objects.rglob("*.o"))
    return {symbol.name for file in files for symbol in symbols_of(file) if symbol["st_shndx"] == "SHN_UNDEF"}


def addresses(elf: Path) -> dict[str, int]:
    return {symbol.name: symbol["st_value"] for symbol in symbols_of(_read(elf))}


def symbol_sizes(elf: Path, section: str) -> dict[str, int]:
    """The symbols that a section holds, in the order of their addresses."""
    file = _read(elf)
    index = file.get_section_index(section)
    found = (symbol for symbol in symbols_of(file) if symbol["st_shndx"] == index)
    return {symbol.name: symbol["st_size"] for symbol in sorted(found, key=lambda symbol: symbol["st_value"])}


def _read(path: Path) -> ELFFile:
    return ELFFile(io.BytesIO(path.read_bytes()))


def symbols_of(file: ELFFile) -> Iterator[Symbol]:
    for section in file.iter_sections():
        if isinstance(section, SymbolTableSection):
            yield from section.iter_symbols()


def emptied(elf: Path, names: Container[str]) -> bytes:
    """Return the file's bytes, with the size of the named sections set to 0."""
    data = bytearray(elf.read_bytes())
    file = ELFFile(io.BytesIO(data))
    for index, section in enumerate(file.iter_sections()):
        if section.name in names:
            section.header["sh_size"] = 0
            header = file.structs.Elf_Shdr.build(section.header)
            start = file["e_shoff"] + index * file["e_shentsize"]
            data[start : start + len(header)] = header
    return bytes(data)


def check_placement(elf: Path, script: Path) -> None:
    """Refuse a section that the script does not name.

    The linker guessed its address, and nothing would initialise it.
    """
    named = script.read_text(encoding="utf-8").split()
    if unnamed := [section.name for section in sections(elf) if section.name not in named]:
        raise EdgeError(
            f"the board's linker script has no place for the section {unnamed[0]}",
            fix="drop the section attribute, or use .noinit for data that start-up must leave alone",
        )


def defines(elf: Path, symbol: str) -> bool:
    table = _read(elf).get_section_by_name(".symtab")
    found = table.get_symbol_by_name(symbol) if isinstance(table, SymbolTableSection) else None
    return any(each["st_shndx"] != "SHN_UNDEF" for each in found or ())


def stamp(elf: Path) -> str:
    """Hash all that the firmware puts in memory. Write that build id into the file, and return it."""
    digest = hashlib.sha256()
    for section in sections(elf):
        digest.update(struct.pack("<QQ", section.address, section.size) + section.data)
    build_id = digest.hexdigest()[:_BUILD_ID_DIGITS]
    data = bytearray(elf.read_bytes())
    data[_build_id_slice(bytes(data))] = build_id.encode()
    elf.write_bytes(data)
    return build_id


def build_id(elf: Path) -> str:
    data = elf.read_bytes()
    return data[_build_id_slice(data)].decode()


def _build_id_slice(data: bytes) -> slice:
    elf = ELFFile(io.BytesIO(data))
    table = elf.get_section_by_name(".symtab")
    if not isinstance(table, SymbolTableSection) or not (symbols := table.get_symbol_by_name(_BUILD_ID_SYMBOL)):
        raise EdgeError(
            "the runtime is not linked into the firmware", fix="the board's reset code must call edge_start()"
        )
    section = elf.get_section(symbols[0]["st_shndx"])
    start = section["sh_offset"] + symbols[0]["st_value"] - section["sh_addr"]
    return slice(start, start + _BUILD_ID_DIGITS)
