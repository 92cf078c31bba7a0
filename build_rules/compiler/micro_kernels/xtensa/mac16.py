"""Integer micro-kernels for Xtensa's MAC16 unit, which multiplies, adds and loads a word in one instruction.

It has one accumulator of 40 bits, and four registers of two int16 each. A first operand is m0 or m1, and a second m2 or
m3. Bytes are widened as they are staged, so an int16 input costs no more instructions than an int8 one.
"""

from collections.abc import Iterator, Mapping
from itertools import groupby
from typing import Any

import numpy as np

from build_rules.compiler.costs import Costs
from build_rules.compiler.graph import Array, Filters
from build_rules.compiler.integers import limits
from build_rules.compiler.kernels.banded.micro_kernel import (
    MicroKernel,
    Operands,
    centred_weights,
    in_widened_order,
    padded,
)
from build_rules.compiler.kernels.geometry import Geometry
from build_rules.compiler.kernels.kernel import CFunction
from build_rules.compiler.kernels.tiling import Tiling, round_up, tiles
from build_rules.compiler.micro_kernels.xtensa.listing import Listing

_HALVES = "LH"
_WINDOW_REGISTERS = 6
_LOAD_REACH = 1020  # The largest offset of L32I, in bytes.


class _Mac16(MicroKernel):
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


class _Widening(_Mac16):
    def __post_init__(self) -> None:
        super().__post_init__()
        self.by_words = self.unsigned and self.geometry.depth % 4 == 0 and not self.geometry.channels_first


class Dot(_Widening):
    """Convolutions. Widens one filter to int16, and then takes one instruction for each product."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.staging_cost = 4.8 if self.unsigned and not self.by_words else 2.5
        self.workspace_words = self._taps // 2
        self.slack = self.step + 8

    @classmethod
    def tilings(cls, geometry: Geometry, operands: Operands, *, compact: bool) -> Iterator[Tiling]:
        return (Tiling(1, unroll=quads) for quads in ((1,) if compact else (32, 8)))

    @property
    def depth(self) -> int:
        """Rounded up to an even number where a run would otherwise not start on a word."""
        depth, across = self.geometry.depth, self.across
        return round_up(depth, 2) if across.step % 2 or across.dilation > 1 else depth

    @property
    def _taps(self) -> int:
        rows, runs, length = self.runs
        return round_up(rows * runs * round_up(length, 2), 4)

    def pack(self, filters: Filters) -> Array:
        """The weights as unsigned bytes, after a word that holds their zero point if they have one.

        They are rotated by one tap, so that weights and inputs never need a new word in the same instruction.
        """
        weights = padded(self.by_run(centred_weights(filters), 2), 1, 4)
        zeros = np.broadcast_to(filters.zero_points, len(weights))[:, None] + 128
        stored = in_widened_order(np.roll(weights + zeros, 1, axis=1))
        return (np.hstack([padded(zeros, 1, 4), stored]) if self.operands.has_zero_points else stored).astype(np.uint8)

    def instructions(self, rows: int, columns: int) -> float:
        looping = 4 * self._taps / (4 * self.tiling.unroll) ** 2 if self._taps > 8 * self.tiling.unroll else 0
        return 30 + 3 * self._taps + rows * (16 + columns * (self._taps + len(self.run_starts) + looping + 7))

    def stalls(self, rows: int, columns: int, costs: Costs) -> float:
        """Reading the sum takes a cycle more. A pixel ends in a branch, unless it fits in a zero-overhead loop."""
        return rows * columns * (1 + costs.branch_stall * (self._taps > min(8 * self.tiling.unroll, 76)))

    def c_function(self) -> CFunction:
        values = {"taps": self._taps, "centres": self.operands.has_zero_points, "wide": self.operands.is_wide}
        return CFunction.of("xtensa/dot", self.walk(2) | values | {"listing": self._listing()}, writes=(3, 4))

    def _listing(self) -> tuple[str, ...]:
        """The assembly for one row of outputs. Loads run two words ahead, and continue from one pixel into the next."""
        words = self._taps // 2
        offsets = [2 * (start + i) for start in self.run_starts for i in range(0, self.runs[2], 2)]
        offsets += [offsets[-1] + 4] * (words - len(offsets))
        offsets += [offset + 2 * self.step for offset in offsets[:2]]

        def jumps(word: int) -> tuple[int, int]:
            """The bytes to add to the weight and input pointers before this word, on top of LDINC's own 4."""
            return -4 * words if word == words else 0, offsets[word] - offsets[word - 1] - 4

        def four_products(first: tuple[int, int], second: tuple[int, int]) -> None:
            for m, (w_jump, x_jump) in enumerate((first, second)):
                code.advance("w", w_jump)
                code.macro("MULA_DD_LDINC", "LH", 2 + m, "w", m, 2 + m)
                code.advance("x", x_jump)
                code.macro("MULA_DD_LDINC", "HL", m, "x", m, 3 - m)

        code = Listing()
        code.advance("x", -4)
        code.advance("w", -4)
        code.macro("LDINC", 0, "x")
        code.advance("x", jumps(1)[1])
        code.macro("LDINC", 1, "x")
        code.macro("LDINC", 2, "w")
        code.macro("LDINC", 3, "w")
        with code.loop("count"):
            code.macro("WRITE_ACCLO", "bias")
            if self.operands.is_wide:
                code.macro("WRITE_ACCHI", "sign")
            for quad, alike in groupby((jumps(word), jumps(word + 1)) for word in range(2, words + 2, 2)):
                times, unroll = len(list(alike)), self.tiling.unroll
                if times > 2 * unroll:
                    with code.loop("t", times // min(unroll, 16)), code.unrolled(min(unroll, 16)):
                        four_products(*quad)
                    times %= min(unroll, 16)
                with code.unrolled(times):
                    four_products(*quad)
            code.macro("READ_ACCLO", "t")
            code.native("s32i", "t", "sums", 0)
            if self.operands.is_wide:
                code.macro("READ_ACCHI", "t")
                code.macro("EXTEND_INT8", "t", "t")
                code.native("s32i", "t", "sums", 4)
            code.advance("sums", 8 if self.operands.is_wide else 4)
        return tuple(code.lines)


class Stream(_Widening):
    """Dense layers with one row of input. Each weight is used once, so it goes straight from flash to the MAC16."""

    def __post_init__(self) -> None:
        super().__post_init__()
        # A sum that needs 64 bits is taken in equal parts, each of which fits in 32.
        words = tiles(self.depth, 4)
        self._parts = tiles(words, self.operands.most_taps_in_32_bits // 4) if self.operands.is_wide else 1
        self._words = tiles(words, self._parts)  # Of one part.
        self.slack = 8 + 4 * (self._parts * self._words - words)

    @classmethod
    def tilings(cls, geometry: Geometry, operands: Operands, *, compact: bool) -> Iterator[Tiling]:
        return (Tiling(1, unroll=words) for words in ((1,) if compact else (8, 4)))

    def pack(self, filters: Filters) -> Array:
        return in_widened_order(padded(self.by_run(filters.weights), 1, 4 * self._parts * self._words))

    def instructions(self, rows: int, columns: int) -> float:
        return 30 + self._parts * self._words * (8 + 1 / self.tiling.unroll)

    def c_function(self) -> CFunction:
        def products(words: int, *, is_last: bool = False) -> None:
            for word in range(words):
                code.native("slli", "even", "word", 8)
                code.native("and", "odd", "word", "mask")
                if not is_last or word + 1 < words:
                    code.native("l32i", "word", "w", 4 * word + 4)
                code.native("and", "even", "even", "mask")
                for m, weights in enumerate(("even", "odd")):
                    code.macro("MULA_DA", "LL", m, weights)
                    code.macro("MULA_DA_LDINC", "HH", m, "x", m, weights)

        code = Listing()
        code.native("l32i", "word", "w", 0)
        code.advance("x", -4)
        code.macro("LDINC", 0, "x")
        code.macro("LDINC", 1, "x")
        iterations, rest = divmod(self._words - 1, self.tiling.unroll)
        if iterations:
            with code.loop("count", iterations):
                products(self.tiling.unroll)
                code.advance("w", 4 * self.tiling.unroll)
        products(rest + 1, is_last=True)
        values = {"taps": 4 * self._words, "parts": self._parts, "sums": self.operands.sums}
        return CFunction.of("xtensa/stream", values | {"listing": tuple(code.lines)}, writes=(3,))


class Window(_Mac16):
    """Depthwise. Two neighbouring outputs share their loads of inputs, and the weights cycle through m0 and m1."""

    staging_cost = 5

    @classmethod
    def tilings(cls, geometry: Geometry, operands: Operands, *, compact: bool) -> Iterator[Tiling]:
        yield Tiling(2)

    def pack(self, filters: Filters) -> Array:
        return padded(self.by_run(centred_weights(filters)), 1, 2)

    def instructions(self, rows: int, columns: int) -> float:
        return 30 + rows * (14 + self.lane_width(columns) * (1.5 * self.geometry.taps + 4))

    def c_function(self) -> CFunction:
        """Inputs are loaded in bursts that fill the registers, and then used in the same order."""
        taps = self.tap_offsets
        words = round_up(len(taps), 2) // 2
        products = [(pixel, tap, offset + pixel * self.step) for pixel in (0, 1) for tap, offset in enumerate(taps)]
        code = Listing()

        def load_weights(word: int, macro: str, *operands: str | int) -> None:
            code.advance("w", -4 * words if word and word % words == 0 else 0)
            code.macro(macro, *operands)

        code.advance("w", -4)
        for word in (0, 1):
            load_weights(word, "LDINC", word, "w")
        with code.loop("count"):
            held: list[int] = []
            moved = 0
            for at, (pixel, tap, element) in enumerate(products):
                if element // 2 not in held:
                    held = list(dict.fromkeys(later // 2 for _, _, later in products[at:]))[:_WINDOW_REGISTERS]
                    for register, word in enumerate(held):
                        if not 0 <= 4 * word - moved <= _LOAD_REACH:
                            code.advance("x", 4 * word // 256 * 256 - moved)
                            moved = 4 * word // 256 * 256
                        code.native("l32i", f"x{register}", "x", 4 * word - moved)
                if tap == 0:
                    code.macro("WRITE_ACCLO", "bias")
                word, is_last = pixel * words + tap // 2, tap == len(taps) - 1
                halves, inputs = _HALVES[tap % 2] + _HALVES[element % 2], f"x{held.index(element // 2)}"
                if tap % 2 or is_last:
                    load_weights(word + 2, "MULA_DA_LDINC", halves, word % 2, "w", word % 2, inputs)
                else:
                    code.macro("MULA_DA", halves, word % 2, inputs)
                if is_last:
                    code.macro("READ_ACCLO", "t")
                    code.advance("x", 4 * self.step - moved if pixel else 0)
                    code.native("s32i", "t", "sums", 4 * pixel)
            code.advance("sums", 8)
        registers = min(len({element // 2 for _, _, element in products}), _WINDOW_REGISTERS)
        return CFunction.of(
            "xtensa/window", self.walk() | {"registers": registers, "listing": tuple(code.lines)}, writes=(3,)
        )
