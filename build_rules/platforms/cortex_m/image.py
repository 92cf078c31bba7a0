"""Packs linked firmware into the plain binary that a Cortex-M boots from its flash."""

import io
from pathlib import Path

from elftools.elf.elffile import ELFFile

from build_rules.base.errors import EdgeError
from build_rules.base.result import Result
from build_rules.platforms.devices.image import ERASED, Part
from build_rules.platforms.toolchain import elf_file
from build_rules.platforms.toolchain.image import describe, require_room
from build_rules.project.board import Board, Region


def flash_of(board: Board) -> Region:
    """Return the region that the chip boots from."""
    for region in board.regions:
        if region.flash_offset == 0:
            return region
    fix = "set flash_offset = 0 in the region that starts with the vector table"
    raise EdgeError("no region is the start of the flash", where="board.toml", fix=fix)


def make_image(*, elf: Path, memory: Path, whole: Path, manifest: Path, board: Board, flash_size: int) -> Result:
    require_room(memory)
    whole.write_bytes(data := flash_contents(elf, board, flash_size))
    return describe(elf, manifest, (Part(whole.name, 0, len(data)),))


def flash_contents(elf: Path, board: Board, flash_size: int) -> bytes:
    """Put each section at its load address, which for initialised variables is their copy in flash."""
    flash, data = flash_of(board), bytearray()
    segments = list(ELFFile(io.BytesIO(elf.read_bytes())).iter_segments("PT_LOAD"))
    for section in (section for section in elf_file.sections(elf) if section.data):
        segment = next(each for each in segments if 0 <= section.address - each["p_vaddr"] < each["p_memsz"])
        offset = section.address - segment["p_vaddr"] + segment["p_paddr"] - flash.origin
        if not 0 <= offset <= min(flash.length, flash_size) - section.size:
            fix = f"end it with `AT > {flash.name}` in the board's linker script, and copy it in the reset code"
            raise EdgeError(f"section {section.name} has contents that are not stored in the flash", fix=fix)
        data = data.ljust(offset, ERASED)
        data[offset : offset + section.size] = section.data
    return bytes(data)
