"""The micro-kernels that take a multiply for each product. Their sums are in the high registers."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from build_rules.compiler.costs import Costs
from build_rules.compiler.graph import Array, Filters
from build_rules.compiler.kernels.banded.micro_kernel import Operands
from build_rules.compiler.kernels.geometry import Geometry
from build_rules.compiler.kernels.kernel import CFunction
from build_rules.compiler.kernels.tiling import Tiling
from build_rules.compiler.kernels.weights import centred_weights
from build_rules.compiler.micro_kernels.cortex_m.listing import braced
from build_rules.compiler.micro_kernels.cortex_m0.listing import TEMPORARY, Listing
from build_rules.compiler.micro_kernels.cortex_m0.thumb import INPUTS, WEIGHTS, OnePixel, Thumb

MOST_UNROLLED_PRODUCTS = 80  # Each may take ten instructions, and a branch reaches back over 1,024.
_SUMS = ("r8", "r9", "r10", "r11", "r12", "lr")
_LOW = ("r1", "r2", "r3", "r4", "r5", "r6")
_TAPS = ("r2", "r3", "r4")  # The weights that Sliding holds at a time.


def _bring_down(code: Listing, count: int) -> Sequence[str]:
    code.emit(*(f"mov {low}, {high}" for low, high in zip(_LOW[:count], _SUMS, strict=False)))
    return _LOW[:count]


class Products(OnePixel):
    """For dense layers, int16 inputs, and weights with zero points.

    The weights are stored unsigned. A last tap undoes that: its weights are their zeros, and its input is minus the sum
    of the others.
    """

    staging_cost = 6

    @classmethod
    def tilings(cls, geometry: Geometry, operands: Operands, *, compact: bool) -> Iterator[Tiling]:
        for channels in (6, 5, 4):
            for unroll in (1,) if compact else (10, 5):
                yield Tiling(1, min(channels, geometry.channels), unroll)

    def pack(self, filters: Filters) -> Array:
        taps = self.by_run(filters.weights).astype(np.int16)
        zeros = np.broadcast_to(filters.zero_points, len(taps))[:, None].astype(np.int16)
        return self.by_block(np.hstack([taps, zeros]) + 128).astype(np.uint8)

    def instructions(self, rows: int, columns: int) -> float:
        channels = self.tiling.channels
        pixel = (self.items + 1) * (3 * channels + 1 + self.input_bytes) + 6 * self.iterations + 2 * channels + 12
        return 30 + 8 * rows + rows * columns * pixel

    def stalls(self, rows: int, columns: int, costs: Costs) -> float:
        return 20 + rows * columns * ((self.items + 3) * (self.tiling.channels + 1) + 3 * self.iterations + 8)

    def c_function(self) -> CFunction:
        values = {"staged": self.staged_type, "channels": self.tiling.channels, "listing": self.listing()}
        return CFunction.of("cortex_m0/products", self.walk() | values, writes=(3,))

    def multiply(self, code: Listing) -> Sequence[str]:
        """r2 is an input, and r3 minus the sum of the inputs."""
        channels = self.tiling.channels
        biases = (*_LOW[1:], TEMPORARY)[:channels]
        code.get(biases[0], "bias")
        code.emit(f"ldm {biases[0]}, {braced(biases)}")
        code.emit(*(f"mov {total}, {bias}" for total, bias in zip(_SUMS, biases, strict=False)), "movs r3, #0")
        self.apply_all(code, channels)
        self._add_products(code, "r3", self.items)
        return _bring_down(code, channels)

    def apply(self, code: Listing, items: int, inputs: int, weights: int) -> None:
        for tap in range(items):
            code.load("r2", INPUTS, inputs + tap * self.input_bytes, self.input_bytes)
            code.emit("subs r3, r2")
            self._add_products(code, "r2", weights + tap)

    def _add_products(self, code: Listing, factor: str, tap: int) -> None:
        for channel, total in enumerate(_SUMS[: self.tiling.channels]):
            code.load("r4", WEIGHTS, tap * self.tiling.channels + channel)
            code.emit(f"muls r4, {factor}, r4", f"add {total}, r4")


class Sliding(Thumb):
    """Depthwise. Up to three taps of a row stay in registers, and each input is loaded once for all of them."""

    staging_cost = 7

    @classmethod
    def tilings(cls, geometry: Geometry, operands: Operands, *, compact: bool) -> Iterator[Tiling]:
        sizes = range(1, 3 if compact else len(_SUMS) + 1)
        return (Tiling(pixels) for pixels in sizes if pixels * geometry.taps <= MOST_UNROLLED_PRODUCTS)

    def pack(self, filters: Filters) -> Array:
        return self.by_run(centred_weights(filters))

    def _groups(self) -> Iterator[tuple[range, dict[int, list[tuple[str, str]]]]]:
        """The taps that are held together. For each input's offset: the sums that it goes to, and by which weights."""
        width, offsets = self.across.size, self.tap_offsets
        for row in range(0, len(offsets), width):
            for first in range(row, row + width, len(_TAPS)):
                taps, uses = range(first, min(first + len(_TAPS), row + width)), defaultdict(list)
                for tap, weight in zip(taps, _TAPS, strict=False):
                    for pixel, total in enumerate(_SUMS[: self.tiling.pixels]):
                        uses[offsets[tap] + pixel * self.step].append((total, weight))
                yield taps, uses

    def instructions(self, rows: int, columns: int) -> float:
        pixels, taps = self.tiling.pixels, self.geometry.taps
        tile = taps * (3 * pixels + 2) + self.down.size + 2 * pixels + 11
        return 30 + 12 * rows + self.tile_count(rows, columns) * tile

    def stalls(self, rows: int, columns: int, costs: Costs) -> float:
        tile = sum(len(taps) + len(uses) for taps, uses in self._groups()) + self.tiling.pixels + 9
        return 20 + 9 * rows + self.tile_count(rows, columns) * tile

    def c_function(self) -> CFunction:
        values = {"staged": self.staged_type, "offsets": tuple(self.tap_offsets), "listing": self.listing()}
        return CFunction.of("cortex_m0/sliding", self.walk() | values, writes=(3,))

    def prepare(self, code: Listing) -> None:
        code.emit("ldr r2, [r2]")
        code.put("bias", "r2")

    def multiply(self, code: Listing) -> Sequence[str]:
        """r5 is an input. Its last product overwrites it, and the others are made in r6."""
        code.get(TEMPORARY, "bias")
        code.emit(*(f"mov {total}, {TEMPORARY}" for total in _SUMS[: self.tiling.pixels]))
        for taps, uses in self._groups():
            for tap, weight in zip(taps, _TAPS, strict=False):
                code.load(weight, WEIGHTS, 2 * tap, 2)
            for offset, (*others, last) in sorted(uses.items()):
                code.load("r5", INPUTS, offset * self.input_bytes, self.input_bytes)
                for total, weight in others:
                    code.emit("movs r6, r5", f"muls r6, {weight}, r6", f"add {total}, r6")
                code.emit(f"muls r5, {last[1]}, r5", f"add {last[0]}, r5")
        return _bring_down(code, self.tiling.pixels)
