"""Float convolutions and dense layers, with vectors along the output channels.

The input is first copied into a padded, channels-last image, unless it is one already, so that the filter's loops have
no test for the edges. The weights are packed at build time, in the order in which a tile reads them.
"""

import math
from typing import Any

import numpy as np
from tvm import s_tir, te, tirx

from build_rules.backends.tvm.parallel.machine import Machine
from build_rules.backends.tvm.parallel.tiles import Convolution, Tile
from build_rules.compiler.graph import Array, Clamp, Filters
from build_rules.compiler.kernels.kernel import Expr, Schedule, Tensor
from build_rules.compiler.kernels.sums import clamp_float
from build_rules.compiler.kernels.tiling import tiles


def pack(filters: Filters, shape: Convolution, tile: Tile) -> tuple[Array, Array]:
    """The weights as [channel run, tile, row, column, input channel, channel of the tile], and the bias."""
    runs, width = shape.channel_runs
    weights = filters.weights.reshape(runs, width, *filters.weights.shape[1:])
    weights = np.pad(weights, [(0, 0), (0, -width % tile.channels), (0, 0), (0, 0), (0, 0)])
    weights = weights.reshape(runs, -1, tile.channels, *weights.shape[2:])
    return (
        np.ascontiguousarray(np.moveaxis(weights, 2, -1), np.float32),
        np.ascontiguousarray(filters.bias.reshape(runs, width), np.float32),
    )


def convolution(shape: Convolution, clamp: Clamp, tile: Tile, machine: Machine) -> Any:
    """A scheduled PrimFunc of the input, the two arrays of `pack`, and the output."""
    (runs, width), depth = shape.channel_runs, shape.groups * shape.depth
    x_shape = (shape.batch, depth, *shape.source) if shape.planar_source else (shape.batch, *shape.source, depth)
    x = te.placeholder(x_shape, "float32", "x")
    packed = runs, tiles(width, tile.channels), *shape.window.size, shape.depth, tile.channels
    weights, bias = te.placeholder(packed, "float32", "weights"), te.placeholder((runs, width), "float32", "bias")
    image = _padded(x, shape, tile)
    y = _finish(_sums(image, weights, shape, tile), bias, shape, tile, clamp)

    schedule = s_tir.Schedule(te.create_prim_func([x, weights, bias, y]))
    if image is not x:
        *pixels, channel = schedule.get_loops(schedule.get_sblock("padded"))
        is_copy = not shape.planar_source and int(image.shape[-1]) == depth
        if machine.is_gpu and is_copy and depth % machine.lanes == 0:  # On a CPU, LLVM vectorises this copy by itself.
            vector, lane = schedule.split(channel, [None, machine.lanes])
            schedule.vectorize(lane)
            pixels.append(vector)
        work = math.prod(map(int, image.shape)) * 4 // machine.lanes
        machine.spread(schedule, pixels if machine.is_gpu else pixels[:2], work)
    _schedule_tiles(schedule, shape, tile, machine)
    return schedule.mod["main"]


def _padded(x: Tensor, shape: Convolution, tile: Tile) -> Tensor:
    """The padded, channels-last input. For a depthwise filter, it has one channel for each channel of each tile."""
    window, depth = shape.window, shape.groups * shape.depth
    height, width = window.reach(0, shape.result[0]), window.reach(1, shape.result[1])
    channels = tiles(shape.channel_runs[1], tile.channels) * tile.channels if shape.is_depthwise else depth
    fits = window.padding == (0, 0) and height <= shape.source[0] and width <= shape.source[1]
    if fits and channels == depth and not shape.planar_source:
        return x

    def element(n: Expr, py: Expr, px: Expr, c: Expr) -> Expr:
        row, column = py - window.padding[0], px - window.padding[1]
        channel = c // shape.channels if shape.is_depthwise else c
        inside = tirx.all(row >= 0, row < shape.source[0], column >= 0, column < shape.source[1], channel < depth)
        stored = x[n, channel, row, column] if shape.planar_source else x[n, row, column, channel]
        return tirx.if_then_else(inside, stored, tirx.const(0, "float32"))

    return te.compute((shape.batch, height, width, channels), element, "padded")


def _sums(image: Tensor, weights: Tensor, shape: Convolution, tile: Tile) -> Tensor:
    window, (runs, width) = shape.window, shape.channel_runs

    def multiply(n: Expr, run: Expr, pixels: Expr, channels: Expr, p: Expr, c: Expr) -> Expr:
        ky, kx = te.reduce_axis((0, window.size[0]), "ky"), te.reduce_axis((0, window.size[1]), "kx")
        ic = te.reduce_axis((0, shape.depth), "ic")
        # A tile continues from the end of one row into the next. The last tile is filled by repeating the last pixel.
        pixel = tirx.min(pixels * tile.pixels + p, shape.pixels - 1)
        row = pixel // shape.result[1] * window.stride[0] + ky * window.dilation[0]
        column = pixel % shape.result[1] * window.stride[1] + kx * window.dilation[1]
        channel = channels * tile.channels + c if shape.is_depthwise else run * shape.depth + ic
        return te.sum(image[n, row, column, channel] * weights[run, channels, ky, kx, ic, c], [ky, kx, ic])

    counts = tiles(shape.pixels, tile.pixels), tiles(width, tile.channels)
    return te.compute((shape.batch, runs, *counts, tile.pixels, tile.channels), multiply, "sums")


def _finish(sums: Tensor, bias: Tensor, shape: Convolution, tile: Tile, clamp: Clamp) -> Tensor:
    def element(n: Expr, pixel: Expr, run: Expr, c: Expr) -> Expr:
        total = sums[n, run, pixel // tile.pixels, c // tile.channels, pixel % tile.pixels, c % tile.channels]
        return clamp_float(total + bias[run, c], clamp)

    if shape.planar_result:
        planes = (shape.batch, *shape.channel_runs, shape.pixels)
        return te.compute(planes, lambda n, run, c, pixel: element(n, pixel, run, c), "y")
    return te.compute((shape.batch, shape.pixels, *shape.channel_runs), element, "y")


def _schedule_tiles(schedule: Schedule, shape: Convolution, tile: Tile, machine: Machine) -> None:
    def unroll_and_vectorise(pixel: Any, channel: Any, vectorise: bool = True) -> None:
        vector, lane = schedule.split(channel, [None, machine.lanes])
        schedule.unroll(pixel)
        if vectorise:
            schedule.unroll(vector)
            schedule.vectorize(lane)

    n, *others = schedule.get_loops(schedule.get_sblock("y"))
    pixel, run, channel = (others[2], *others[:2]) if shape.planar_result else others
    pixels, pixel = schedule.split(pixel, [None, tile.pixels])
    channels, channel = schedule.split(channel, [None, tile.channels])
    outer = (n, run, channels, pixels) if tile.channels_outer else (n, pixels, run, channels)
    schedule.reorder(*outer, pixel, channel)

    sums = schedule.get_sblock("sums")
    schedule.compute_at(sums, outer[-1], preserve_unit_loops=True)
    schedule.set_scope(sums, 0, "local")
    is_whole = shape.channel_runs[1] % tile.channels == 0 and not shape.planar_result
    unroll_and_vectorise(pixel, channel, vectorise=is_whole)

    *_, pixel, channel, ky, kx, ic = schedule.get_loops(sums)
    ic, unrolled = schedule.split(ic, [None, tile.unroll])
    schedule.reorder(ky, kx, ic, unrolled, pixel, channel)
    schedule.unroll(unrolled)
    unroll_and_vectorise(pixel, channel)
    products = shape.batch * shape.pixels * shape.groups * shape.channels * shape.taps
    machine.spread(schedule, outer, products // machine.lanes)
    schedule.decompose_reduction(sums, ky)
