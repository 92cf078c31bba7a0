"""Declares `image:T`, which packs linked firmware into the files that are flashed."""

from collections.abc import Iterator
from pathlib import Path

from build_rules.engine.step import Step
from build_rules.platforms import catalog
from build_rules.project.board import Hardware
from build_rules.project.target import Target
from build_rules.tools.programs import Package


def image_files(target: Target) -> list[Path]:
    """The files that `Image.among` takes. The ELF file is used to name the function in which a crash happened."""
    return [target.output("image.json"), target.output("firmware.elf")]


def runnable_task(target: Target) -> str:
    """The step that writes `build/T/runnable/`: the built-in app, as an image. rules/verify.py declares it."""
    return f"_image:{target.name}:runnable"


def hardware(target: Target) -> Hardware:
    virtual_flash = target.output("virtual-flash.bin").as_posix()
    return Hardware(
        target.board, target.baud, target.flash_size, target.file, virtual_flash, target.preset, target.speed
    )


def image_steps(target: Target) -> Iterator[Step]:
    """Pack the firmware, once it has passed its memory check. If an SDK owns the layout, rules/sdk.py does this."""
    flasher = catalog.flasher(target.board)
    if not target.sdk_owns_layout:
        yield Step(
            name=f"image:{target.name}",
            doc="Pack a target's firmware for flashing",
            action=flasher.pack,
            inputs={"elf": target.output("firmware.elf"), "memory": target.output("memory.json")},
            outputs={role: target.output(name) for role, name in flasher.files.items()},
            options={"board": target.board, "flash_size": target.flash_size},
            tools=[*flasher.tools, Package("pyelftools")],
        )
