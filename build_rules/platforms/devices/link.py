"""A byte stream to a firmware's console."""

from collections.abc import Callable
from typing import Protocol, runtime_checkable

Say = Callable[[str], None]

# Marks the table in firmware/runtime/edge_console.c. The addresses of its read and write routines follow.
CONSOLE_MARK = b"edge console v1\0"
STALE_RAM = b"\xa5"  # What an emulated RAM holds at power-on.


class Link(Protocol):
    """A serial port, or an emulator."""

    @property
    def baud(self) -> int | None:
        """The baud rate. None for an emulator, which never loses a byte."""

    def write(self, data: bytes) -> None: ...

    def read(self, timeout: float) -> bytes:
        """Return bytes as soon as any arrive, or b"" after `timeout` seconds. Raise EOFError if the link has closed."""

    def end_input(self) -> None:
        """Nothing more will be written. An emulator may stop once the firmware waits for more."""


@runtime_checkable
class EmulatorLink(Link, Protocol):
    @property
    def uncounted(self) -> str:
        """The work that the instruction count leaves out, such as an accelerator's, in words."""

    def instructions(self, cycles: int) -> int:
        """Convert a difference of the firmware's cycle counter to the number of instructions that were executed."""
