"""The MAC16 micro-kernel of convolutions."""

from collections.abc import Iterator
from itertools import groupby

import numpy as np

from build_rules.compiler.costs import Costs
from build_rules.compiler.graph import Array, Filters
from build_rules.compiler.kernels.banded.micro_kernel import Operands, in_widened_order
from build_rules.compiler.kernels.geometry import Geometry
from build_rules.compiler.kernels.kernel import CFunction
from build_rules.compiler.kernels.tiling import Tiling, round_up
from build_rules.compiler.kernels.weights import centred_weights, padded
from build_rules.compiler.micro_kernels.xtensa.listing import Listing
from build_rules.compiler.micro_kernels.xtensa.mac16 import Widening


class Dot(Widening):
    """Widens one filter to int16, and then takes one instruction for each product."""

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
