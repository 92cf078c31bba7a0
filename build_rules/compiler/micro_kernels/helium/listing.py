"""Build the lines of an `asm` statement with vector instructions, in an order that lets them overlap."""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple, Self

from build_rules.compiler.micro_kernels.cortex_m.listing import Listing

LANES = 4  # Of int32.
VECTOR_BYTES = 16
_REACH = 127  # Of a load or store of bytes.
_LOOK_AHEAD = 12


class _Instruction(NamedTuple):
    """The units and latencies are the Cortex-M55's: see platforms/timing/processors.py."""

    line: str
    unit: str | None
    latency: int
    uses: frozenset[str]  # The registers that it reads or writes.
    writes: frozenset[str]

    @classmethod
    def of(cls, line: str) -> Self:
        name, registers = line.partition(" ")[0], re.findall(r"\b(?:[qr]\d+|lr)\b", line)
        if name.startswith(("vldr", "vstr")):  # Each may move its pointer.
            return cls(line, "memory", 1, frozenset(registers), frozenset(registers[name.startswith("vstr") :]))
        unit = "multiply" if re.match(r"v\w*m(ul|la)", name) else "integer" if name.startswith("v") else None
        latency = 2 if unit == "multiply" or name.startswith("vrsh") else 1
        return cls(line, unit, latency, frozenset(registers), frozenset(registers[: 2 if name == "ldrd" else 1]))

    def may_pass(self, earlier: Self) -> bool:
        return self.uses.isdisjoint(earlier.writes) and self.writes.isdisjoint(earlier.uses)


def clamp(vector: str, zero: str, low: str, high: str) -> tuple[str, ...]:
    """Add the zero point, which may be in a core register, and apply the limits."""
    steps = ("vadd.i32", zero), ("vmax.s32", low), ("vmin.s32", high)
    return tuple(f"{mnemonic} {vector}, {vector}, {operand}" for mnemonic, operand in steps)


class VectorListing(Listing):
    def fill(self, vector: str, number: int, through: str) -> None:
        """Set every lane, by way of a core register."""
        self.set(through, number % 2**32)
        self.emit(f"vdup.32 {vector}, {through}")

    def load_words(self, pointer: str, *vectors: str) -> None:
        """Load each vector in turn, and leave the pointer after the last."""
        self.emit(*(f"vldrw.32 {vector}, [{pointer}], #{VECTOR_BYTES}" for vector in vectors))

    def transfer(self, mnemonic: str, vector: str, pointer: str, offset: int) -> None:
        """Load or store bytes. The pointer follows, so that the next are seldom out of reach."""
        if abs(offset - self._moved[pointer]) > _REACH:
            self.advance(pointer, offset)
            self._moved[pointer] = offset
        self.emit(f"{mnemonic} {vector}, [{pointer}, #{offset - self._moved[pointer]}]!")
        self._moved[pointer] = offset

    def store(self, mnemonic: str, vector: str, pointer: str, then: int) -> None:
        """Store at the pointer, and then move it by this many bytes."""
        if abs(then) <= _REACH:
            self.emit(f"{mnemonic} {vector}, [{pointer}], #{then}")
        else:
            self.emit(f"{mnemonic} {vector}, [{pointer}]")
            self.advance(pointer, then)

    @contextmanager
    def interleaved(self) -> Iterator[None]:
        """Reorder the lines that are emitted within. None may branch, use the flags, or load what another stores.

        A vector instruction holds its unit for two cycles, and so overlaps its neighbour only if that uses another.
        """
        first = len(self.lines)
        yield
        waiting, self.lines[first:] = list(map(_Instruction.of, self.lines[first:])), []
        now, free_at = 0, defaultdict[str | None, int](int)  # For each unit and each register.
        while waiting:
            movable = [at for at, each in enumerate(waiting[:_LOOK_AHEAD]) if all(map(each.may_pass, waiting[:at]))]
            now, at = min(
                (max(now, *(free_at[x] for x in (waiting[at].unit, *waiting[at].uses))), at) for at in movable
            )
            chosen = waiting.pop(at)
            self.emit(chosen.line)
            free_at.update(dict.fromkeys(chosen.writes, now + chosen.latency))
            free_at[chosen.unit] = now + (2 if chosen.unit else 1)
            now += 1
