"""Names the function and the line at an address of a firmware."""

import posixpath
import re
from itertools import pairwise
from pathlib import Path

from elftools.dwarf.dwarfinfo import DWARFInfo
from elftools.elf.elffile import ELFFile
from elftools.elf.sections import SymbolTableSection

from build_rules.base.errors import EdgeError
from build_rules.platforms import catalog
from build_rules.tools import process


def place(address: int, elf: Path, toolchain: str) -> str:
    """Such as "poke (app/main.c:12)"; or nothing, since a fault matters more than the reason why it has no name."""
    tools = catalog.toolchain(toolchain)
    function, line = _ask(tools, elf, address) if isinstance(tools, catalog.Toolchain) else _look_up(elf, address)
    source = re.match(r"(?:\./)*(.+:[1-9]\d*)", line)
    return f"{function} ({source[1]})" if function and source else function


def _ask(tools: catalog.Toolchain, elf: Path, address: int) -> tuple[str, str]:
    try:
        addr2line = tools.binutil("addr2line").path()
        code, answer = process.run([addr2line, "--functions", "--demangle", "-e", elf, f"{address:#x}"])
    except EdgeError:
        return "", ""
    function, line = answer.splitlines()[-2:] if code == 0 else ("??", "")
    return ("" if function == "??" else function), line


def _look_up(elf: Path, address: int) -> tuple[str, str]:
    """For Zig, which has no addr2line."""
    with open(elf, "rb") as stream:
        file = ELFFile(stream)
        table = file.get_section_by_name(".symtab")
        for symbol in table.iter_symbols() if isinstance(table, SymbolTableSection) else ():
            if symbol["st_info"]["type"] == "STT_FUNC" and 0 <= address - symbol["st_value"] < symbol["st_size"]:
                return symbol.name, _line(file.get_dwarf_info(), address) if file.has_dwarf_info() else ""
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
