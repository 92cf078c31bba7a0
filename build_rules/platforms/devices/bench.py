"""Writes and starts a firmware through a port, which leads either to a real board or to a virtual chip."""

import os
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import cast

from build_rules.base import dotted
from build_rules.base.errors import EdgeError
from build_rules.platforms import catalog
from build_rules.platforms.devices import ports, usb
from build_rules.platforms.devices.image import ERASED, Image
from build_rules.platforms.devices.link import EmulatorLink, Link, Say
from build_rules.platforms.timing.meter import Meter
from build_rules.project.board import Board, Hardware

_RESTART_BAUD = 2400  # As in firmware/boards/pico/serial.c.
_DISCONNECT_SECONDS = 1.0  # Until the system has surely noticed that a port has gone.


def write_image(image: Image, hardware: Hardware, port: str, say: Say) -> None:
    flasher = catalog.flasher(hardware.board)
    write = dotted.load(flasher.write)
    if port != ports.VIRTUAL:
        if port != ports.UNNAMED:
            _require_port(port, hardware)
        write(image, hardware, port, say)
        return
    if flasher.virtual_chip is None:
        raise EdgeError(f"there is no virtual {hardware.board.chip.name}", fix="name a board's serial port")
    for program in catalog.emulator(hardware.board).tools:
        program.path()  # Fail before writing if the emulator that boots the virtual chip is missing.
    file = Path(hardware.virtual_flash)
    flash = bytearray(_stored(file)[: hardware.flash_size].ljust(hardware.flash_size, ERASED))
    with dotted.load(flasher.virtual_port)(dotted.load(flasher.virtual_chip)(hardware.board.chip), flash) as address:
        write(image, hardware, address, say)
    # Write and then rename, so that a killed process never leaves half a file.
    unfinished = file.with_suffix(".new")
    unfinished.write_bytes(flash.rstrip(ERASED))
    os.replace(unfinished, file)


def as_written(image: Image, board: Board) -> bytes:
    """Return the contents that a blank flash would have after the board's flasher wrote the image."""
    return cast(bytes, dotted.load(catalog.flasher(board).as_written)(image))


def boot(
    flash: bytes, board: Board, *, exact_uart: bool = False, meter: Meter | None = None
) -> AbstractContextManager[EmulatorLink]:
    """Start the board's emulator with this flash."""
    emulator = dotted.load(catalog.emulator(board).boot)(flash, board, exact_uart=exact_uart, meter=meter)
    return cast(AbstractContextManager[EmulatorLink], emulator)


def virtual_flash(hardware: Hardware) -> bytes:
    """Return the contents of the virtual chip's flash."""
    if not (contents := _stored(Path(hardware.virtual_flash))):
        raise EdgeError("the virtual chip is blank", fix="run the target's flash task with --port virtual")
    return contents.ljust(hardware.flash_size, ERASED)


@contextmanager
def start(hardware: Hardware, port: str, *, exact_uart: bool = False) -> Iterator[Link]:
    """Start the firmware that is in flash, and yield a link that receives its output from the first byte."""
    if port == ports.VIRTUAL:
        with boot(virtual_flash(hardware), hardware.board, exact_uart=exact_uart) as link:
            yield link
    elif hardware.wiring.on_chip_usb:
        _require_port(port, hardware)
        usb.track(port)
        ports.signal_with_baud(port, _RESTART_BAUD)
        time.sleep(_DISCONNECT_SECONDS)
        with ports.open_port(usb.wait_for(port), hardware.baud, dtr=True) as serial_link:
            yield serial_link  # The firmware has kept its output for us.
    else:
        with ports.open_port(port, hardware.baud) as serial_link:
            serial_link.restart(hardware.wiring)
            yield serial_link


def _require_port(port: str, hardware: Hardware) -> None:
    """If the port cannot be opened, open_port explains why better than the next step would."""
    with ports.open_port(port, hardware.baud):
        pass


def _stored(file: Path) -> bytes:
    return file.read_bytes() if file.is_file() else b""
