"""The micro-kernel of convolutions and dense layers."""

import math
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from build_rules.compiler.costs import Costs
from build_rules.compiler.graph import Array, Filters
from build_rules.compiler.kernels.banded.micro_kernel import Operands
from build_rules.compiler.kernels.geometry import Geometry
from build_rules.compiler.kernels.kernel import CFunction
from build_rules.compiler.kernels.tiling import Tiling, largest_divisor, round_up, tiles
from build_rules.compiler.micro_kernels.cortex_m.dsp import Dsp, depth_in_words
from build_rules.compiler.micro_kernels.cortex_m.listing import Listing, braced
from build_rules.compiler.micro_kernels.cortex_m.unrolling import Unrolled

_MOST_UNROLLED = 18  # A pair of taps takes about 50 bytes of code, and an STM32F4 caches 1 KB.
_INPUTS = ("r4", "r5")
_SUMS = ("r6", "r7", "r8", "r9", "r10", "r11", "r12", "lr")
# The tile takes every register, so the loops keep their state on the stack. Up to three counters follow these.
_WEIGHTS, _BIAS, _ROWS, _COLUMNS, _NEXT_SUMS, _COLUMNS_LEFT, _ROW = (f"[sp, #{4 * slot}]" for slot in range(7))
_COUNTERS = tuple(f"[sp, #{4 * slot}]" for slot in range(7, 10))
_FRAME_BYTES = 40


class Dual(Dsp):
    """Takes two taps at a time. A word of weights has those of two filters, one in the low byte of each halfword.

    SXTB16 extracts the low filter. If the filters are "mixed", the high one is never extracted: a halfword is
    256 * high + low, so SMLAD on the word as it is sums both, and the low filter's sum is subtracted at the end.
    `unroll` counts pairs of taps.
    """

    def __post_init__(self) -> None:
        super().__post_init__()
        geometry = self.geometry
        is_bytes = self.operands.source != "int16"
        # Each pixel's channels then start on a word, even in the rows of a chain.
        self.by_words = self.unsigned = is_bytes and geometry.depth % 4 == 0 and not geometry.channels_first
        self.staging_cost = 2 if self.by_words else 3
        pairs, unroll = tiles(self.runs[2], 2), self.tiling.unroll
        self._run = 2 * (round_up(pairs, unroll) if unroll % pairs else pairs)
        self.slack = self._run - self.runs[2]

    @classmethod
    def tilings(cls, geometry: Geometry, operands: Operands, *, compact: bool) -> Iterator[Tiling]:
        rows, runs, length = cls(geometry, Tiling(1, band=1), operands).runs
        pairs, unrolls = tiles(length, 2), []
        for most in (2,) if compact else (_MOST_UNROLLED, _MOST_UNROLLED // 2):
            if pairs <= most:
                unrolls.append(pairs * largest_divisor(runs if runs > 1 else rows, most // pairs))
            else:  # The second pads each run with zero weights.
                unrolls += [largest_divisor(pairs, most), tiles(pairs, tiles(pairs, most))]
        for pixels, channels in ((2, 4), (2, 2), (1, 8), (1, 4), (1, 2)):
            if pixels <= geometry.result[1] and (channels == 2 or channels < 2 * geometry.channels):
                yield from (Tiling(pixels, channels, unroll) for unroll in unrolls)

    @property
    def depth(self) -> int:
        return depth_in_words(self)

    @property
    def _is_mixed(self) -> bool:
        return self.operands.source != "int16" and self.operands.has_small_weights

    @cached_property
    def _nest(self) -> Unrolled:
        (rows, runs, _), (down, across) = self.runs, self.run_strides
        levels = (self._run // 2, 4), (runs, 2 * across), (rows, 2 * down)
        return Unrolled.of(levels, self.tiling.unroll, math.gcd)

    def pack(self, filters: Filters) -> Array:
        blocks = self.by_block(self.by_run(filters.weights, self._run))
        # The axes become: pair of taps, pair of filters, tap, filter.
        words = blocks.reshape(-1, 2, self.tiling.channels // 2, 2).swapaxes(1, 2).astype(np.int8)
        if self._is_mixed:
            words[..., 1] -= words[..., 0] < 0
        return words.reshape(blocks.shape)

    def instructions(self, rows: int, columns: int) -> float:
        pixels, channels = self.tiling.pixels, self.tiling.channels
        weights = tiles(channels, 4) + channels // 2 if self._is_mixed else 3 * channels // 2
        body = len(self._nest.body) * (pixels * channels + pixels + weights) + 5
        return (
            25 + 10 * rows + self.tile_count(rows, columns) * (self._nest.iterations * body + 2 * pixels * channels + 6)
        )

    def stalls(self, rows: int, columns: int, costs: Costs) -> float:
        """A load takes a cycle for each word, and one more unless it follows another."""
        body = len(self._nest.body) * (1 + self.tiling.channels // 2) + 1 + costs.branch_stall
        tile = self._nest.iterations * body + self.tiling.channels * (self.tiling.pixels + 1) + 8
        return 20 + self.tile_count(rows, columns) * tile

    def c_function(self) -> CFunction:
        tile = {"pixels": self.tiling.pixels, "channels": self.tiling.channels, "mixed": self._is_mixed}
        return CFunction.of("cortex_m/dual", self.walk(self._run) | tile | {"listing": self._listing()}, writes=(3,))

    def _listing(self) -> tuple[str, ...]:
        """r0 points at the inputs, and r1 at the weights. r2 and r3 hold weights."""
        code, pixels, channels = Listing(), self.tiling.pixels, self.tiling.channels
        code.emit(f"sub sp, #{_FRAME_BYTES}", "stm sp, {r1, r2, r4, r5}")
        for (count, _), counter in zip(self._nest.loops, _COUNTERS, strict=False):
            code.set("r2", count)
            code.emit(f"str r2, {counter}")
        code.emit("1:", f"str r0, {_ROW}", f"ldr r4, {_COLUMNS}", f"strd r3, r4, {_NEXT_SUMS}")
        code.emit("2:", f"ldr r1, {_WEIGHTS}")
        code.advance("r0", 2 * pixels * self.step - self._multiply(code))
        self._add_bias(code)
        code.emit(f"ldrd r3, r4, {_NEXT_SUMS}", f"stm r3!, {braced(_SUMS[: pixels * channels])}")
        code.emit(f"subs r4, #{pixels}", f"strd r3, r4, {_NEXT_SUMS}", "bgt 2b")
        if self.rows > 1:
            # r4 is minus the pixels by which the last tile overran the row.
            code.emit(f"add r3, r3, r4, lsl #{channels.bit_length() + 1}", f"ldr r0, {_ROW}")
            code.advance("r0", 2 * self.row_step)
            code.emit(f"ldr r2, {_ROWS}", "subs r2, #1", f"str r2, {_ROWS}", "bne 1b")
        code.emit(f"add sp, #{_FRAME_BYTES}")
        return tuple(code.lines)

    def _multiply(self, code: Listing) -> int:
        """Apply every tap, and return by how many bytes that moves the inputs' origin.

        The first pair has code of its own, which starts the sums. Each loop sets its counter again as it ends.
        """
        body, loops = self._nest
        self._apply_pair(code, 0, starts=True)
        if loops:
            code.emit("b 4f", "3:")
            code.forget("r0")
            self._apply_pair(code, 0)
            code.emit("4:")
        for offset in body[1:]:
            self._apply_pair(code, offset)
        moved = 0
        for (count, stride), counter in zip(loops, _COUNTERS, strict=False):
            code.advance("r0", stride - moved)
            code.emit(f"ldr r2, {counter}", "subs r2, #1", f"str r2, {counter}", "bne 3b")
            code.set("r2", count)
            code.emit(f"str r2, {counter}")
            moved = count * stride
        return moved

    def _apply_pair(self, code: Listing, offset: int, *, starts: bool = False) -> None:
        inputs, channels = _INPUTS[: self.tiling.pixels], self.tiling.channels

        def multiply(weights: str, channel: int) -> None:
            for x, total in zip(inputs, _SUMS[channel::channels], strict=False):
                code.emit(f"smuad {total}, {x}, {weights}" if starts else f"smlad {total}, {x}, {weights}, {total}")

        for pixel, register in enumerate(inputs):
            code.load([register], "r0", offset + 2 * pixel * self.step)
        for low in range(0, channels, 2):
            if self._is_mixed:
                word = "r3" if low % 4 else "r2"
                if word == "r2":
                    code.emit("ldm r1!, {r2, r3}" if channels > 2 else "ldr r2, [r1], #4")
                multiply(word, low + 1)
                code.emit(f"sxtb16 {word}, {word}")
                multiply(word, low)
            else:
                code.emit("ldr r2, [r1], #4", "sxtb16 r3, r2, ror #8", "sxtb16 r2, r2")
                multiply("r3", low + 1)
                multiply("r2", low)

    def _add_bias(self, code: Listing) -> None:
        channels = self.tiling.channels
        biases, sums = ("r2", "r3", "r4", "r5")[:channels], _SUMS[: self.tiling.pixels * channels]
        code.emit(f"ldr r1, {_BIAS}")
        for at in range(0, len(sums), 2):
            low, high, first = sums[at], sums[at + 1], at % len(biases)
            if at < channels and first == 0:
                code.emit(f"ldm r1!, {braced(biases)}")
            if self._is_mixed:
                code.emit(f"sub {high}, {low}", f"add {high}, {biases[first + 1]}, {high}, asr #8")
            else:
                code.emit(f"add {high}, {biases[first + 1]}")
            code.emit(f"add {low}, {biases[first]}")
