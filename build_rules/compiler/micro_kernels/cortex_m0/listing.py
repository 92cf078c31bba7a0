"""Build the lines of an Armv6-M `asm` statement. assembly.j2 says which registers hold the arguments."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from build_rules.compiler.micro_kernels.cortex_m.listing import braced

TEMPORARY = "r7"  # Any method may overwrite it.
_LOAD_REACH = 31  # In elements.
_CONDITIONAL_REACH = 120  # In lines. Each has two bytes, or is a label.


class Listing:
    """Offsets count bytes from a pointer's origin, and the listing follows where each pointer is.

    A variable is a word of the stack frame, unless `homes` gives it one of the high registers.
    """

    def __init__(self, homes: Mapping[str, str]) -> None:
        self._lines: list[str] = []
        self._moved: dict[str, int] = defaultdict(int)
        self._homes = homes
        self._frame: dict[str, str] = {}
        self._labels = 0

    @property
    def lines(self) -> tuple[str, ...]:
        return f"sub sp, #{4 * len(self._frame)}", *self._lines, f"add sp, #{4 * len(self._frame)}"

    def emit(self, *lines: str) -> None:
        self._lines += lines

    def _slot(self, variable: str) -> str:
        return self._frame.setdefault(variable, f"[sp, #{4 * len(self._frame)}]")

    def get(self, register: str, variable: str) -> None:
        home = self._homes.get(variable)
        self.emit(f"mov {register}, {home}" if home else f"ldr {register}, {self._slot(variable)}")

    def put(self, variable: str, register: str) -> None:
        """This leaves the flags as they are."""
        home = self._homes.get(variable)
        self.emit(f"mov {home}, {register}" if home else f"str {register}, {self._slot(variable)}")

    def set(self, register: str, number: int) -> None:
        """Make a number byte by byte, since a literal pool could be out of reach."""
        if number < 256:
            self.emit(f"movs {register}, #{number}")
            return
        self.set(register, number >> 8)
        self.emit(f"lsls {register}, #8", *[f"adds {register}, #{number & 0xFF}"] * bool(number & 0xFF))

    def seek(self, pointer: str, offset: int) -> None:
        distance, self._moved[pointer] = offset - self._moved[pointer], offset
        mnemonic, size = "adds" if distance > 0 else "subs", abs(distance)
        if size > 2 * 255:
            self.set(TEMPORARY, size)
            self.emit(f"{mnemonic} {pointer}, {pointer}, {TEMPORARY}")
        else:
            self.emit(*(f"{mnemonic} {pointer}, #{part}" for part in (min(size, 255), size - 255) if part > 0))

    def rebase(self, pointer: str) -> None:
        """Make the pointer's address its origin."""
        self._moved[pointer] = 0

    def load_words(self, registers: Sequence[str], pointer: str, offset: int) -> None:
        self.seek(pointer, offset)
        self.emit(f"ldm {pointer}!, {braced(registers)}")
        self._moved[pointer] += 4 * len(registers)

    def load(self, register: str, pointer: str, offset: int, size: int = 1) -> None:
        """Load a uint8, or with a size of 2 an int16. The signed loads take no constant offset."""
        if not 0 <= offset - self._moved[pointer] <= _LOAD_REACH * size:
            self.seek(pointer, offset)
        operands = f"{register}, [{pointer}, #{offset - self._moved[pointer]}]"
        self.emit(*([f"ldrb {operands}"] if size == 1 else [f"ldrh {operands}", f"sxth {register}, {register}"]))

    @contextmanager
    def until_spent(self, counter: str, step: int = 1) -> Iterator[None]:
        """A loop that takes `step` from a variable, until none is left. The variable is then in TEMPORARY."""
        self._labels += 1
        label, start = self._labels, len(self._lines)
        self.emit(f"{label}:")
        yield
        self.get(TEMPORARY, counter)
        self.emit(f"subs {TEMPORARY}, #{step}")
        self.put(counter, TEMPORARY)
        is_near = len(self._lines) - start <= _CONDITIONAL_REACH
        self.emit(*([f"bgt {label}b"] if is_near else ["ble 0f", f"b {label}b", "0:"]))

    @contextmanager
    def repeated(self, counter: str, count: int, strides: Mapping[str, int]) -> Iterator[None]:
        """A loop whose body has the offsets of its first iteration. Each later one is a stride further on."""
        if count == 1:
            yield
            return
        starts = {pointer: self._moved[pointer] for pointer in strides}
        self.set(TEMPORARY, count)
        self.put(counter, TEMPORARY)
        with self.until_spent(counter):
            yield
            for pointer, stride in strides.items():
                self.seek(pointer, starts[pointer] + stride)
        self._moved |= {pointer: starts[pointer] + count * stride for pointer, stride in strides.items()}
