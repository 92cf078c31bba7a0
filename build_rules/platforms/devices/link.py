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
        """The rate of the wire; None where there is no wire, and so no byte is ever lost."""

    def write(self, data: bytes) -> None: ...

    def read(self, timeout: float) -> bytes:
        """What has come, as soon as there is any; nothing after `timeout` seconds. EOFError if no more can come."""

    def end_input(self) -> None:
        """Nothing more will be written. An emulator may stop once the firmware waits for more."""


@runtime_checkable
class EmulatorLink(Link, Protocol):
    @property
    def uncounted(self) -> str:
        """What the chip does that takes no instructions, if anything."""

    def instructions(self, cycles: int) -> int:
        """How many instructions were executed while the firmware counted so many cycles."""
