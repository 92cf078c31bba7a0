"""Packs a linked firmware into what goes into flash."""

from pathlib import Path

import msgspec

from build_rules.base.errors import EdgeError
from build_rules.base.json_file import json_bytes
from build_rules.base.result import Result
from build_rules.platforms.devices.image import ERASED, Manifest, Part
from build_rules.platforms.espressif import esptool
from build_rules.platforms.k210 import kflash
from build_rules.platforms.toolchain import elf_file
from build_rules.project.board import Board


class _MemoryReport(msgspec.Struct):
    ok: bool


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
    """Write the part that the ROM loads into RAM, the two that stay in flash, and all three as one file."""
    require_room(memory)
    window = next(region for region in board.regions if region.name == board.placement.weights)
    if window.flash_offset is None:
        raise EdgeError(f"{window.name} holds the weights, but has no `flash_offset`", where="board.toml")
    mapped = {section.name: section for section in elf_file.sections(elf) if section.lies_in(window)}
    in_ram = Path("in-ram.elf")
    in_ram.write_bytes(elf_file.emptied(elf, mapped))
    esptool.pack(in_ram, boot, board.chip, flash_size)

    offsets = {boot: board.chip.boot_offset}
    for file in (weights, constants):
        section = mapped.pop(f".flash.{file.stem}", None)
        file.write_bytes(section.data if section else b"")
        if section:
            offsets[file] = window.flash_offset + section.address - window.origin
    if mapped:
        raise EdgeError(
            f"the section {next(iter(mapped))} lies in flash, and no part of the image would hold it",
            fix="in the board's linker script, put all that is in flash into .flash.weights or .flash.constants",
        )

    data = b""
    for file, offset in offsets.items():
        if board.chip.boot_offset + len(data) > offset:
            raise EdgeError(f"{file.name} would overwrite the part before it", fix="raise the board's `flash_offset`")
        data = data.ljust(offset - board.chip.boot_offset, ERASED) + file.read_bytes()
    whole.write_bytes(data)
    parts = tuple(Part(file.name, offset, file.stat().st_size) for file, offset in offsets.items())
    return _describe(elf, manifest, board, parts)


def make_ram_image(
    *, elf: Path, memory: Path, whole: Path, manifest: Path, package: Path, board: Board, flash_size: int
) -> Result:
    """Write the one block that the ROM loads into RAM, both bare and as kflash's package."""
    require_room(memory)
    ram = next(region for region in board.regions if region.name == board.placement.weights)
    data = bytearray()
    for section in sorted(elf_file.sections(elf), key=lambda section: section.address):
        if section.data and not section.lies_in(ram):
            raise EdgeError(f"the section {section.name} has contents, and the ROM loads only {ram.name}")
        if section.data:
            data = data.ljust(section.address - ram.origin, b"\0") + section.data
    if board.chip.boot_offset + len(data) > flash_size:
        raise EdgeError(f"the image has {len(data):,} bytes, and the flash {flash_size:,}", fix="raise `flash_size`")
    whole.write_bytes(data)
    package.write_bytes(kflash.package(bytes(data)))
    return _describe(elf, manifest, board, (Part(whole.name, board.chip.boot_offset, len(data)),))


def require_room(memory: Path, *, complete: bool = True) -> None:
    """`complete` is False where an SDK has stopped because the firmware does not fit."""
    if not complete or not msgspec.json.decode(memory.read_bytes(), type=_MemoryReport).ok:
        raise EdgeError("the firmware failed its memory check, so there is no image", where=memory.as_posix())


def _describe(elf: Path, manifest: Path, board: Board, parts: tuple[Part, ...]) -> Result:
    described = Manifest(build_id=elf_file.build_id(elf), offset=board.chip.boot_offset, parts=parts)
    manifest.write_bytes(json_bytes(described))
    return Result(summary=", ".join(f"{part.file} {part.size:,} bytes at {part.offset:#x}" for part in parts))
