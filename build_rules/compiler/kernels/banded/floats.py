"""The float micro-kernel, in plain C. Its tiles are sized for an FPU like the ESP32's."""

from collections.abc import Iterator
from itertools import product

from build_rules.compiler.costs import Costs
from build_rules.compiler.graph import Array, Filters
from build_rules.compiler.kernels.banded.micro_kernel import MicroKernel, Operands, unrolls
from build_rules.compiler.kernels.geometry import Geometry
from build_rules.compiler.kernels.kernel import CFunction
from build_rules.compiler.kernels.tiling import Tiling

_LOAD_REACH = 1020  # The largest offset of a float load, in bytes.


def _instructions_for_a_tap(pixels: int, channels: int, operands: Operands) -> int:
    """An int8 weight takes three: it is loaded, its sign is extended, and it is converted."""
    return pixels * channels + pixels + channels * (3 if operands.weights == "int8" else 1)


class Floats(MicroKernel):
    """A tile fits in 16 float registers: the sums, then an input for each pixel, then a weight for each channel."""

    @classmethod
    def tilings(cls, geometry: Geometry, operands: Operands, *, compact: bool) -> Iterator[Tiling]:
        for pixels, channels in product(range(1, 6), range(1, min(7, geometry.channels) + 1)):
            if pixels * channels + pixels + channels <= 16:
                # Keep the loop within 85 instructions, or 256 bytes.
                most = (85 - pixels - 2) // _instructions_for_a_tap(pixels, channels, operands)
                yield from (Tiling(pixels, channels, unroll) for unroll in unrolls(geometry, most, compact=compact))

    def pack(self, filters: Filters) -> Array:
        return self.by_block(self.by_run(filters.weights))

    def instructions(self, rows: int, columns: int) -> float:
        pixels, channels = self.tiling.pixels, self.tiling.channels
        tap = _instructions_for_a_tap(pixels, channels, self.operands) + (self._pointers + 1) / self.tiling.unroll
        tile = self.geometry.taps * tap + 6 * len(self.run_starts) + 2 * pixels * channels + 12
        return 30 + rows * self.lane_width(columns) / pixels * tile

    def stalls(self, rows: int, columns: int, costs: Costs) -> float:
        """A small tile comes back to a sum before its last multiply-add is done."""
        tap = _instructions_for_a_tap(self.tiling.pixels, self.tiling.channels, self.operands)
        tile = max(costs.float_latency - tap, 0) * self.geometry.taps + costs.branch_stall * len(self.run_starts)
        return self.tile_count(rows, columns) * tile

    @property
    def _pointers(self) -> int:
        """How many input pointers the tile needs: one if a load's offset reaches all its pixels, else one each."""
        farthest = 4 * ((self.tiling.pixels - 1) * self.step + self.tiling.unroll)
        return 1 if farthest <= _LOAD_REACH else self.tiling.pixels

    def c_function(self) -> CFunction:
        tile = {"pixels": self.tiling.pixels, "channels": self.tiling.channels, "weights": self.operands.weights}
        return CFunction.of("micro/floats", self.walk() | tile, writes=(3,))
