"""What the Helium micro-kernels share: staging, their tables, and how sums become outputs."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from build_rules.compiler.graph import Array, Filters, Layer
from build_rules.compiler.integers import Multiplier, as_int8
from build_rules.compiler.kernels.banded.micro_kernel import Operands
from build_rules.compiler.kernels.banded.vector import VectorKernel
from build_rules.compiler.kernels.kernel import CFunction
from build_rules.compiler.kernels.tiling import tiles
from build_rules.compiler.kernels.weights import multipliers_of
from build_rules.compiler.micro_kernels.helium.elementwise import adding_function
from build_rules.compiler.micro_kernels.helium.listing import LANES, VectorListing


def suits(operands: Operands) -> bool:
    """Whether bytes are summed in 32 bits, and every sum is then shifted right."""
    filters = operands.filters
    if operands.source not in ("int8", "uint8") or operands.has_zero_points or filters.bias.dtype == np.int64:
        return False
    return Multiplier.of(max(filters.factors)).exponent < 0


class Helium(VectorKernel):
    """One call applies all the filters of a group, `width` of them at a time.

    If those do not divide the filters, the last block starts early, and makes some outputs again.
    """

    @property
    def width(self) -> int:
        return LANES

    @property
    def shares_scale(self) -> bool:
        """Whether the table has one mantissa and exponent for all the filters."""
        return False

    @property
    def block_words(self) -> int:
        """Of the table, after a block's weights."""
        return self.width * (1 if self.shares_scale else 3)

    @property
    def blocks(self) -> int:
        return 1

    @property
    def written_channels(self) -> int:
        return max(self.geometry.channels, self.width)

    def filling_function(self, zero: int) -> CFunction:
        return CFunction.of("helium/fill", {"zero": zero}, writes=(0,))

    def copying_function(self, length: int, stride: int, pitch: int, alignments: tuple[int, int]) -> CFunction:
        return CFunction.of("helium/copy", {"length": length, "stride": stride, "pitch": pitch}, writes=(1,))

    def adding_function(self, add: Layer) -> CFunction | None:
        return adding_function(add)

    def table(self, filters: Filters, weights: Array, taps_at_once: int) -> Array:
        """A row for each group, from weights as [filter, tap].

        A block has its weights, with `taps_at_once` of each filter in turn. For each four filters there follow their
        biases, their mantissas and their exponents. A shared mantissa and exponent are at the end of the row instead.
        """
        source, geometry, width = self.operands.source_value, self.geometry, self.width
        staged_zero = as_int8(source.zero_point, source)
        bias = filters.bias - staged_zero * weights.sum(axis=1, dtype=np.int64)
        multipliers = np.array(multipliers_of(filters))
        starts = np.minimum(np.arange(0, self.written_channels, width), self.written_channels - width)
        in_group = np.minimum(starts[:, None] + np.arange(width), geometry.channels - 1)
        order = (np.arange(geometry.groups)[:, None, None] * geometry.channels + in_group).reshape(-1, width)

        taps = weights.astype(np.int8)[order].reshape(len(order), width, -1, taps_at_once).swapaxes(1, 2)
        scales = np.column_stack([bias, multipliers]).astype("<i4")[order].reshape(-1, LANES, 3).swapaxes(1, 2)
        scales = scales[:, :1] if self.shares_scale else scales
        parts = np.ascontiguousarray(taps).reshape(len(order), -1).view("<i4"), scales.reshape(len(order), -1)
        shared = multipliers[: geometry.groups, : 2 * self.shares_scale].astype("<i4")
        return np.hstack([np.hstack(parts).reshape(geometry.groups, -1), shared])

    @property
    def block_count(self) -> int:
        return tiles(self.geometry.channels, self.width)

    @cached_property
    def outputs(self) -> tuple[int, int, int]:
        """The zero point and the limits. Outputs of uint8 are written as int8."""
        result, (low, high) = self.operands.result_value, self.operands.filters.clamp
        return as_int8(result.zero_point, result), as_int8(low, result), as_int8(high, result)

    def values(self, pitch: int, words: int) -> dict[str, Any]:
        """What blocks.c.j2 reads. A block's weights take `words`."""
        return {
            "dtype": self.operands.result_value.dtype.removeprefix("u"),
            "outputs": self.outputs,
            "once": self.operands.filters.rounds_once,
            "width": self.width,
            "channels": self.written_channels,
            "pitch": pitch,
            "words": words,
            "block_words": words + self.block_words,
            "shared_at": self.shares_scale * self.block_count * (words + self.block_words),
        }

    @property
    def finishing_instructions(self) -> int:
        """For one vector of sums."""
        zero, low, _ = self.outputs
        return 6 + (low < zero) * (4 if self.operands.filters.rounds_once else 2)

    def rescale(self, code: VectorListing, sums: Sequence[str], mantissa: str, exponent: str, sign: str) -> None:
        """The mantissa and the exponent are both in vectors, or both in core registers. `sign` is a free vector.

        VRSHL rounds a half upwards, and the reference away from zero. After a ReLU the difference cannot show.
        """
        zero, low, _ = self.outputs
        for q in sums:
            signs = f"vshr.s32 {sign}, {q}, #31"
            shift = f"vrshl.s32 {q}, {exponent}" if self.shares_scale else f"vrshl.s32 {q}, {q}, {exponent}"
            if not self.operands.filters.rounds_once:
                lower = (signs, f"vadd.i32 {q}, {q}, {sign}") if low < zero else ()
                code.emit(f"vqrdmulh.s32 {q}, {q}, {mantissa}", *lower, shift)
            elif low < zero:
                code.emit(signs, f"vabs.s32 {q}, {q}", f"vqdmulh.s32 {q}, {q}, {mantissa}", shift)
                code.emit(f"veor {q}, {q}, {sign}", f"vsub.i32 {q}, {q}, {sign}")
            else:
                code.emit(f"vqdmulh.s32 {q}, {q}, {mantissa}", shift)

    def store_tile(self, code: VectorListing, sums: Sequence[str], y: str, left: str, pitch: int) -> None:
        """Store [pixel, vector], and count the pixels off `left`. Go back to label 2 unless the row has ended.

        Bands have whole tiles, so only a row's last tile can have too many pixels, and always by the same number.
        """
        size, pixels, vectors = self.operands.result_value.element_bytes, self.tiling.pixels, self.width // LANES
        for at, q in enumerate(sums):
            if at == vectors * (self.geometry.result[1] % pixels):
                code.emit(f"subs {left}, #{pixels}", *["bmi 3f"] * bool(at))
            then = LANES if (at + 1) % vectors else pitch - self.width + LANES
            code.store("vstrb.32" if size == 1 else "vstrh.32", q, y, size * then)
        code.emit("bne 2b", "3:")

    def next_row(self, code: VectorListing, pointers: Sequence[str]) -> None:
        """Move the pointers from the end of a row of inputs to the next row."""
        for pointer in pointers:
            code.advance(pointer, self.row_step - self.lane_width(self.columns) * self.step)
