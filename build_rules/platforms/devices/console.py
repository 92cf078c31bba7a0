"""The lines that the runtime prints: see firmware/runtime/edge_start.c."""

import codecs
import re

from build_rules.base.errors import EdgeError
from build_rules.platforms.devices import symbolise
from build_rules.platforms.devices.image import Image

BANNER = re.compile(r"edge: build (?P<build_id>[0-9a-f]{16}), CPU at (?P<cpu_mhz>\d+) MHz")
EXIT = re.compile(r"^edge: exit (?P<status>-?\d+)$")
_FAULT = re.compile(
    r"^edge: fault: (?P<cause>.+) at pc (?P<pc>0x[0-9a-f]{8})"
    r"(?:, address (?P<address>0x[0-9a-f]{8}), caller (?P<caller>0x[0-9a-f]{8}))?\r?\n",
    re.MULTILINE,
)
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


class StackOverflowError(EdgeError):
    """The firmware has run out of stack, and stopped."""


class Lines:
    """Cuts a board's output into lines that are safe to show: noise on a wire can hold a terminal's control codes."""

    def __init__(self) -> None:
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._open = ""

    @property
    def within_line(self) -> bool:
        return bool(self._open)

    def feed(self, data: bytes) -> list[str]:
        *lines, self._open = (self._open + _CONTROL.sub("", self._decoder.decode(data))).split("\n")
        return lines

    def flush(self) -> list[str]:
        """The line that has begun but not ended, such as a prompt."""
        line, self._open = self._open, ""
        return [line] if line else []


def emulators_fault(cause: str, pc: int) -> bytes:
    """In the words of the runtime's own handler, so that a listener needs no others."""
    return f"\nedge: fault: {cause}, caught by the emulator at pc {pc:#010x}\n".encode()


def fault_in(text: str, image: Image | None, toolchain: str) -> EdgeError | None:
    """The fault that this text reports, if any. With the image that is running, its addresses get names."""
    if not (fault := _FAULT.search(text)):
        return None
    at_address = f" at address {fault['address']}" if fault["address"] not in (None, fault["pc"]) else ""
    place = _place(int(fault["pc"], 16), image, toolchain)
    details = [f"pc {fault['pc']}" + (f" is in {place}" if place else "")]
    # A return address is that of the instruction after the call, which may belong to the next line.
    if fault["caller"] and (caller := _place(int(fault["caller"], 16) - 1, image, toolchain)):
        details.append(f"the last call was made from {caller}")
    what = f"the firmware crashed: {fault['cause']}{at_address}"
    if "stack" in fault["cause"]:
        fix = "raise `stack` under [memory], or make large arrays static"
        return StackOverflowError(what, details=details, fix=fix)
    return EdgeError(what, details=details)


def _place(address: int, image: Image | None, toolchain: str) -> str:
    return symbolise.place(address, image.elf, toolchain) if image and address > 0 else ""
