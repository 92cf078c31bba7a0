"""Parses the lines that the firmware's runtime prints: see firmware/runtime/edge_start.c."""

import codecs
import re

from build_rules.base.errors import EdgeError
from build_rules.platforms.devices import symbolise
from build_rules.platforms.devices.image import Image

BANNER = re.compile(r"edge: build (?P<build_id>[0-9a-f]{16}), CPU at (?P<cpu_mhz>\d+) MHz")
SLOWER_FLASH = re.compile(r"edge: (flash: [ -~]+)\r?$", re.MULTILINE)  # From edge_esp_flash.c, before the banner.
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
    """Splits a board's output into lines, and drops control codes, which noise could otherwise send to a terminal."""

    def __init__(self) -> None:
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._unfinished = ""

    @property
    def within_line(self) -> bool:
        return bool(self._unfinished)

    def feed(self, data: bytes) -> list[str]:
        *lines, self._unfinished = (self._unfinished + _CONTROL.sub("", self._decoder.decode(data))).split("\n")
        return lines

    def flush(self) -> list[str]:
        """Return the unfinished last line, such as a prompt, if there is one."""
        line, self._unfinished = self._unfinished, ""
        return [line] if line else []


def emulators_fault(cause: str, pc: int) -> bytes:
    """Format a fault that the emulator caught as the runtime's handler would, so that one parser reads both."""
    return f"\nedge: fault: {cause}, caught by the emulator at pc {pc:#010x}\n".encode()


def fault_in(text: str, image: Image | None, toolchain: str) -> EdgeError | None:
    """Return the fault that this text reports, if any. Given the running image, name the function at each address."""
    if not (fault := _FAULT.search(text)):
        return None
    at_address = f" at address {fault['address']}" if fault["address"] not in (None, fault["pc"]) else ""
    location = _locate(int(fault["pc"], 16), image, toolchain)
    details = [f"pc {fault['pc']}" + (f" is in {location}" if location else "")]
    # A return address is that of the instruction after the call, which may belong to the next line.
    if fault["caller"] and (caller := _locate(int(fault["caller"], 16) - 1, image, toolchain)):
        details.append(f"the last call was made from {caller}")
    what = f"the firmware crashed: {fault['cause']}{at_address}"
    if "stack" in fault["cause"]:
        fix = "raise `stack` under [memory], or make large arrays static"
        return StackOverflowError(what, details=details, fix=fix)
    return EdgeError(what, details=details)


def _locate(address: int, image: Image | None, toolchain: str) -> str:
    return symbolise.describe(address, image.elf, toolchain) if image and address > 0 else ""
