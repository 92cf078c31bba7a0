"""The image that `verify`, `infer` and the check before `flash` and `export` run: the built-in app with the models.

If it fits the chip, it is linked and packed exactly as an image that ships. If only the arenas are too large, as for a
model that is meant for PSRAM, it is linked again with the arenas in RAM that only the emulator has.
"""

import shutil
from pathlib import Path

import msgspec
from msgspec.structs import replace

from build_rules.base import dotted
from build_rules.base.result import Result
from build_rules.platforms import catalog
from build_rules.platforms.memory.check import check_firmware
from build_rules.platforms.toolchain import elf_file
from build_rules.platforms.toolchain.link import link
from build_rules.project.board import Board, Region

_RECORD = "runnable.json"


class Runnable(msgspec.Struct, frozen=True):
    board: Board  # With the emulator's extra RAM among its regions, if the image uses that.
    extra_ram_bytes: int

    @classmethod
    def of(cls, folder: Path) -> "Runnable":
        return msgspec.json.decode((folder / _RECORD).read_bytes(), type=cls)

    @property
    def notes(self) -> tuple[str, ...]:
        """What a result must say about the RAM that it was found with."""
        note = f"the arenas do not fit the chip's own RAM, so the emulator has {self.extra_ram_bytes:,} bytes more"
        return (note,) if self.extra_ram_bytes else ()


def make_image(
    *,
    elf: Path,
    objects: list[Path],
    runtime: Path,
    template: Path,
    folder: Path,
    board: Board,
    flash_size: int,
    larger_flash: dict[int, list[Region]],
    heap: int,
    stack: int,
    file: str,
) -> Result:
    """`elf` was linked for the chip from `objects`. The folder gets the image, and the board that can run it."""
    linked, report = folder / "firmware.elf", folder / "memory.json"
    shutil.copyfile(elf, linked)
    verdict = check_firmware(linked, report, list(board.regions_with(flash_size)), {}, larger_flash, file)
    if verdict.fault and verdict.skippable and (addresses := catalog.emulator(board).extra_ram):
        extra = Region(catalog.EXTRA_RAM, addresses.start, len(addresses), "arenas (in the emulator only)", ram=True)
        placement = replace(board.placement, arena=extra.name, second_arena=None)
        board = replace(board, regions=(*board.regions, extra), placement=placement)
        link(
            objects=objects,
            runtime=runtime,
            template=template,
            elf=linked,
            map_file=folder / "firmware.map",
            script=folder / "firmware.ld",
            toolchain=board.toolchain,
            flags=board.flags,
            regions=board.regions_with(flash_size),
            placement=board.placement,
            heap=heap,
            stack=stack,
            remark="",
        )
        verdict = check_firmware(linked, report, list(board.regions_with(flash_size)), {}, {}, file)
    if verdict.fault:
        return replace(verdict, skippable=True)
    flasher = catalog.flasher(board)
    files = {role: folder / name for role, name in flasher.files.items()}
    dotted.load(flasher.pack)(elf=linked, memory=report, board=board, flash_size=flash_size, **files)
    added = [region for region in board.regions if region.name == catalog.EXTRA_RAM]
    used = sum(section.size for section in elf_file.sections(linked) if any(map(section.lies_in, added)))
    (folder / _RECORD).write_bytes(msgspec.json.encode(Runnable(board, used)))
    return Result()
