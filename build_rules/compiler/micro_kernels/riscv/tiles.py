"""Micro-kernels that keep a tile of sums in registers."""

from collections.abc import Iterator

import numpy as np

from build_rules.compiler.costs import Costs
from build_rules.compiler.graph import Array, Filters
from build_rules.compiler.kernels.banded.micro_kernel import MicroKernel, Operands, unrolls
from build_rules.compiler.kernels.geometry import Geometry
from build_rules.compiler.kernels.kernel import CFunction
from build_rules.compiler.kernels.tiling import Tiling, round_up
from build_rules.compiler.kernels.weights import centred_weights

_MOST_RESIDENT_WEIGHTS = 12


class Paired(MicroKernel):
    """Convolutions. Two pixels, half a row apart, share a word, so that one multiply serves both.

    A sum of two int8 products lies between -32,512 and 32,768. With 32,767 added, it fits in half a word.
    """

    lanes = 2
    staging_cost = 6
    slack = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        self.bias_offset = self._pairs * 0x7FFF

    @classmethod
    def tilings(cls, geometry: Geometry, operands: Operands, *, compact: bool) -> Iterator[Tiling]:
        # A tile must fit in 28 registers: two sums for each word and channel, and two operands for each along its
        # shorter side.
        for size in ((2, 2),) if compact else ((2, 4), (2, 3), (3, 2), (4, 2), (1, 8), (1, 4), (4, 1)):
            yield from (Tiling(*size, unroll) for unroll in unrolls(geometry, 4, compact=compact, taps_at_once=2))

    @property
    def staged_type(self) -> str:
        return "int32"

    @property
    def _pairs(self) -> int:
        rows, runs, length = self.runs
        return rows * runs * round_up(length, 2) // 2

    def pack(self, filters: Filters) -> Array:
        return self.by_block(self.by_run(filters.weights, 2))

    def instructions(self, rows: int, columns: int) -> float:
        words, channels = self.tiling.pixels, self.tiling.channels
        pair = 7 * words * channels + 2 * (words + channels) + 3 / self.tiling.unroll
        tile = self._pairs * pair + 4 * len(self.run_starts) + 6 * words * channels + 3 * channels + 12
        return 50 + rows * self.lane_width(columns) / words * tile

    def stalls(self, rows: int, columns: int, costs: Costs) -> float:
        return costs.branch_stall * self.tile_count(rows, columns) * self._pairs / self.tiling.unroll

    def c_function(self) -> CFunction:
        tile = {"pixels": self.tiling.pixels, "channels": self.tiling.channels, "unroll": self.tiling.unroll}
        return CFunction.of("riscv/paired", self.walk(2) | tile, writes=(3,))


class Tile(MicroKernel):
    """One product for each multiply. For a single pixel, and where int16 inputs or zero points rule out Paired.

    A sum that needs 64 bits is kept in memory. The registers hold a part of it, which fits in 32.
    """

    staging_cost = 2.5

    @classmethod
    def tilings(cls, geometry: Geometry, operands: Operands, *, compact: bool) -> Iterator[Tiling]:
        sizes = [(4, 3), (3, 4), (1, 8)]
        if not operands.has_zero_points:  # Those would take a register for each filter.
            sizes = (
                [(1, 16), (1, 12), (1, 8)] if geometry.result == (1, 1) else [(4, 4), (5, 3), (3, 5), (2, 8), *sizes]
            )
        for pixels, channels in sizes:
            size = min(pixels, geometry.result[1]), min(channels, geometry.channels, 4 if compact else channels)
            yield from (Tiling(*size, unroll) for unroll in unrolls(geometry, 8 if pixels == 1 else 4, compact=compact))

    def pack(self, filters: Filters) -> Array:
        taps = self.by_run(filters.weights)
        zeros = np.broadcast_to(filters.zero_points, len(taps))[:, None].astype(np.int8)
        return self.by_block(np.hstack([zeros, taps]) if self.operands.has_zero_points else taps)

    def instructions(self, rows: int, columns: int) -> float:
        pixels, channels = self.tiling.pixels, self.tiling.channels
        tap = 2 * pixels * channels + pixels + channels * (1 + self.operands.has_zero_points) + 3 / self.tiling.unroll
        tile = self.geometry.taps * tap + 4 * len(self.run_starts) + 2 * pixels * channels + 12
        return 40 + rows * self.lane_width(columns) / pixels * tile

    def stalls(self, rows: int, columns: int, costs: Costs) -> float:
        return costs.branch_stall * self.tile_count(rows, columns) * self.geometry.taps / self.tiling.unroll

    def c_function(self) -> CFunction:
        tile = {"pixels": self.tiling.pixels, "channels": self.tiling.channels, "unroll": self.tiling.unroll}
        step = self.step if self.columns > 1 or self.tiling.pixels > 1 else 0
        part = self.operands.most_taps_in_32_bits // self.tiling.unroll * self.tiling.unroll
        types = {"staged": self.staged_type, "sums": self.operands.sums, "centres": self.operands.has_zero_points}
        return CFunction.of("riscv/tile", self.walk() | tile | types | {"step": step, "part": part}, writes=(3,))


class Sliding(MicroKernel):
    """Depthwise. A small filter stays in registers, and each input is loaded once for a run of pixels."""

    staging_cost = 3

    @classmethod
    def tilings(cls, geometry: Geometry, operands: Operands, *, compact: bool) -> Iterator[Tiling]:
        sizes = range(1, 3 if compact else 9)
        return (Tiling(pixels) for pixels in sizes if pixels == 1 or pixels * geometry.taps <= 160)

    def pack(self, filters: Filters) -> Array:
        return self.by_run(centred_weights(filters))

    def _loads(self) -> list[tuple[int, tuple[tuple[int, int], ...]]]:
        """The offset of each input of a tile, with every (pixel, tap) that uses it."""
        uses: dict[int, list[tuple[int, int]]] = {}
        for tap, offset in enumerate(self.tap_offsets):
            for pixel in range(self.tiling.pixels):
                uses.setdefault(offset + pixel * self.step, []).append((pixel, tap))
        return [(offset, tuple(users)) for offset, users in sorted(uses.items())]

    def instructions(self, rows: int, columns: int) -> float:
        pixels, taps = self.tiling.pixels, self.geometry.taps
        tile = len(self._loads()) + pixels * (2 * taps + 1) + 4 + (taps if taps > _MOST_RESIDENT_WEIGHTS else 0)
        return 40 + rows * (5 + self.lane_width(columns) / pixels * tile)

    def c_function(self) -> CFunction:
        resident = self.geometry.taps if self.geometry.taps <= _MOST_RESIDENT_WEIGHTS else 0
        tile = {"pixels": self.tiling.pixels, "resident": resident, "loads": tuple(self._loads())}
        return CFunction.of("riscv/sliding", self.walk() | tile | {"staged": self.staged_type}, writes=(3,))
