"""Identifies the USB device behind a serial port, and finds it again when it has reconnected under another name."""

import os
import time

from serial.tools import list_ports
from serial.tools.list_ports_common import ListPortInfo

from build_rules.base.errors import EdgeError

_RECONNECT_SECONDS = 10.0
_POLL_SECONDS = 0.05

# The devices that this process has made reconnect, by the port name that the user gave for each.
_tracked: dict[str, ListPortInfo] = {}


def serial_ports() -> list[ListPortInfo]:
    """List the USB serial ports in numerical order: COM9 comes before COM10."""
    found = (port for port in list_ports.comports() if port.vid is not None)
    return sorted(found, key=lambda port: (len(port.device), port.device))


def ports_of(vendor: int | None) -> list[ListPortInfo]:
    return [port for port in serial_ports() if port.vid == vendor]


def find(name: str) -> ListPortInfo | None:
    """Return the USB device that a port name stands for, or None for any other kind of port."""
    if name in _tracked:
        return next((port for port in serial_ports() if _identity(port) == _identity(_tracked[name])), None)
    # The name may be a link, such as /dev/serial/by-id/*. macOS lists each /dev/tty.* as /dev/cu.*.
    aliases = (name, os.path.realpath(name), name.replace("/dev/tty.", "/dev/cu."))
    return next((port for port in serial_ports() if port.device in aliases), None)


def ids(name: str) -> tuple[int | None, int | None]:
    """Return a port's USB vendor id and product id."""
    return (port.vid, port.pid) if (port := find(name)) else (None, None)


def track(name: str) -> None:
    """From now on, let `name` stand for the device that has this name now, even if the system renames that device."""
    if port := find(name):
        _tracked[name] = port


def track_newcomer(name: str, vendor: int | None, known: list[ListPortInfo]) -> bool:
    """Wait for a port of this vendor that is not among `known`. If one comes, let `name` stand for it from now on."""
    deadline = time.monotonic() + _RECONNECT_SECONDS
    while not (new := [port for port in ports_of(vendor) if _identity(port) not in map(_identity, known)]):
        if time.monotonic() > deadline:
            return False
        time.sleep(_POLL_SECONDS)
    _tracked[name] = new[0]
    return True


def current_name(name: str) -> str:
    return port.device if name in _tracked and (port := find(name)) else name


def wait_for(name: str) -> str:
    """Wait until a tracked device has reconnected, and return its current name."""
    deadline = time.monotonic() + _RECONNECT_SECONDS
    # On Linux, udev grants access to a port a moment after the port appears.
    while not ((port := find(name)) and (os.name == "nt" or os.access(port.device, os.R_OK | os.W_OK))):
        if time.monotonic() > deadline:
            raise EdgeError(
                f"the chip was reset, and its USB port did not come back within {_RECONNECT_SECONDS:g} s",
                where=name,
                fix="let go of BOOT and plug the board in again (in WSL, attach it with usbipd --auto-attach)",
            )
        time.sleep(_POLL_SECONDS)
    return port.device


def _identity(port: ListPortInfo) -> tuple[object, ...]:
    return port.vid, port.pid, port.serial_number or port.location
