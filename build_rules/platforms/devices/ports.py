"""Finds and opens serial ports."""

import errno
import os
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module

import serial
from esp_pylib import serial_reset

from build_rules.base.errors import EdgeError
from build_rules.platforms.devices import usb
from build_rules.platforms.devices.link import Say
from build_rules.project.board import Wiring

VIRTUAL = "virtual"
# A chip that makes its own port has none while it is in its bootloader. So its flasher finds it, and then tracks it.
UNNAMED = "the board"

# The USB vendor ids of the serial bridges on development boards: Silicon Labs, WCH, FTDI, Prolific and Espressif.
_BRIDGE_VENDORS = {0x10C4, 0x1A86, 0x0403, 0x067B, 0x303A}
_POLL_SECONDS = 0.02
_RESET_SECONDS = 0.1
# pyserial lets these through, and they are no OSErrors.
_TERMINAL_ERRORS: tuple[type[Exception], ...] = () if os.name == "nt" else (import_module("termios").error,)

_PLUG_IN = "plug the board in with a cable that carries data (in WSL, attach it with usbipd), or use --port virtual"
_BUSY = ("the port is busy", "close the monitor or the IDE that has it open")
_NOT_SERIAL = ("this is not a serial port", "name one such as /dev/ttyUSB0 or COM3, or use --port virtual")
_ADVICE = {
    errno.ENOENT: ("there is no such port", _PLUG_IN),
    errno.EBUSY: _BUSY,
    errno.EAGAIN: _BUSY,
    errno.EACCES: (
        "you have no permission to use the port",
        "join its group with `sudo usermod -aG dialout $USER` (uucp on Arch), and log in again",
    ),
    errno.ENOTTY: _NOT_SERIAL,
    errno.EISDIR: _NOT_SERIAL,
}


def choose(given: str | None, say: Say, twin_port: int | None = None, vendor: int | None = None) -> str:
    """Return the port that the user named with --port or DOIT_EDGE_PORT, or else the only port that looks like a board.

    If the board's USB bridge has two or four ports, `twin_port` says which of them leads to the chip. Given a `vendor`,
    only its ports look like the board.
    """
    if named := given or os.environ.get("DOIT_EDGE_PORT"):
        return named
    found = usb.serial_ports()
    likely = [port for port in found if port.vid in ({vendor} if vendor else _BRIDGE_VENDORS)]
    if twin_port is not None and len(likely) in (2, 4) and twin_port < len(likely):
        is_one_bridge = len({(port.pid, port.serial_number) for port in likely}) == 1
        likely = [likely[twin_port]] if is_one_bridge else likely
    if len(likely) == 1:
        say(f"using {likely[0].device} ({likely[0].description})")
        return likely[0].device
    if not found:
        raise EdgeError("no serial port was found", fix=_PLUG_IN)
    raise EdgeError(
        "several serial ports could be the board" if likely else "no serial port looks like a board's",
        details=[f"{port.device} ({port.description})" for port in found],
        fix="name one with --port, or in DOIT_EDGE_PORT",
    )


def choose_to_flash(given: str | None, say: Say, wiring: Wiring) -> str:
    if wiring.on_chip_usb:
        return given or os.environ.get("DOIT_EDGE_PORT") or UNNAMED
    return choose(given, say, wiring.twin_port, wiring.usb_vendor)


class SerialLink:
    """A Link over a serial port."""

    def __init__(self, port: serial.Serial, name: str) -> None:
        self._port = port
        self._name = name

    @property
    def baud(self) -> int:
        return self._port.baudrate

    def write(self, data: bytes) -> None:
        with self._connected():
            self._port.write(data)

    def read(self, timeout: float) -> bytes:
        # Changing the port's own timeout would reconfigure the port, which makes some bridges drop bytes.
        deadline = time.monotonic() + timeout
        with self._connected():
            while not (data := self._port.read(self._port.in_waiting or 1)) and time.monotonic() < deadline:
                pass
        return data

    def end_input(self) -> None:
        pass

    def restart(self, wiring: Wiring) -> None:
        """Reset the chip with a break, or with the DTR and RTS lines, in the sequence that the board's wiring needs."""
        with suppress(OSError, *_TERMINAL_ERRORS):  # Some ports have no DTR, RTS or break.
            if wiring.reset == Wiring().reset and _has_flow_control(self._name):
                self._port.reset_input_buffer()
                serial_reset.hard_reset(self._port, flow_control=True)
                return
            for number, asserted in enumerate(wiring.reset):
                if number:
                    time.sleep(_RESET_SECONDS)
                if number == 1 or asserted == "break":
                    self._port.reset_input_buffer()
                if asserted == "break":
                    self._port.send_break()
                self._port.rts = "rts" in asserted
                self._port.dtr = "dtr" in asserted  # Set last: some drivers send RTS only when DTR is set.

    @contextmanager
    def _connected(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            what = "the port has gone, or another program is reading from it"
            raise EdgeError(what, where=self._name, details=[str(error)], fix="check the cable") from None


@contextmanager
def open_port(name: str, baud: int, *, dtr: bool = False) -> Iterator[SerialLink]:
    """Open a device or a pyserial URL. The board may reset as the port opens, although we do not ask it to.

    A chip's own USB port sends nothing without `dtr`.
    """
    try:
        port = serial.serial_for_url(
            usb.current_name(name), baud, timeout=_POLL_SECONDS, exclusive=True, do_not_open=True
        )
        port.dtr, port.rts = dtr or _has_flow_control(name), False
        port.open()
    except (OSError, ValueError) as error:
        raise _cannot_open(name, error) from None
    with port:
        yield SerialLink(port, name)


def signal_with_baud(name: str, baud: int) -> None:
    """Give an order to a chip's own USB port, by choosing a baud rate. The port goes at once, even while it opens."""
    with suppress(EdgeError, *_TERMINAL_ERRORS), open_port(name, baud):
        pass


def _has_flow_control(name: str) -> bool:
    """Whether the port's USB bridge drives RTS by itself whenever data arrives, as the CP2102C does.

    RTS then resets the chip unless DTR stays asserted: see `hard_reset` in Espressif's esp_pylib/serial_reset.py.
    """
    return serial_reset.uses_hardware_flow_control(usb.ids(name))


def _cannot_open(name: str, error: Exception) -> EdgeError:
    # pyserial gives some error numbers only in its message. Windows reports a busy port as a PermissionError.
    number = getattr(error, "errno", None)
    if number is None and (quoted := re.search(r"\((\d+), '", str(error))):
        number = errno.EBUSY if "PermissionError" in str(error) else int(quoted[1])
    what, fix = _ADVICE.get(number or 0, (f"the port cannot be opened: {error}", "check its name and the cable"))
    others = [port.device for port in usb.serial_ports()] if number == errno.ENOENT else []
    return EdgeError(what, where=name, details=[f"found {', '.join(others)}"] if others else [], fix=fix)
