"""Packs linked firmware into the files that esptool writes."""

from pathlib import Path

from build_rules.base.errors import EdgeError
from build_rules.base.result import Result
from build_rules.platforms.devices.image import ERASED, Part
from build_rules.platforms.espressif import esptool
from build_rules.platforms.toolchain import elf_file
from build_rules.platforms.toolchain.image import describe, require_room
from build_rules.project.board import Board


def make_image(
    *,
    elf: Path,
    memory: Path,
    whole: Path,
    manifest: Path,
    boot: Path,
    weights: Path,
    constants: Path,
    board: Board,
    flash_size: int,
) -> Result:
    """Write boot.bin, which the ROM loads into RAM, the two parts that stay in flash, and one file with all three."""
    require_room(memory)
    window = next(region for region in board.regions if region.name == board.placement.weights)
    if window.flash_offset is None:
        raise EdgeError(f"{window.name} holds the weights, but has no `flash_offset`", where="board.toml")
    mapped = {section.name: section for section in elf_file.sections(elf) if section.lies_in(window)}
    in_ram = Path("in-ram.elf")
    in_ram.write_bytes(elf_file.emptied(elf, mapped))
    esptool.pack(in_ram, boot, board.chip, flash_size)

    start = board.chip.boot_offset
    assert start is not None  # See `chip_keys` in the catalog.
    offsets = {boot: start}
    for file in (weights, constants):
        section = mapped.pop(f".flash.{file.stem}", None)
        file.write_bytes(section.data if section else b"")
        if section:
            offsets[file] = window.flash_offset + section.address - window.origin
    if mapped:
        raise EdgeError(
            f"the section {next(iter(mapped))} is in flash, but belongs to no part of the image",
            fix="in the board's linker script, put every flash section into .flash.weights or .flash.constants",
        )

    data = b""
    for file, offset in offsets.items():
        if start + len(data) > offset:
            raise EdgeError(f"{file.name} would overwrite the part before it", fix="raise the board's `flash_offset`")
        data = data.ljust(offset - start, ERASED) + file.read_bytes()
    whole.write_bytes(data)
    parts = tuple(Part(file.name, offset, file.stat().st_size) for file, offset in offsets.items())
    return describe(elf, manifest, parts)
