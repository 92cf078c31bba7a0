"""Build the lines of an `asm` statement for the ESP32-S3.

Every instruction is a C macro that spells its bytes, so any assembler for Xtensa takes it, and none can resize it. That
also lets this module align each zero-overhead loop without a jump.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby
from typing import NamedTuple

from build_rules.compiler.micro_kernels.xtensa.listing import additions
from build_rules.platforms.espressif.s3.instructions import INSTRUCTIONS, Field, Instruction

_TO, _FROM, _LAST_BYTE = Field("d", (4, 5, 6, 7)), Field("s", (8, 9, 10, 11)), tuple(range(16, 24))
_BRANCH = _FROM, Field("i", tuple(range(12, 24)))
# Source: the Xtensa ISA Reference Manual. A branch's offset counts from four bytes after its own address.
CORE = {
    "addi": Instruction(0x00C002, (_TO, _FROM, Field("i", _LAST_BYTE))),
    "addmi": Instruction(0x00D002, (_TO, _FROM, Field("i", _LAST_BYTE, 256))),
    "movi": Instruction(0x00A002, (_TO, Field("i", (*_LAST_BYTE, 8, 9, 10, 11)))),
    "mov.n": Instruction(0x000D, (_TO, _FROM)),
    "add.n": Instruction(0x000A, (Field("d", (12, 13, 14, 15)), _FROM, _TO)),
    "nop.n": Instruction(0xF03D),
    "loop": Instruction(0x008076, (_FROM, Field("n", _LAST_BYTE))),
    "beqz": Instruction(0x000016, _BRANCH),
    "bnez": Instruction(0x000056, _BRANCH),
    "j": Instruction(0x000006, (Field("i", tuple(range(6, 24))),)),
}
_ALL = CORE | INSTRUCTIONS
_MOST_IN_A_LOOP = 256  # Bytes.
_MOST_UNROLLED = 64  # Instructions.

Operand = str | int  # A str names an operand of the `asm` statement. An int is an immediate, or a vector register.


class _Line(NamedTuple):
    name: str
    operands: tuple[Operand, ...] = ()
    depth: int = 0  # How many loops it is in.


class _Loop(NamedTuple):
    counter: str
    body: list["_Line | _Loop"]


class Listing:
    def __init__(self, *, compact: bool = False) -> None:
        self._items: list[_Line | _Loop] = []
        self._most_unrolled = 0 if compact else _MOST_UNROLLED

    def add(self, name: str, *operands: Operand) -> None:
        for field, operand in zip(_ALL[name].fields, operands, strict=True):
            assert isinstance(operand, str) if field.role in "sd" else operand in field.values, (name, operands)
        self._items.append(_Line(name, operands))

    def access(self, name: str, vector: int, pointer: str, distance: int, *others: int) -> None:
        """A load or a store, after which the pointer moves by any number of bytes."""
        reach = _ALL[name].fields[2].values
        parts = distance, distance % 256 // reach.step * reach.step, (distance + 128) % 256 - 128, 0
        part = min((part for part in parts if part in reach), key=lambda part: len(additions(distance - part)))
        self.add(name, vector, pointer, part, *others)
        self.advance(pointer, distance - part)

    def advance(self, register: str, distance: int) -> None:
        for name, part in additions(distance):
            self.add(name, register, register, part)

    def set(self, register: str, value: Operand) -> None:
        if isinstance(value, str):
            self.add("mov.n", register, value)
        else:
            self.add("movi", register, min(value, 2047))
            self.advance(register, value - min(value, 2047))

    @contextmanager
    def loop(self, counter: str, times: Operand | None = None) -> Iterator[None]:
        """Repeat `times` times, or as often as `counter` says, which is at least once. This may change `counter`."""
        outer, self._items = self._items, []
        yield
        body, self._items = self._items, outer
        if isinstance(times, int) and (times <= 1 or (_is_straight(body) and times * len(body) <= self._most_unrolled)):
            outer += body * times
            return
        if times is not None:
            self.set(counter, times)
        outer.append(_Loop(counter, body))

    def values(self) -> dict[str, tuple[str, ...]]:
        """For a template: the lines, and the definitions of their macros."""
        lines = _assembled(self._items, 0)
        text = (f"{'    ' * x.depth}{_macro_name(x.name)}({', '.join(map(str, x.operands))})" for x in lines)
        return {"listing": tuple(text), "macros": tuple(map(definition, sorted({line.name for line in lines})))}


def _is_straight(items: list[_Line | _Loop]) -> bool:
    return all(isinstance(item, _Line) for item in items)


def _size(lines: list[_Line]) -> int:
    return sum(_ALL[line.name].size for line in lines)


def _assembled(items: list[_Line | _Loop], start: int) -> list[_Line]:
    """`start` is the number of bytes before these, from the start of a word."""
    lines: list[_Line] = []
    for item in items:
        lines += [item] if isinstance(item, _Line) else _assembled_loop(item, start + _size(lines))
    return lines


def _assembled_loop(loop: _Loop, start: int) -> list[_Line]:
    counter, body = loop.counter, [line._replace(depth=line.depth + 1) for line in _assembled(loop.body, start)]
    if _is_straight(loop.body) and _size(body) <= _MOST_IN_A_LOOP:
        # The first instruction of a zero-overhead loop must lie within one word.
        assert _size(body[:1]) <= 3
        padding = [_Line("nop.n")] * ((start + 3) % 4 > 1)
        return [*padding, _Line("loop", (counter, _size(body) - 1)), *body]
    body.append(_Line("addi", (counter, counter, -1), 1))
    if (back := -_size(body) - 4) in CORE["bnez"].fields[1].values:
        return [*body, _Line("bnez", (counter, back), 1)]
    return [*body, _Line("beqz", (counter, 2), 1), _Line("j", (back - 3,), 1)]


def _macro_name(name: str) -> str:
    return ("OP_" if name in CORE else "") + name.upper().replace(".", "_")


def definition(name: str) -> str:
    """The C macro for an instruction. support.c.j2 defines those that it uses."""
    word, fields = instruction = _ALL[name]
    parts = [f'"{word:#x}"']
    for parameter, (role, bits, step) in zip("abcde", fields, strict=False):
        value = f"NUMBER_OF({parameter})" if role in "sd" else f"#{parameter}"
        for _, group in groupby(enumerate(bits), lambda pair: pair[1] - pair[0]):
            (lowest, position), *others = group
            parts.append(f"BIT_FIELD({value}, {lowest + step.bit_length() - 1}, {1 + len(others)}, {position})")
    head = f"{_macro_name(name)}({', '.join('abcde'[: len(fields)])})"
    return f"#define {head} SPELL_{instruction.size}({' '.join(parts)}) " + r'"\n"'


class Constants:
    """Loads a sequence of vectors from one pointer, each as early as a multiplication can carry its load."""

    def __init__(self, code: Listing, pointer: str, count: int, registers: Sequence[int], back: int = 0) -> None:
        """The last load also moves the pointer `back` by that many vectors."""
        self._code, self._pointer, self._free, self._loaded = code, pointer, list(registers), list[int]()
        self._moves = [16] * (count - 1) + [16 - 16 * back]

    def prepare(self) -> None:
        """Load the next vector, unless a multiplication has."""
        if not self._loaded:
            self._load("ee.vld.128.ip")

    def take(self) -> int:
        """The register that has the next vector."""
        self.prepare()
        return self._loaded.pop(0)

    def release(self, register: int) -> None:
        self._free.append(register)

    def apply(self, name: str, *operands: int) -> None:
        """An instruction whose last operand is the next vector."""
        register = self.take()
        self._code.add(name, *operands, register)
        self.release(register)

    def multiply(self, x: int, y: int | None = None, kind: str = "s16") -> None:
        """Add products to QACC. By default the second factor is the next vector."""
        if y is None:
            self.release(y := self.take())
        if self._moves and self._free:
            self._load(f"ee.vmulas.{kind}.qacc.ld.ip", x, y)
        else:
            self._code.add(f"ee.vmulas.{kind}.qacc", x, y)

    def _load(self, name: str, *factors: int) -> None:
        self._loaded.append(self._free.pop(0))
        self._code.access(name, self._loaded[-1], self._pointer, self._moves.pop(0), *factors)
