"""Declares `image:T`, which packs linked firmware into the files that are flashed."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from build_rules.engine.step import Node, Step
from build_rules.platforms import catalog
from build_rules.project.board import Hardware
from build_rules.project.model import Target
from build_rules.tools.programs import Package


@dataclass(frozen=True)
class BuiltImage:
    """The task that makes an image, and the files that it writes."""

    task: str
    folder: Path
    firmware: Literal["shipped", "harness"]
    flasher: catalog.Flasher

    @property
    def outputs(self) -> Mapping[str, Path]:
        return {role: self.folder / name for role, name in self.flasher.files.items()}

    @property
    def files(self) -> list[Path]:
        """The files that `open_device` takes. It uses the ELF file to name the function in which a crash happened."""
        return [*self.outputs.values(), self.folder / "firmware.elf"]


def shipped_image(target: Target) -> BuiltImage:
    flasher = catalog.flasher(target.board)
    if target.sdk_owns_layout:
        flasher = replace(flasher, parts={"parts": "parts"})  # A folder: see rules/sdk.py.
    return BuiltImage(f"image:{target.name}", target.output("."), "shipped", flasher)


def serving_image(target: Target) -> BuiltImage:
    """The built-in app, linked for the chip. It is the image that ships, unless the target has an app or an SDK."""
    if not target.needs_harness:
        return shipped_image(target)
    return BuiltImage(
        f"_image:{target.name}:harness", target.output("harness"), "harness", catalog.flasher(target.board)
    )


def runnable_task(target: Target) -> str:
    """The step that writes `build/T/runnable/`: the built-in app, as an image. rules/verify.py declares it."""
    return f"_image:{target.name}:runnable"


def hardware(target: Target) -> Hardware:
    virtual_flash = target.output("virtual-flash.bin").as_posix()
    return Hardware(target.board, target.baud, target.flash_size, target.file, virtual_flash, target.preset)


def image_steps(target: Target) -> Iterator[Node]:
    """Pack each of the target's firmwares, once it has passed its memory check."""
    for image in {each.task: each for each in (shipped_image(target), serving_image(target))}.values():
        if image.firmware == "shipped" and target.sdk_owns_layout:
            continue
        yield Step(
            name=image.task,
            doc="Pack a target's firmware for flashing",
            action=image.flasher.pack,
            inputs={"elf": image.folder / "firmware.elf", "memory": image.folder / "memory.json"},
            outputs=image.outputs,
            options={"board": target.board, "flash_size": target.flash_size},
            tools=[*image.flasher.tools, Package("pyelftools")],
        )
