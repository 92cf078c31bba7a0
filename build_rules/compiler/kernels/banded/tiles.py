"""Micro-kernels that keep a tile of sums in registers."""

import numpy as np

from build_rules.compiler.graph import Array, Filters
from build_rules.compiler.kernels.banded.engine import Engine, centred_weights, round_up
from build_rules.compiler.kernels.banded.xtensa import Listing
from build_rules.compiler.kernels.kernel import Micro

_MOST_RESIDENT_WEIGHTS = 12
_LOAD_REACH = 1020  # Of LSI.


class Paired(Engine):
    """Two pixels share a word, so that one multiplication serves both. The second is half a row to the right.

    Two products of int8 lie between -32,512 and 32,768, so with 32,767 more they fit in each half of the word.
    """

    staged_type = "int32"
    lanes = 2
    staging_cost = 6

    @property
    def _pairs(self) -> int:
        rows, runs, length = self.runs
        return rows * runs * round_up(length, 2) // 2

    @property
    def bias_offset(self) -> int:
        return self._pairs * 0x7FFF

    @property
    def slack(self) -> int:
        return 1

    def pack(self, filters: Filters) -> Array:
        return self.by_block(self.by_run(filters.weights, 2))

    def instructions(self, rows: int, columns: int) -> float:
        words, channels = self.tiling.pixels, self.tiling.channels
        pair = 7 * words * channels + 2 * (words + channels) + 3 / self.tiling.unroll
        tile = self._pairs * pair + 4 * len(self.run_starts) + 6 * words * channels + 3 * channels + 12
        return 50 + rows * self.lane_width(columns) / words * tile

    def micro(self) -> Micro:
        tile = {"pixels": self.tiling.pixels, "channels": self.tiling.channels, "unroll": self.tiling.unroll}
        return Micro.of("paired", self.walk(2) | tile, writes=(3,))


class Tile(Engine):
    """One product at a time: for a single pixel, or for weights whose zero points make them too wide to pair."""

    staged_type = "int8"
    staging_cost = 2.5

    def pack(self, filters: Filters) -> Array:
        taps = self.by_run(filters.weights)
        zeros = np.broadcast_to(filters.zero_points, len(taps))[:, None].astype(np.int8)
        return self.by_block(np.hstack([zeros, taps]) if self.centres else taps)

    def instructions(self, rows: int, columns: int) -> float:
        pixels, channels = self.tiling.pixels, self.tiling.channels
        tap = 2 * pixels * channels + pixels + channels * (1 + self.centres) + 3 / self.tiling.unroll
        tile = self.geometry.taps * tap + 4 * len(self.run_starts) + 2 * pixels * channels + 12
        return 40 + rows * self.lane_width(columns) / pixels * tile

    def micro(self) -> Micro:
        tile = {"pixels": self.tiling.pixels, "channels": self.tiling.channels, "unroll": self.tiling.unroll}
        step = self.step if self.columns > 1 or self.tiling.pixels > 1 else 0
        return Micro.of("tile", self.walk() | tile | {"centres": self.centres, "step": step}, writes=(3,))


class Sliding(Engine):
    """Depthwise. A small filter stays in registers, and each input is loaded once for a run of pixels."""

    staged_type = "int8"
    staging_cost = 3

    def pack(self, filters: Filters) -> Array:
        return self.by_run(centred_weights(filters))

    def _loads(self) -> list[tuple[int, tuple[tuple[int, int], ...]]]:
        """Each input of a tile, with every pixel and tap that use it."""
        uses: dict[int, list[tuple[int, int]]] = {}
        for tap, offset in enumerate(start + i for start in self.run_starts for i in range(self.runs[2])):
            for pixel in range(self.tiling.pixels):
                uses.setdefault(offset + pixel * self.step, []).append((pixel, tap))
        return [(offset, tuple(users)) for offset, users in sorted(uses.items())]

    def instructions(self, rows: int, columns: int) -> float:
        pixels, taps = self.tiling.pixels, self.geometry.taps
        tile = len(self._loads()) + pixels * (2 * taps + 1) + 4 + (taps if taps > _MOST_RESIDENT_WEIGHTS else 0)
        return 40 + rows * (5 + self.lane_width(columns) / pixels * tile)

    def micro(self) -> Micro:
        resident = self.geometry.taps if self.geometry.taps <= _MOST_RESIDENT_WEIGHTS else 0
        tile = {"pixels": self.tiling.pixels, "resident": resident, "loads": tuple(self._loads())}
        return Micro.of("sliding", self.walk() | tile, writes=(3,))


class Floats(Engine):
    """The LX6's 16 float registers hold the sums, then an input for each pixel, then a weight for each channel."""

    staged_type = "float32"

    def pack(self, filters: Filters) -> Array:
        return self.by_block(self.by_run(filters.weights))

    def instructions(self, rows: int, columns: int) -> float:
        pixels, channels = self.tiling.pixels, self.tiling.channels
        tap = pixels * channels + pixels + channels + (self._pointers + 1) / self.tiling.unroll
        tile = self.geometry.taps * tap + 6 * len(self.run_starts) + 2 * pixels * channels + 12
        return 30 + rows * self.lane_width(columns) / pixels * tile

    @property
    def _pointers(self) -> int:
        """One, if a load can reach every pixel of the tile from it."""
        farthest = 4 * ((self.tiling.pixels - 1) * self.step + self.tiling.unroll)
        return 1 if farthest <= _LOAD_REACH else self.tiling.pixels

    def micro(self) -> Micro:
        tile = {"pixels": self.tiling.pixels, "channels": self.tiling.channels, "pointers": self._pointers}
        return Micro.of("floats", self.walk() | tile | {"listing": self._listing()}, writes=(3,))

    def _listing(self) -> tuple[str, ...]:
        """For one tile."""
        pixels, channels, pointers = self.tiling.pixels, self.tiling.channels, self._pointers
        (rows, runs, length), (down, across) = self.runs, self.run_strides
        sums, unroll = pixels * channels, min(self.tiling.unroll, length)
        code = Listing()

        def advance_inputs(elements: int) -> None:
            for pointer in range(pointers):
                code.advance(f"x{pointer}", 4 * elements)

        def products(taps: int) -> None:
            for tap in range(taps):
                loads = [
                    (sums + p, f"x{p}", 4 * tap) if pointers > 1 else (sums + p, "x0", 4 * (tap + p * self.step))
                    for p in range(pixels)
                ]
                weights = [(sums + pixels + c, "w", 4 * (tap * channels + c)) for c in range(channels)]
                for load in (loads[0], weights[0], *loads[1:], *weights[1:]):
                    code.macro("LSI", *load)
                for c in range(channels):
                    for p in range(pixels):
                        code.macro("MADD_S", p * channels + c, sums + p, sums + pixels + c)
            advance_inputs(taps)
            code.advance("w", 4 * taps * channels)

        for register in range(sums):
            code.macro("LSI", register, "bias", 4 * (register % channels))
        with code.loop("row", rows):
            with code.loop("run", runs):
                with code.loop("count", length // unroll):
                    products(unroll)
                products(length % unroll)
                advance_inputs(across - length if runs > 1 else 0)
            advance_inputs(down - (runs * across if runs > 1 else length) if rows > 1 else 0)
        for register in range(sums):
            code.macro("SSI", register, "sums", 4 * register)
        return tuple(code.lines)
