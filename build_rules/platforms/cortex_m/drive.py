"""Flashes a board by copying its image to the USB drive of its debug probe, such as a Nucleo's ST-LINK."""

import os
import re
import time
from contextlib import suppress
from pathlib import Path

import psutil

from build_rules.base.errors import EdgeError
from build_rules.platforms.devices.image import Image
from build_rules.platforms.devices.link import Say
from build_rules.project.board import Hardware

PAGE, _DETAILS, _FAILURE = "MBED.HTM", "DETAILS.TXT", "FAIL.TXT"
# The page redirects to an address with the board's id: see mbed-os-tools, mbed_os_tools/detect/lstools_base.py.
# A DAPLink has the id among its details too, and its page may have another name, as on a micro:bit.
_BOARD_ID = re.compile(r"(?:\?code=|\?auth=|Unique ID: )(\w{4})")
_FAT = re.compile(r"fat|msdos|drvfs|9p", re.IGNORECASE)  # The last two are how WSL mounts a drive of Windows.
_PROGRAMMING_SECONDS = 20.0
_POLL_SECONDS = 0.05


def write(image: Image, hardware: Hardware, port: str, say: Say) -> None:
    """`port` is the board's serial port, or the folder that is a virtual chip's drive."""
    drive = find(hardware.board.chip.mbed_id or "", [Path(port)] if os.path.isdir(port) else mounted())
    say(f"copying firmware.bin to {'the drive' if drive == Path(port) else drive}")
    copy = drive / "firmware.bin"
    store(copy, (image.folder / copy.name).read_bytes())
    if not _has_remounted(copy):
        say("the drive has not shown the result; the firmware's build id will")
    elif failure := text_of(drive / _FAILURE):
        fix = "plug the board in again; check the jumpers between probe and chip, and that the flash is not protected"
        raise EdgeError(f"the debug probe could not flash the chip: {failure}", where=str(drive / _FAILURE), fix=fix)


def store(path: Path, data: bytes) -> None:
    """Only the bytes are written, since a probe would take a file of attributes for another image."""
    try:
        with open(path, "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
    except OSError as error:
        fix = "plug the board in again, and mount its drive so that you can write to it"
        raise EdgeError(f"the image cannot be copied: {error.strerror}", where=str(path.parent), fix=fix) from None


def mounted() -> list[Path]:
    """List the FAT file systems. Looking into others could hang on a network."""
    return [Path(each.mountpoint) for each in psutil.disk_partitions(all=True) if _FAT.search(each.fstype)]


def find(mbed_id: str, drives: list[Path]) -> Path:
    """Return the only drive that belongs to a board with this id."""
    probes = {drive: board_id for drive in drives if (board_id := _board_id(drive))}
    ours = [drive for drive, found in probes.items() if found.lower() == mbed_id.lower()]
    if_none = EdgeError(
        f"no drive of a board with the id {mbed_id} is mounted",
        details=[f"{drive} belongs to a board with the id {found}" for drive, found in probes.items()],
        fix="plug the board in, and mount its drive (on Linux, `udisksctl mount -b /dev/sdX`), or use --port virtual",
    )
    return only(ours, if_none)


def only(drives: list[Path], if_none: EdgeError) -> Path:
    if len(drives) > 1:
        fix = "unplug the other boards, or unmount their drives"
        raise EdgeError("several drives could be the board's", details=list(map(str, drives)), fix=fix)
    if not drives:
        raise if_none
    return drives[0]


def _board_id(drive: Path) -> str:
    match = _BOARD_ID.search(f"{text_of(drive / PAGE)} {text_of(drive / _DETAILS)}")
    return match[1] if match else ""


def _has_remounted(copy: Path) -> bool:
    """Once it has flashed the chip, the probe presents a new drive, without the image and perhaps with FAIL.TXT."""
    deadline = time.monotonic() + _PROGRAMMING_SECONDS
    while os.path.exists(copy) or not _board_id(copy.parent):
        if time.monotonic() > deadline:
            return False
        time.sleep(_POLL_SECONDS)
    return True


def text_of(file: Path) -> str:
    """Return a file's words on one line, or "" if it cannot be read."""
    with suppress(OSError):
        return " ".join(file.read_text(encoding="ascii", errors="replace").split())
    return ""
