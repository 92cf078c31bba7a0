"""Flashes a chip by copying a UF2 file to its bootloader's drive."""

import os
import re
import time
from pathlib import Path

from build_rules.base.errors import EdgeError
from build_rules.platforms.cortex_m import drive as drives
from build_rules.platforms.devices import ports, usb
from build_rules.platforms.devices.image import Image
from build_rules.platforms.devices.link import Say
from build_rules.project.board import Hardware

INFO = "INFO_UF2.TXT"
_BOOTLOADER_BAUD = 1200  # Firmware that was built with Arduino or the Pico SDK obeys it too.
_MOUNT_SECONDS = 30.0  # A user may have to mount the drive by hand.
_POLL_SECONDS = 0.1
_BY_HAND = (
    "hold BOOTSEL as you plug the board in, mount its drive (on Linux, `udisksctl mount -b /dev/sdX1`), "
    "and run the flash task without --port; or use --port virtual"
)


def write(image: Image, hardware: Hardware, port: str, say: Say) -> None:
    """`port` is the board's serial port, BOOTLOADER, or the folder that is a virtual chip's drive."""
    contents, wiring = (image.folder / "firmware.uf2").read_bytes(), hardware.wiring
    if os.path.isdir(port):
        say("copying firmware.uf2 to the drive")
        drives.store(Path(port, "firmware.uf2"), contents)
        return
    board_id = hardware.board.chip.uf2_board_id or ""
    is_running = wiring.on_chip_usb and port != ports.BOOTLOADER
    drive = _only(board_id, _call_up(board_id, port, say) if is_running else _drives_of(board_id))
    others = usb.ports_of(wiring.usb_vendor)
    say(f"copying firmware.uf2 to {drive}")
    try:
        drives.store(drive / "firmware.uf2", contents)
    except EdgeError:
        # The chip restarts as the last block arrives, which can fail the end of the copy.
        if not wiring.on_chip_usb or not usb.track_newcomer(port, wiring.usb_vendor, others):
            raise
    if wiring.on_chip_usb:
        if not usb.track_newcomer(port, wiring.usb_vendor, others):
            fix = "if the drive is back, check the board's `flash_size` and boot2.S; if not, plug the board in again"
            raise EdgeError("the image was copied, but the firmware's USB port has not appeared", fix=fix)
        say(f"the firmware's port is {usb.wait_for(port)}")


def _call_up(board_id: str, port: str, say: Say) -> list[Path]:
    """Restart the board in its bootloader. Any drive that is there already belongs to another board."""
    others = _drives_of(board_id)
    say("waiting for the bootloader's drive; mount it if your system does not")
    ports.signal_with_baud(port, _BOOTLOADER_BAUD)
    deadline = time.monotonic() + _MOUNT_SECONDS
    while not (new := [each for each in _drives_of(board_id) if each not in others]) and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
    return new


def _drives_of(board_id: str) -> list[Path]:
    named = re.compile(rf"Board-ID: {re.escape(board_id)}( |$)")
    return [drive for drive in drives.mounted() if named.search(drives.text_of(drive / INFO))]


def _only(board_id: str, found: list[Path]) -> Path:
    return drives.only(found, EdgeError(f"no drive of the bootloader {board_id} is mounted", fix=_BY_HAND))
