"""Flashes a chip by copying a UF2 file to its bootloader's drive."""

import os
import re
import time
from pathlib import Path

from build_rules.base.errors import EdgeError
from build_rules.platforms.cortex_m.drive import mounted, only, store, text_of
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
    """`port` is the board's serial port, UNNAMED, or the folder that is a virtual chip's drive."""
    contents, wiring = (image.folder / "firmware.uf2").read_bytes(), hardware.wiring
    if os.path.isdir(port):
        say("copying firmware.uf2 to the drive")
        store(Path(port, "firmware.uf2"), contents)
        return
    board_id = hardware.board.chip.uf2_board_id or ""
    found = _drives_of(board_id)
    if wiring.on_chip_usb and port != ports.UNNAMED:
        found = _enter_bootloader(board_id, port, say)
    elif wiring.on_chip_usb and not found and usb.ports_of(wiring.usb_vendor):
        found = _enter_bootloader(board_id, ports.choose(None, say, vendor=wiring.usb_vendor), say)
    drive = only(found, EdgeError(f"no drive of the bootloader {board_id} is mounted", fix=_BY_HAND))
    others = usb.ports_of(wiring.usb_vendor)
    say(f"copying firmware.uf2 to {drive}")
    try:
        store(drive / "firmware.uf2", contents)
    except EdgeError:
        # The chip restarts as the last block arrives, which can fail the end of the copy.
        if not wiring.on_chip_usb or not usb.track_newcomer(port, wiring.usb_vendor, others):
            raise
    if wiring.on_chip_usb:
        if not usb.track_newcomer(port, wiring.usb_vendor, others):
            fix = "plug the board in again; if its drive comes back, boot2.S does not suit its flash chip"
            raise EdgeError("the image was copied, but the firmware's USB port has not appeared", fix=fix)
        say(f"the firmware's port is {usb.wait_for(port)}")


def _enter_bootloader(board_id: str, port: str, say: Say) -> list[Path]:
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
    return [drive for drive in mounted() if named.search(text_of(drive / INFO))]
