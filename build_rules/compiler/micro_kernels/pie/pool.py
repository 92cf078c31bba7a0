"""Pooling of int8 images, and sums and means along adjacent axes, eight or sixteen channels at a time."""

import math
from collections.abc import Callable
from typing import NamedTuple

from tvm import tirx

from build_rules.compiler.graph import Layer, Pool, Reduce, Shape, Window
from build_rules.compiler.isa import Isa
from build_rules.compiler.kernels.banded.nest import Nest, address, buffer
from build_rules.compiler.kernels.banded.vector import alignment_of
from build_rules.compiler.kernels.kernel import CFunction, Expr, Kernel
from build_rules.compiler.kernels.lower import buffer_bytes
from build_rules.compiler.kernels.pool import pooled, summed_from
from build_rules.compiler.kernels.reductions import reduced_result
from build_rules.compiler.micro_kernels.pie.listing import Listing
from build_rules.compiler.micro_kernels.pie.scaling import LANES

_MOST_TOTALS = 64  # The channels that are summed in one call.


class Pooling(NamedTuple):
    """A layer as a window that slides over images."""

    window: Window
    source: Shape  # Rows and columns.
    result: Shape
    channels: int
    width: int  # How many of those one load can take.

    def is_whole(self, axis: int) -> bool:
        """Whether the window never reaches into the padding."""
        return not self.window.padding[axis] and self.window.reach(axis, self.result[axis]) <= self.source[axis]

    def inside(self, axis: int, output: Expr) -> tuple[Expr, Expr]:
        """Where an output's window starts in the image, and how much of it lies there."""
        start, size = output * self.window.stride[axis] - self.window.padding[axis], self.window.size[axis]
        if self.is_whole(axis):
            return start, size
        return tirx.max(start, 0), tirx.min(start + size, self.source[axis]) - tirx.max(start, 0)


def pooling_of(layer: Layer) -> Pooling | None:
    """None unless the vector unit can compute this Pool or Reduce."""
    operator, (source,), (result,) = layer.operator, layer.inputs, layer.outputs
    if (source.dtype, result.dtype) != ("int8", "int8") or not (source.elements and result.elements):
        return None
    if isinstance(operator, Reduce):
        axes = [axis for axis in operator.axes if source.shape[axis] > 1]
        count = source.elements // result.elements
        if operator.kind in ("max", "min") or not axes or math.prod(source.shape[min(axes) : max(axes) + 1]) != count:
            return None
        sizes = Window((1, count)), (1, count), (1, 1)
        return _pooling(layer, *sizes, math.prod(source.shape[max(axes) + 1 :]))
    assert isinstance(operator, Pool)
    window, sides = operator.window, zip((0, 1), source.shape[1:], result.shape[1:], strict=False)
    is_never_empty = all(
        window.padding[axis] < window.size[axis] and (count - 1) * window.stride[axis] - window.padding[axis] < size
        for axis, size, count in sides
    )
    is_simple = source.has_units_of(result) if operator.kind == "max" else not any(operator.counted_padding)
    if not (is_never_empty and is_simple and window.dilation == (1, 1)):
        return None
    return _pooling(layer, window, source.shape[1:3], result.shape[1:3], source.shape[3])


def _pooling(layer: Layer, window: Window, source: Shape, result: Shape, channels: int) -> Pooling | None:
    width = math.gcd(channels, *map(alignment_of, (*layer.inputs, *layer.outputs)))
    return Pooling(window, source, result, channels, width) if width >= LANES else None


def pool(operator: Pool, layer: Layer, isa: Isa) -> Kernel:
    def average(total: Expr, count: Expr) -> Expr:
        return pooled(operator, layer, total - summed_from(operator, layer) * count, count)

    bounds = int(operator.clamp[0]), int(operator.clamp[1])
    return _kernel(f"{operator.kind}_pool", layer, bounds if operator.kind == "max" else average)


def reduce(operator: Reduce, layer: Layer, isa: Isa) -> Kernel:
    return _kernel(f"reduce_{operator.kind}", layer, lambda total, _: reduced_result(operator, layer, total))


def _kernel(name: str, layer: Layer, finish: Shape | Callable[[Expr, Expr], Expr]) -> Kernel:
    """`finish` is the bounds of a maximum, or a function from a sum and its number of terms to the output."""
    pooling, nest = pooling_of(layer), Nest()
    assert pooling
    _, source, result, channels, _ = pooling
    x, y = buffer("x", "int8", layer.inputs[0].elements), buffer("y", "int8", layer.outputs[0].elements)
    together = math.gcd(channels, _MOST_TOTALS) if callable(finish) else channels
    function = _function(pooling, together, None if callable(finish) else finish)
    totals = [buffer("totals", "int32", together)] if callable(finish) else []

    images = layer.outputs[0].elements // (math.prod(result) * channels)
    with nest.loop("n", images) as n, nest.loop("oy", result[0]) as oy, nest.loop("ox", result[1]) as ox:
        (top, rows), (left, columns) = pooling.inside(0, oy), pooling.inside(1, ox)
        with nest.loop("part", channels // together) as part:
            start = address(x, ((n * source[0] + top) * source[1] + left) * channels + part * together)
            at = ((n * result[0] + oy) * result[1] + ox) * channels + part * together
            nest.call(function, start, address(totals[0]) if totals else address(y, at), rows, columns)
            if callable(finish):
                with nest.loop("c", together) as c:
                    nest.store(y, at + c, finish(totals[0][c], rows * columns))
    workspace = tuple(map(buffer_bytes, totals))
    return Kernel(name, nest.function([x, y, *totals]), workspace=workspace, c_functions=(function,))


def _function(pooling: Pooling, together: int, bounds: Shape | None) -> CFunction:
    """The maxima within `bounds`, or else the sums, of one window."""
    code, (window, source, _, channels, width) = Listing(), pooling
    suffix = "128.ip" if bounds and width == 16 else "l.64.ip"

    def each_input(step: int, body: Callable[[], None]) -> None:
        """Load each of the window's pixels into q2, for the next `step` channels."""
        code.set("p", "x")
        code.advance("x", step)
        with code.loop("left", window.size[0] if pooling.is_whole(0) else "rows"):
            with code.loop("count", window.size[1] if pooling.is_whole(1) else "columns"):
                code.access(f"ee.vld.{suffix}", 2, "p", channels)
                body()
            code.add("add.n", "p", "p", "skip")

    def add_widened() -> None:
        for bits in (8, 16):
            code.add(f"ee.vcmp.lt.s{bits}", 3, 2, 7)
            code.add(f"ee.vzip.{bits}", 2, 3)
        code.add("ee.vadds.s32", 0, 0, 2)
        code.add("ee.vadds.s32", 1, 1, 3)

    if bounds:
        code.add("ee.vld.128.ip", 6, "p", 16)
        code.add("ee.vld.128.ip", 7, "p", 0)
        with code.loop("groups", together // width):
            code.add("ee.andq", 0, 6, 6)
            each_input(width, lambda: code.add("ee.vmax.s8", 0, 0, 2))
            code.add("ee.vmin.s8", 0, 0, 7)
            code.add(f"ee.vst.{suffix}", 0, "y", width)
    else:
        code.add("ee.zero.q", 7)
        with code.loop("groups", together // LANES):
            code.add("ee.zero.q", 0)
            code.add("ee.zero.q", 1)
            each_input(LANES, add_widened)
            code.add("ee.vst.128.ip", 0, "y", 16)
            code.add("ee.vst.128.ip", 1, "y", 16)
    values = {"together": together, "channels": channels, "row": source[1] * channels, "bounds": bounds}
    return CFunction.of("pie/pool", values | code.values(), writes=(1,))
