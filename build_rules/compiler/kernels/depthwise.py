"""Depthwise convolution, in integers or floats.

One input channel at a time is copied to a padded plane, so that the filter's loop has no test for the image's edges.
"""

from tvm import s_tir, te, tirx

from build_rules.compiler.graph import Array
from build_rules.compiler.kernels.geometry import Geometry
from build_rules.compiler.kernels.kernel import Expr, Kernel, Schedule, Tensor
from build_rules.compiler.kernels.loops import compute, name_loops, unroll_by
from build_rules.compiler.kernels.sums import Sums
from build_rules.compiler.kernels.tiling import Tiling, tiles


def depthwise_kernel(geometry: Geometry, filters: Array, dtype: str, sums: Sums, tiling: Tiling) -> Kernel:
    x = te.placeholder(geometry.source_shape, dtype, "x")
    weights = te.placeholder((geometry.groups, geometry.channels, *geometry.window.size), str(filters.dtype), "weights")
    y = _define(x, weights, geometry, sums, tiling)
    schedule = s_tir.Schedule(te.create_prim_func([x, weights, *sums.placeholders, y]))
    _schedule(schedule, geometry, tiling)
    return Kernel("depthwise", schedule.mod["main"], (filters, *sums.tables), c_functions=sums.c_functions)


def _define(x: Tensor, weights: Tensor, geometry: Geometry, sums: Sums, tiling: Tiling) -> Tensor:
    window, pixels = geometry.window, tiling.pixels
    height, tiles_across = geometry.result[0], tiles(geometry.result[1], pixels)

    def pad(n: Expr, g: Expr, py: Expr, px: Expr) -> Expr:
        row, column = py - window.padding[0], px - window.padding[1]
        element = sums.operand(x[geometry.stored(n, row, column, g, 0)])
        return tirx.if_then_else(geometry.inside(row, column), element, tirx.const(0, sums.operand_type))

    plane_size = window.reach(0, height), window.reach(1, tiles_across * pixels)
    plane = te.compute((geometry.batch, geometry.groups, *plane_size), pad, "plane")

    def multiply(n: Expr, g: Expr, m: Expr, oy: Expr, tile: Expr, p: Expr) -> Expr:
        ky, kx = te.reduce_axis((0, window.size[0]), "ky"), te.reduce_axis((0, window.size[1]), "kx")
        py = geometry.position(0, oy, ky) + window.padding[0]
        px = geometry.position(1, tile * pixels + p, kx) + window.padding[1]
        weight = weights[g, m, ky, kx]
        if sums.weights_have_zero_points:
            weight = weight.astype("int32") - sums.weight_zero_point(g * geometry.channels + m)
        return te.sum(sums.product(plane[n, g, py, px], weight), [ky, kx])

    acc = te.compute(
        (geometry.batch, geometry.groups, geometry.channels, height, tiles_across, pixels), multiply, "acc"
    )

    def finish(*axes: Expr) -> Expr:
        n, oy, ox, g, m = geometry.named(axes)
        return sums.finish(acc[n, g, m, oy, ox // pixels, ox % pixels], g * geometry.channels + m)

    return compute(geometry.result_shape, finish, "y", geometry.stored("n", "oy", "ox", "c", "m"))


def _schedule(schedule: Schedule, geometry: Geometry, tiling: Tiling) -> None:
    n, oy, ox, g, m = geometry.named(tuple(schedule.get_loops(schedule.get_sblock("y"))))
    tile, pixel = schedule.split(ox, [None, tiling.pixels])
    schedule.reorder(n, g, m, oy, tile, pixel)
    schedule.unroll(pixel)

    acc, plane = schedule.get_sblock("acc"), schedule.get_sblock("plane")
    schedule.compute_at(acc, tile, preserve_unit_loops=True)
    schedule.compute_at(plane, g, preserve_unit_loops=True)
    *_, py, px = schedule.get_loops(plane)

    *_, pixel, ky, kx = schedule.get_loops(acc)
    schedule.reorder(ky, kx, pixel)
    schedule.unroll(pixel)
    kx = unroll_by(schedule, kx, tiling.unroll)
    schedule.decompose_reduction(acc, ky)
    name_loops(schedule, py=py, px=px, tile=tile, ky=ky, kx=kx)
