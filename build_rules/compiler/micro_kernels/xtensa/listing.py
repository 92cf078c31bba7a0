"""Build the lines of an Xtensa `asm` statement. support.c.j2 defines the macros that appear in them.

The ESP32's pipeline has seven stages, so it stalls if a loaded value is used fewer than three instructions later.
"""

from collections.abc import Iterator
from contextlib import contextmanager

_MOST_IN_A_LOOP = 256 // 3  # LOOP reaches 256 bytes, and each instruction here takes three.


def additions(distance: int) -> list[tuple[str, int]]:
    """The instructions that add a number to a register. ADDI takes a signed byte, and ADDMI 256 times one."""
    found = []
    while not -128 <= distance < 128:
        pages = max(-128, min((distance + 128) >> 8, 127))
        found.append(("addmi", 256 * pages))
        distance -= 256 * pages
    return found + [("addi", distance)] * bool(distance)


class Listing:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self._instructions = 0
        self._loops = 0

    def native(self, mnemonic: str, *operands: str | int) -> None:
        """An instruction that every Xtensa assembler knows. A str names an operand of the `asm` statement."""
        text = ", ".join(f"%[{operand}]" if isinstance(operand, str) else str(operand) for operand in operands)
        self._add(f'"_{mnemonic} {text}\\n"')  # The underscore keeps the assembler from changing its size.

    def macro(self, name: str, *operands: str | int) -> None:
        self._add(f"{name}({', '.join(map(str, operands))})")

    def advance(self, pointer: str, distance: int) -> None:
        """Add a number of bytes to a register."""
        for mnemonic, part in additions(distance):
            self.native(mnemonic, pointer, pointer, part)

    @contextmanager
    def unrolled(self, times: int) -> Iterator[None]:
        start, before = len(self.lines), self._instructions
        yield
        self._instructions = before + times * (self._instructions - before)
        if times == 0:
            del self.lines[start:]
        elif times > 1:
            self._wrap(start, f'".rept {times}\\n"', '".endr\\n"')

    @contextmanager
    def loop(self, counter: str, times: int | None = None) -> Iterator[None]:
        """Repeat `times` times, or as often as `counter` says, which is at least once.

        A short innermost loop uses the zero-overhead LOOP instruction.
        """
        if times == 1:
            yield
            return
        if times is not None:
            self.native("movi", counter, min(times, 2047))
            self.advance(counter, times - min(times, 2047))
        start, before, loops = len(self.lines), self._instructions, self._loops
        yield
        size, is_innermost = self._instructions - before, loops == self._loops
        self._loops += 1
        if is_innermost and size <= _MOST_IN_A_LOOP:
            self._wrap(start, f"LOOP({counter}, {size})", "END_LOOP")
        else:
            label = self._loops + 1
            self._wrap(start, f'"{label}:\\n"', f"COUNT_DOWN({counter}, {label}b)")

    def _add(self, line: str) -> None:
        self.lines.append(line)
        self._instructions += 1

    def _wrap(self, start: int, head: str, tail: str) -> None:
        self.lines[start:] = [head, *(f"    {line}" for line in self.lines[start:]), tail]
