"""The code behind the flasher and the emulator that a board names."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Protocol

from build_rules.platforms import catalog
from build_rules.platforms.devices.image import Image
from build_rules.platforms.devices.link import EmulatorLink, Say
from build_rules.platforms.devices.loader_port import MakeLoader
from build_rules.platforms.espressif import emulator as esp32_emulator
from build_rules.platforms.espressif import esptool
from build_rules.platforms.espressif import virtual_chip as esp32_chip
from build_rules.platforms.espressif.c3 import emulator as esp32c3_emulator
from build_rules.platforms.k210 import emulator as k210_emulator
from build_rules.platforms.k210 import kflash
from build_rules.platforms.k210 import virtual_chip as k210_chip
from build_rules.project.board import Board, Chip, Hardware


@dataclass(frozen=True)
class Flasher:
    # Writes an image through a port.
    write: Callable[[Image, Hardware, str, Say], None]
    # The start of a blank flash, once it has written an image there.
    as_written: Callable[[Image], bytes]
    # The chip's side of its protocol.
    virtual_chip: Callable[[Chip], MakeLoader]


class Emulator(Protocol):
    def __call__(self, flash: bytes, board: Board, *, exact_uart: bool) -> AbstractContextManager[EmulatorLink]:
        """Boot from this flash. `exact_uart` runs the firmware's own UART driver, which is slow."""


_FLASHERS = {
    "esptool": Flasher(esptool.write, Image.flash_contents, esp32_chip.loader_for),
    "kflash": Flasher(kflash.write, kflash.as_written, lambda chip: k210_chip.Loader),
}
_EMULATORS: dict[str, Emulator] = {
    "qemu-esp32": esp32_emulator.boot,
    "qemu-k210": k210_emulator.boot,
    "unicorn-esp32c3": esp32c3_emulator.boot,
}


def flasher(board: Board) -> Flasher:
    return catalog.look_up("flasher", board.flasher, _FLASHERS)


def emulator(board: Board) -> Emulator:
    return catalog.look_up("emulator", board.emulator, _EMULATORS)
