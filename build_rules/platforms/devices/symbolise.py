"""Finds the function and the source line at an address in a firmware."""

import posixpath
import re
from itertools import pairwise
from pathlib import Path

from elftools.dwarf.dwarfinfo import DWARFInfo
from elftools.elf.elffile import ELFFile
from elftools.elf.sections import SymbolTableSection

from build_rules.base.errors import EdgeError
from build_rules.platforms import catalog
from build_rules.platforms.memory.names import source_name
from build_rules.platforms.symbols import extent
from build_rules.tools import process


def describe(address: int, elf: Path, toolchain: str) -> str:
    """Return text such as "poke (app/main.c:12)". A failed look-up returns "", so that it never hides a fault."""
    tools = catalog.toolchain(toolchain)
    function, line = (
        _addr2line(tools, elf, address) if isinstance(tools, catalog.Toolchain) else _read_elf(elf, address)
    )
    source = re.match(r"(?:\./)*(.+:[1-9]\d*)", line)
    return f"{function} ({source[1]})" if function and source else function


def _addr2line(tools: catalog.Toolchain, elf: Path, address: int) -> tuple[str, str]:
    try:
        addr2line = tools.binutil("addr2line").path()
        code, answer = process.run([addr2line, "--functions", "--demangle", "-e", elf, f"{address:#x}"])
    except EdgeError:
        return "", ""
    function, line = answer.splitlines()[-2:] if code == 0 else ("??", "")
    return ("" if function == "??" else function), line


def _read_elf(elf: Path, address: int) -> tuple[str, str]:
    """Read the ELF file's symbols and line table directly, for a toolchain such as Zig that has no addr2line."""
    with open(elf, "rb") as stream:
        file = ELFFile(stream)
        table = file.get_section_by_name(".symtab")
        for symbol in table.iter_symbols() if isinstance(table, SymbolTableSection) else ():
            if symbol["st_info"]["type"] == "STT_FUNC" and address in extent(file, symbol):
                return source_name(symbol.name), _line(file.get_dwarf_info(), address) if file.has_dwarf_info() else ""
    return "", ""


def _line(debug: DWARFInfo, address: int) -> str:
    for program in filter(None, map(debug.line_program_for_CU, debug.iter_CUs())):
        rows = [entry.state for entry in program.get_entries() if entry.state]
        for row, following in pairwise(rows):
            if not row.end_sequence and row.address <= address < following.address:
                first = int(program["version"] < 5)  # DWARF 5 numbers files and folders from 0.
                file = program["file_entry"][row.file - first]
                folder = [*[b""] * first, *program["include_directory"]][file.dir_index]
                return f"{posixpath.join(folder, file.name).decode(errors='replace')}:{row.line}"
    return ""
