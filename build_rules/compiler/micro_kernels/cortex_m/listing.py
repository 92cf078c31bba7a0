"""Build the lines of a Thumb-2 `asm` statement. assembly.j2 says which registers hold the arguments."""

from collections import defaultdict
from collections.abc import Sequence

_LDR_REACH = 4095
_LDRD_REACH = 1020


class Listing:
    """Offsets count bytes from a pointer's origin. A load that cannot reach its offset moves the pointer first."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self._moved: dict[str, int] = defaultdict(int)  # How far each pointer is from its origin.

    def emit(self, *lines: str) -> None:
        self.lines += lines

    def set(self, register: str, number: int) -> None:
        self.emit(f"movw {register}, #{number & 0xFFFF}")
        if number >> 16:
            self.emit(f"movt {register}, #{number >> 16}")

    def load(self, registers: Sequence[str], pointer: str, offset: int) -> None:
        """Load one word, or two adjacent ones."""
        mnemonic, reach = ("ldr", _LDR_REACH) if len(registers) == 1 else ("ldrd", _LDRD_REACH)
        if not 0 <= offset - self._moved[pointer] <= reach:
            self.advance(pointer, offset)
            self._moved[pointer] = offset
        self.emit(f"{mnemonic} {', '.join(registers)}, [{pointer}, #{offset - self._moved[pointer]}]")

    def advance(self, pointer: str, offset: int) -> None:
        """Make `offset` the pointer's origin, and move it there. This leaves the flags as they are."""
        distance = offset - self._moved.pop(pointer, 0)
        mnemonic, size = "add" if distance > 0 else "sub", abs(distance)
        # An immediate has 12 bits, or 8 bits at any position.
        for part in filter(None, (size & mask for mask in (0xFFF, 0xFF << 12, 0xFF << 20, 0xF << 28))):
            self.emit(f"{mnemonic} {pointer}, {pointer}, #{part}")

    def forget(self, pointer: str) -> None:
        """The next line is reached only with the pointer at its origin."""
        self._moved.pop(pointer, None)


def braced(registers: Sequence[str]) -> str:
    return f"{{{', '.join(registers)}}}"
