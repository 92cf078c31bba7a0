"""Flashes the board through its SD card, which is a USB drive. Its controller loads the card's images as it boots.

The steps are those of Trusted Firmware-M's page for the AN547, and of docs/sections/deployment.md in Arm's
ml-embedded-evaluation-kit.
"""

import os
import re
import time
from pathlib import Path

from build_rules.base.errors import EdgeError
from build_rules.platforms.cortex_m.drive import mounted, only, store
from build_rules.platforms.devices import ports, usb
from build_rules.platforms.devices.image import Image
from build_rules.platforms.devices.link import Say
from build_rules.project.board import Hardware

_LISTS = "MB/HBI0309?/AN547/images.txt"  # The last letter is the board's revision.
_LIST = Path(__file__).with_name("images.txt")
_CONTROLLERS_BAUD = 115200
_SECONDS_FOR_A_KEY = 0.1  # The controller's prompt is made for typing.


def write(image: Image, hardware: Hardware, port: str, say: Say) -> None:
    """`port` is the board's console, or the folder that is a virtual board's card."""
    is_virtual = os.path.isdir(port)
    card = find([Path(port)] if is_virtual else mounted())
    lists = [file for file in sorted(card.glob(_LISTS)) if _is_selected(file.parent)]
    if not lists:
        fix = r"set `APPFILE:` in MB/HBI0309*/board.txt to the .txt file that came in the folder AN547"
        raise EdgeError("the board is not set to load the FPGA image AN547", where=str(card), fix=fix)
    say(f"copying firmware.bin to {'the SD card' if is_virtual else card}, and naming it in images.txt")
    store(card / "SOFTWARE" / "firmware.bin", (image.folder / "firmware.bin").read_bytes())
    for file in lists:
        if not (first := file.with_suffix(".old")).exists():
            store(first, file.read_bytes())
        store(file, "".join(f"{line}\r\n" for line in _LIST.read_text(encoding="ascii").splitlines()).encode())
    if not is_virtual:
        _reboot(port, say)


def find(drives: list[Path]) -> Path:
    if_none = EdgeError(
        f"no mounted drive has {_LISTS}",
        fix="mount the drive V2M-MPS3 (if there is none, type usb_on at the board's first serial port), "
        "and put Arm's files for the AN547 on it; or use --port virtual",
    )
    return only([drive for drive in drives if any(drive.glob(_LISTS))], if_none)


def _is_selected(design: Path) -> bool:
    settings = design.with_name("board.txt")
    return settings.is_file() and bool(re.search(rb"(?im)^\s*APPFILE:\s*\\?AN547\\", settings.read_bytes()))


def _reboot(console: str, say: Say) -> None:
    """The controller's prompt is on the first port of the USB bridge whose second port is the console."""
    ours = usb.find(console)
    bridge = [port.device for port in usb.serial_ports() if ours and port.serial_number == ours.serial_number]
    if not ours or len(bridge) != 4 or bridge[1] != ours.device:
        raise EdgeError(
            "the image is on the card, but this is not the second of the board's four serial ports",
            where=console,
            fix="name that port; or type reboot at the first port yourself",
        )
    say(f"rebooting the board through {bridge[0]}; it configures its FPGA first")
    with ports.open_port(bridge[0], _CONTROLLERS_BAUD) as prompt:
        for key in b"\rreboot\r":
            prompt.write(bytes([key]))
            time.sleep(_SECONDS_FOR_A_KEY)
