"""Packs linked firmware into the file that kflash writes."""

from pathlib import Path

from build_rules.base.errors import EdgeError
from build_rules.base.result import Result
from build_rules.platforms.devices.image import Part
from build_rules.platforms.k210 import boot_rom, kflash
from build_rules.platforms.toolchain import elf_file
from build_rules.platforms.toolchain.image import describe, require_room
from build_rules.project.board import Board


def make_image(
    *, elf: Path, memory: Path, whole: Path, manifest: Path, package: Path, board: Board, flash_size: int
) -> Result:
    """Write the block that the ROM loads into RAM, both as a raw binary and as a kflash package."""
    require_room(memory)
    assert board.chip.boot_offset is not None  # See `chip_keys` in the catalog.
    ram = next(region for region in board.regions if region.name == board.placement.weights)
    data = bytearray()
    for section in sorted(elf_file.sections(elf), key=lambda section: section.address):
        if section.data and not section.lies_in(ram):
            what = f"section {section.name} has initialised data outside region {ram.name}"
            raise EdgeError(f"{what}, the only region that the boot ROM loads")
        if section.data:
            data = data.ljust(section.address - ram.origin, b"\0") + section.data
    if (excess := len(data) - len(boot_rom.LOADABLE)) > 0:
        raise EdgeError(
            f"the image has {len(data):,} bytes, which is {excess:,} more than the boot ROM can load",
            details=[f"while it loads, the ROM keeps its own data in the RAM from {boot_rom.LOADABLE.stop:#x} up"],
            fix="use smaller or fewer models, less in the app, or a smaller `stack`; arenas and heap do not count",
        )
    if board.chip.boot_offset + len(data) > flash_size:
        raise EdgeError(f"the image has {len(data):,} bytes, the flash only {flash_size:,}", fix="raise `flash_size`")
    whole.write_bytes(data)
    package.write_bytes(kflash.package(bytes(data)))
    return describe(elf, manifest, (Part(whole.name, board.chip.boot_offset, len(data)),))
