"""How a convolution or dense layer divides into iterations, and an estimate of their cycles on a Cortex-A53.

An iteration applies a chunk of the filters to a patch of the image. A patch is some whole rows of outputs, or a part of
one row. A chunk is some blocks, and a block is the filters of one tile.

Tiles and blocks are always whole. If their size does not divide the layer, two of them overlap within one iteration,
and write some outputs twice. Only a layer with fewer than 8 filters has a partial block.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property

from build_rules.compiler.kernels.geometry import Geometry
from build_rules.compiler.kernels.tiling import Tiling, round_up, tiles

LANES = 8  # The sums in one `Sums` of support.c.j2.
TAPS_AT_ONCE = 4  # Those of `add_four_taps`.
_CHUNK = 64  # The least filters in a chunk. Their outputs fill a cache line, for which cores would otherwise contend.
_CACHED_BYTES = 20 << 10  # The part of a 32 KB level 1 cache that a patch's inputs can keep.
_MOST_STAGED_BYTES = 64 << 10  # They lie on a thread's stack.
_ENOUGH_ITERATIONS = 24  # To keep six cores of two speeds busy.
_COUNTS = (*range(1, 9), *(round(8 * 1.5**power) for power in range(1, 24)))


@dataclass(frozen=True)
class Patches:
    geometry: Geometry
    tiling: Tiling
    flips: bool  # Whether the input is uint8, which becomes int8 as it is staged.
    rows: int
    columns: int
    chunk: int  # In blocks.

    @property
    def groups(self) -> int:
        """A depthwise layer counts as one group, since its blocks span channels."""
        return 1 if self.geometry.is_depthwise else self.geometry.groups

    @property
    def filters(self) -> int:
        """Those of a group."""
        return self.geometry.groups * self.geometry.channels // self.groups

    @property
    def blocks(self) -> int:
        return tiles(self.filters, self.tiling.channels)

    @property
    def overlap(self) -> int:
        """How many filters the first two blocks have in common."""
        return self.blocks * self.tiling.channels - self.filters if self.blocks > 1 else 0

    @property
    def counts(self) -> tuple[int, int, int]:
        """The patches down and across, and the chunks."""
        height, width = self.geometry.result
        return tiles(height, self.rows), tiles(width, self.columns), tiles(self.blocks, self.chunk)

    @cached_property
    def is_staged(self) -> bool:
        """Whether a patch's inputs are copied first: to pad them, to convert them, or to be safe to read beyond."""
        geometry, window = self.geometry, self.geometry.window
        reaches_out = any(window.reach(axis, geometry.result[axis]) > geometry.source[axis] for axis in (0, 1))
        if self.flips or reaches_out or any(window.padding):
            return True
        if geometry.is_depthwise:
            return geometry.channels > 1 or self.filters < LANES
        return geometry.groups > 1 or self.runs[1] % TAPS_AT_ONCE != 0

    @property
    def runs(self) -> tuple[int, int]:
        """A run is taps with adjacent inputs. Return how many a row of a filter has, and their length."""
        window, depth = self.geometry.window, self.geometry.depth
        return (1, window.size[1] * depth) if window.dilation[1] == 1 else (window.size[1], depth)

    @property
    def depth(self) -> int:
        """The bytes of a pixel, as the micro-kernel reads it. A depthwise layer stages a byte for each filter."""
        if not self.geometry.is_depthwise:
            return self.geometry.depth
        return min(self.chunk * LANES, self.filters) if self.is_staged else self.filters

    @property
    def skip(self) -> int:
        """The distance between the rows that are staged. No tap falls on the others."""
        window = self.geometry.window
        steps = window.stride[0] * (self.rows > 1), window.dilation[0] * (window.size[0] > 1)
        return math.gcd(*steps) or 1

    @property
    def cells(self) -> tuple[int, int]:
        """The rows and columns of a patch's inputs, with their padding."""
        window = self.geometry.window
        return tiles(window.reach(0, self.rows), self.skip), window.reach(1, self.columns)

    @property
    def input_bytes(self) -> int:
        return math.prod(self.cells) * self.depth

    def row_bytes(self, rows: int) -> int:
        """The distance that the micro-kernel moves for so many rows of the input."""
        return (rows // self.skip * self.cells[1] if self.is_staged else rows * self.geometry.source[1]) * self.depth

    @cached_property
    def cycles(self) -> float:
        geometry, (height, width) = self.geometry, self.geometry.result
        down, across, chunks = self.counts
        iterations = geometry.batch * self.groups * down * across * chunks
        blocks = iterations // chunks * self.blocks
        shapes = (
            (rows, columns, many * more)
            for rows, many in _parts(height, self.rows)
            for columns, more in _parts(width, self.columns)
        )
        tile_count = sum(count * self._tiles_in(rows, columns) for rows, columns, count in shapes)
        cycles = blocks * (tile_count / (down * across) * self._tile_cycles + 20) + 80 * iterations
        # The level 2 cache gives about 8 bytes in a cycle.
        cycles += blocks * geometry.taps * self.tiling.channels / 8
        cycles += (blocks if self.input_bytes > _CACHED_BYTES else iterations) * self.input_bytes / 8
        cycles += iterations * self.is_staged * (40 * self.cells[0] + self.input_bytes / 8)
        if self.is_staged and self.input_bytes > _MOST_STAGED_BYTES:
            cycles *= self.input_bytes / _MOST_STAGED_BYTES
        # The other cores wait for the one that ends last.
        return cycles * (1 + 2 / min(iterations, _ENOUGH_ITERATIONS))

    def _tiles_in(self, rows: int, columns: int) -> float:
        """A convolution's tile may go on in the next row. The result is infinite if no whole tile fits."""
        lines, length = (rows, columns) if self.geometry.is_depthwise else (1, rows * columns)
        return lines * tiles(length, self.tiling.pixels) if length >= self.tiling.pixels else math.inf

    @property
    def _tile_cycles(self) -> float:
        """The core issues one operation on 128 bits, or loads 64, in a cycle."""
        window, pixels, vectors = self.geometry.window, self.tiling.pixels, self.tiling.channels // LANES
        finishing = 12 * pixels * vectors + 20
        if self.geometry.is_depthwise:
            loads = window.size[0] * min(window.reach(1, pixels), pixels * window.size[1])
            return loads + 2.1 * pixels * self.geometry.taps + finishing
        count, length = self.runs
        step = 6 * pixels * vectors + 2 * pixels + 4 * vectors + 6 / self.tiling.unroll
        return window.size[0] * count * (tiles(length, TAPS_AT_ONCE) * step + pixels) + finishing


def _parts(extent: int, size: int) -> list[tuple[int, int]]:
    """Each size of part, and how many have it."""
    whole, rest = divmod(extent, size)
    return [(size, whole), *[(rest, 1)] * bool(rest)]


@cache
def best_patches(geometry: Geometry, tiling: Tiling, *, flips: bool) -> Patches:
    return min(_divisions(geometry, tiling, flips), key=lambda patches: patches.cycles)


def _divisions(geometry: Geometry, tiling: Tiling, flips: bool) -> Iterator[Patches]:
    height, width = geometry.result
    shapes = [(tiles(height, count), width) for count in _COUNTS]
    shapes += [(1, min(round_up(tiles(width, count), tiling.pixels), width)) for count in _COUNTS]
    blocks = Patches(geometry, tiling, flips, height, width, 1).blocks
    chunks = [blocks]
    if not geometry.is_depthwise or geometry.channels == 1:  # Repeated channels are staged all at once.
        chunks += [min(size * _CHUNK // tiling.channels, blocks) for size in (4, 2, 1)]
    for rows, columns in dict.fromkeys(shapes):
        yield from (Patches(geometry, tiling, flips, rows, columns, chunk) for chunk in dict.fromkeys(chunks))
