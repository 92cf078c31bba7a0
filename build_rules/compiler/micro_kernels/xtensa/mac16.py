"""The base of the micro-kernels for Xtensa's MAC16 unit, which multiplies, adds and loads a word in one instruction.

It has one accumulator of 40 bits, and four registers of two int16 each. A first operand is m0 or m1, and a second m2 or
m3. Bytes are widened as they are staged, so an int16 input costs no more instructions than an int8 one.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from build_rules.compiler.integers import limits
from build_rules.compiler.kernels.banded.micro_kernel import MicroKernel
from build_rules.compiler.kernels.kernel import CFunction
from build_rules.compiler.micro_kernels.xtensa.listing import Listing


class Mac16(MicroKernel):
    def __post_init__(self) -> None:
        super().__post_init__()
        self.unsigned = self.operands.source != "int16"

    @property
    def staged_type(self) -> str:
        return "int16"

    def finishing_function(self, values: Mapping[str, Any]) -> CFunction:
        """The 64-bit product is built from four 16-bit multiplies, because not every LX6 emulator has MULSH."""
        code, size = Listing(), np.dtype(values["dtype"]).itemsize
        code.native("ssr", "u")
        code.native("l32i", "a", "sums", 0)
        with code.loop("t"):
            if values["lift"]:
                code.native("slli", "a", "a", values["lift"])
            code.native("srai", "h", "a", 16)
            code.native("mul16u", "t", "a", "m_low")
            code.native("mul16u", "u", "a", "m_high")
            code.native("mull", "a", "h", "m_low")
            code.native("mull", "h", "h", "m_high")
            code.native("extui", "t", "t", 16, 16)
            code.native("add", "u", "u", "a")
            code.native("l32i", "a", "sums", 4 * values["sums_stride"])
            code.native("add", "t", "t", "u")
            code.native("add", "t", "t", "nudge")
            code.native("srai", "t", "t", 15)
            if values["signed"]:
                code.native("srai", "u", "h", 31)
                code.native("add", "t", "t", "u")
            code.native("addx2", "h", "h", "t")
            code.native("add", "h", "h", "offset")
            code.native("sra", "h", "h")
            if (values["low"], values["high"]) == limits("int8"):
                code.macro("CLAMPS_TO_INT8", "h", "h")
            else:
                code.macro("MAXIMUM", "h", "h", "low")
                code.macro("MINIMUM", "h", "h", "high")
            code.native(f"s{8 * size}i", "h", "y", 0)
            code.advance("sums", 4 * values["sums_stride"])
            code.advance("y", values["stride"] * size)
        return CFunction.of("xtensa/finish", {**values, "listing": tuple(code.lines)}, writes=(2,))


class Widening(Mac16):
    """Stages four bytes at a time where the layout allows it."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.by_words = self.unsigned and self.geometry.depth % 4 == 0 and not self.geometry.channels_first
