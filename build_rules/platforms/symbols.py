"""Where an ELF symbol lies in memory."""

from elftools.elf.elffile import ELFFile
from elftools.elf.sections import Symbol


def extent(file: ELFFile, symbol: Symbol) -> range:
    """The addresses that a symbol covers. The value of a Thumb function has its lowest bit set."""
    is_thumb = file["e_machine"] == "EM_ARM" and symbol["st_info"]["type"] == "STT_FUNC"
    start = symbol["st_value"] & ~int(is_thumb)
    return range(start, start + symbol["st_size"])
