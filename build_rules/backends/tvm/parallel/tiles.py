"""The key of each convolution's schedule, the parameters to choose from, and the default among them."""

import math
from dataclasses import dataclass, replace
from itertools import product

from build_rules.backends.tvm.parallel.machine import Machine
from build_rules.compiler.kernels.geometry import Sizes
from build_rules.compiler.kernels.tiling import tiles

_MOST_PIXELS = 8  # Each needs a register for its address.
_MOST_VECTORS = 4
_SIZES_OFFERED = 4  # Each comes with and without unrolling, and in both orders.


@dataclass(frozen=True)
class Convolution(Sizes):
    """All that a convolution's schedule depends on. A dense layer is a 1 by 1 convolution of one row of pixels."""

    planar_source: bool = False  # Stored with its channels first.
    planar_result: bool = False

    @property
    def pixels(self) -> int:
        return self.result[0] * self.result[1]

    @property
    def channel_runs(self) -> tuple[int, int]:
        """How many runs of output channels there are, and how long each is. A vector lies within one run."""
        return (1, self.groups * self.channels) if self.is_depthwise else (self.groups, self.channels)

    @property
    def key(self) -> str:
        """Such as `conv nchw 1x224x224x3 nhwc 1x112x112x64 k7x7 s2x2 d1x1 p3x3 g1`."""

        def by(*sizes: int) -> str:
            return "x".join(map(str, sizes))

        def image(planar: bool, size: tuple[int, int], channels: int) -> str:
            return f"{'nchw' if planar else 'nhwc'} {by(self.batch, *size, self.groups * channels)}"

        window = self.window
        return (
            f"conv {image(self.planar_source, self.source, self.depth)}"
            f" {image(self.planar_result, self.result, self.channels)} k{by(*window.size)} s{by(*window.stride)}"
            f" d{by(*window.dilation)} p{by(*window.padding)} g{self.groups}"
        )


@dataclass(frozen=True)
class Tile:
    """A thread keeps `pixels` by `channels` sums in registers. Every choice adds the products in the same order."""

    pixels: int
    channels: int  # A whole number of vectors.
    unroll: int = 1  # Input channels in one iteration of the innermost loop.
    channels_outer: bool = False  # Apply one tile of weights to the whole image before loading the next.


def candidates(shape: Convolution, machine: Machine) -> list[Tile]:
    """The most promising schedules that fit the registers, the default first."""
    width = shape.channel_runs[1]

    def cost(tile: Tile) -> float:
        vectors = tile.channels // machine.lanes
        sums = tile.pixels * vectors
        loads = vectors + (sums if shape.is_depthwise else tile.pixels)
        # With fewer than eight independent sums, a CPU waits for one multiply-add to finish before the next.
        each_tap = max(sums, loads, 0 if machine.is_gpu else 8) + loads / 4
        stores = sums * (machine.lanes if width % tile.channels else 1)
        count = tiles(shape.pixels, tile.pixels) * tiles(width, tile.channels)
        return max(count * shape.batch * shape.channel_runs[0], machine.least_tiles) * (shape.taps * each_tap + stores)

    fitting = (
        Tile(pixels, vectors * machine.lanes)
        for pixels in range(1, min(_MOST_PIXELS, shape.pixels) + 1)
        for vectors in range(1, min(_MOST_VECTORS, tiles(width, machine.lanes)) + 1)
        if (pixels + 1) * vectors + (pixels if machine.loads_ahead else 1) <= machine.registers
    )
    sizes = sorted(fitting, key=cost)[:_SIZES_OFFERED]
    # Whichever of the weights and the image is smaller should be the one that is read again and again.
    weights_are_larger = shape.taps * shape.channels > shape.source[0] * shape.source[1] * shape.depth
    unrolls = dict.fromkeys((1, math.gcd(shape.depth, 4)))
    return [
        replace(size, unroll=unroll, channels_outer=outer)
        for outer, unroll, size in product((weights_are_larger, not weights_are_larger), unrolls, sizes)
    ]
