"""Packs linked firmware into a UF2 file. The format is that of the Pico SDK's boot/uf2.h."""

import struct
from pathlib import Path

from build_rules.base.result import Result
from build_rules.platforms.cortex_m import boot2
from build_rules.platforms.cortex_m.image import flash_contents, flash_of
from build_rules.platforms.devices.image import ERASED, Part
from build_rules.platforms.toolchain import elf_file
from build_rules.platforms.toolchain.image import describe, require_room
from build_rules.project.board import Board

# Two magic numbers, flags, address, size, number, count, family, data and a last magic number.
BLOCK = struct.Struct("<8I476sI")
FIRST_WORDS, LAST_WORD = (0x0A324655, 0x9E5D5157, 0x2000), 0x0AB16F30  # The flag says that a family is given.
PAGE_BYTES = 256  # An RP2040 takes no other size.


def make_image(
    *, elf: Path, memory: Path, whole: Path, blocks: Path, manifest: Path, board: Board, flash_size: int
) -> Result:
    require_room(memory)
    data = flash_contents(elf, board, flash_size)
    if elf_file.defines(elf, boot2.SYMBOL):
        data = boot2.with_crc(data)
    whole.write_bytes(data)
    blocks.write_bytes(as_uf2(data, flash_of(board).origin, board.chip.uf2_family or 0))
    return describe(elf, manifest, (Part(whole.name, 0, len(data)),))


def as_uf2(data: bytes, address: int, family: int) -> bytes:
    pages = [data[at : at + PAGE_BYTES].ljust(PAGE_BYTES, ERASED) for at in range(0, len(data), PAGE_BYTES)]
    return b"".join(
        BLOCK.pack(*FIRST_WORDS, address + number * PAGE_BYTES, PAGE_BYTES, number, len(pages), family, page, LAST_WORD)
        for number, page in enumerate(pages)
    )
