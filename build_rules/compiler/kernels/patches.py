"""The tiled product that convolutions, transposed convolutions and dense layers share.

The inputs under a few neighbouring pixels are gathered into a small patch, which deals with padding, stride, dilation
and layout once. Every filter is then applied to that patch in one flat loop. There is no padded copy of the image.
"""

from collections.abc import Callable, Sequence

import numpy as np
from tvm import te, tirx

from build_rules.compiler.graph import Array
from build_rules.compiler.kernels.geometry import Geometry
from build_rules.compiler.kernels.kernel import Expr, Schedule
from build_rules.compiler.kernels.loops import Loop, name_loops, unroll_by
from build_rules.compiler.kernels.sums import Sums
from build_rules.compiler.kernels.tiling import Tiling, largest_divisor, tiles


class Product:
    """Each output's sum of products, by batch, row, column, group, and channel within the group."""

    def __init__(self, filters: Array, geometry: Geometry, sums: Sums, tiling: Tiling) -> None:
        """`filters` holds one or more banks, each of `geometry.channels` filters."""
        self._geometry, self._sums, self._tiling = geometry, sums, tiling
        self._needs_patch_sum = bool(tiling.weight_offset) or sums.weights_have_zero_points
        self.packed = _pack(filters, geometry, tiling)
        self.weights = te.placeholder(self.packed.shape, str(self.packed.dtype), "weights")

    def define(self, read: Callable[..., tuple[Expr, Expr]], bank: Callable[[Expr, Expr], Expr]) -> None:
        """`read(n, oy, ox, g, ky, kx, ic)` says whether a tap lies in the image, and gives the element there.

        `bank(oy, g)` chooses the filters.
        """
        geometry, sums = self._geometry, self._sums
        pixels, channels = self._tiling.pixels, self._tiling.channels
        depth, filter_width = geometry.depth, geometry.window.size[1]
        patches = (geometry.batch, geometry.result[0], tiles(geometry.result[1], pixels), geometry.groups)

        def gather(n: Expr, oy: Expr, tile: Expr, g: Expr, tap: Expr, p: Expr) -> Expr:
            ky, kx = tap // depth // filter_width, tap // depth % filter_width
            inside, element = read(n, oy, tile * pixels + p, g, ky, kx, tap % depth)
            return tirx.if_then_else(inside, sums.operand(element), tirx.const(0, sums.operand_type))

        patch = te.compute((*patches, geometry.taps, pixels), gather, "patch")

        def multiply(n: Expr, oy: Expr, tile: Expr, g: Expr, block: Expr, c: Expr, p: Expr) -> Expr:
            k = te.reduce_axis((0, geometry.taps), "k")
            operand, weight = patch[n, oy, tile, g, k, p], self.weights[bank(oy, g), block, k, c]
            return te.sum(sums.product(operand, weight), k)

        def add_up(n: Expr, oy: Expr, tile: Expr, g: Expr, p: Expr) -> Expr:
            k = te.reduce_axis((0, geometry.taps), "k")
            return te.sum(patch[n, oy, tile, g, k, p].astype(sums.sum_type), k)

        self._acc = te.compute((*patches, tiles(geometry.channels, channels), channels, pixels), multiply, "acc")
        self._patch_sum = te.compute((*patches, pixels), add_up, "patch_sum")

    def output(self, n: Expr, oy: Expr, ox: Expr, g: Expr, c: Expr, *, channel: Expr) -> Expr:
        """The rescaled and clamped output. `c` counts within the group, and `channel` across all groups."""
        pixels, channels = self._tiling.pixels, self._tiling.channels
        total = self._acc[n, oy, ox // pixels, g, c // channels, c % channels, ox % pixels]
        if self._needs_patch_sum:
            stored_zero = self._sums.weight_zero_point(channel) + self._tiling.weight_offset
            total -= self._patch_sum[n, oy, ox // pixels, g, ox % pixels] * stored_zero
        return self._sums.finish(total, channel)

    def schedule(self, schedule: Schedule, loops: Sequence[Loop]) -> None:
        """`loops` are the output's, in the order of `output`'s arguments."""
        geometry, tiling = self._geometry, self._tiling
        n, oy, ox, g, oc = loops
        tile, pixel = schedule.split(ox, [None, tiling.pixels])
        block, channel = schedule.split(oc, [None, tiling.channels])
        schedule.reorder(n, oy, tile, g, block, channel, pixel)
        schedule.unroll(channel)
        schedule.unroll(pixel)

        acc, patch = schedule.get_sblock("acc"), schedule.get_sblock("patch")
        reductions = {acc: 2}
        schedule.compute_at(acc, block, preserve_unit_loops=True)
        if self._needs_patch_sum:
            patch_sum = schedule.get_sblock("patch_sum")
            schedule.compute_at(patch_sum, g, preserve_unit_loops=True)
            reductions[patch_sum] = 1
        schedule.compute_at(patch, g, preserve_unit_loops=True)

        *_, tap, pixel = schedule.get_loops(patch)
        ky, kx, ic = schedule.split(tap, [*geometry.window.size, geometry.depth])
        schedule.reorder(pixel, ky, kx, ic)
        ic = unroll_by(schedule, ic, largest_divisor(geometry.depth, 8))
        name_loops(schedule, pixel=pixel, ky=ky, kx=kx, ic=ic)

        for reduction, tile_axes in reductions.items():
            *tile_loops, k = schedule.get_loops(reduction)[-tile_axes - 1 :]
            if tiling.pixels > tiling.channels:
                tile_loops.reverse()  # The shorter side is the inner loop: all its operands stay in registers.
            schedule.reorder(k, *tile_loops)
            for loop in tile_loops:
                schedule.unroll(loop)
            k = unroll_by(schedule, k, tiling.unroll)
            schedule.decompose_reduction(reduction, k)
            name_loops(schedule, k=k)
        name_loops(schedule, tile=tile, block=block)


def _pack(filters: Array, geometry: Geometry, tiling: Tiling) -> Array:
    """Order the weights as the kernel reads them: [bank, tile of channels, tap, channel in the tile]."""
    banks = filters.reshape(-1, geometry.channels, geometry.taps)
    whole_tiles = np.pad(banks, ((0, 0), (0, -geometry.channels % tiling.channels), (0, 0)))
    packed = whole_tiles.reshape(len(banks), -1, tiling.channels, geometry.taps).transpose(0, 1, 3, 2)
    return (packed.astype(np.int16) + tiling.weight_offset).astype(np.uint8) if tiling.weight_offset else packed
