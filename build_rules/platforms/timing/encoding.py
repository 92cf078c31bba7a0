"""The records that describe an instruction set, as far as its timing goes."""

from typing import Literal, NamedTuple

Kind = Literal[
    "simple",
    "load",
    "short load",  # Of a byte or a half-word.
    "store",
    "transfer",  # Loads or stores several registers.
    "special",  # Reads a special register.
    "branch",
    "jump",
    "multiply",
    "multiply high",
    "divide",
    "float load",
    "float add",
    "float multiply",
    "float multiply add",
    "float divide",
    "float convert",
    "vector load",  # It may compute as well.
    "vector store",
    "loop start",  # Of a loop that the hardware counts.
    "loop end",
    "vector simple",
    "vector round",  # Shifts or narrows, with rounding or saturation.
    "vector multiply",
    "vector transfer",
    "vector gather",
]
LOADS: tuple[Kind, ...] = ("load", "short load", "float load")


class Field(NamedTuple):
    """The bits of an instruction that name a register. All of a core's registers share the numbers 1 to 127."""

    lowest_bit: int
    bits: int
    first: int  # The number of the register that 0 names.
    scattered: tuple[int, ...] = ()  # Any further bits, the lowest first, which need not lie in a row.


NOTHING = Field(0, 0, 0)


class Encoding(NamedTuple):
    """The instructions whose bits under `mask` equal `match`. In a table, the first that matches applies."""

    mask: int
    match: int
    size: int
    kind: Kind
    writes: Field = NOTHING
    reads: tuple[Field, ...] = ()  # At most three.
    listed: int = 0  # The bits that each name one more register to transfer, which takes a cycle.
    counted: int = 0  # Or the lowest bits of the second half-word, if they hold the number of those registers.
