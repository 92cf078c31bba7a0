"""Pooling of int8 images, and their mean over rows and columns, eight or sixteen channels at a time."""

import math
from collections.abc import Callable

from tvm import tirx

from build_rules.compiler.graph import Layer, Pool, Reduce, Window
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


def can_pool(layer: Layer) -> bool:
    operator, (source,), (result,) = layer.operator, layer.inputs, layer.outputs
    if (source.dtype, result.dtype) != ("int8", "int8") or not (source.shape and source.elements and result.elements):
        return False
    if _width(layer) < LANES:
        return False
    if isinstance(operator, Reduce):
        return operator.kind in ("mean", "sum") and _reduced_pixels(operator, layer) > 1
    assert isinstance(operator, Pool)
    window, sides = operator.window, zip((0, 1), source.shape[1:], result.shape[1:], strict=False)
    is_never_empty = all(
        window.padding[axis] < window.size[axis] and (count - 1) * window.stride[axis] - window.padding[axis] < size
        for axis, size, count in sides
    )
    is_simple = source.has_units_of(result) if operator.kind == "max" else not any(operator.counted_padding)
    return is_never_empty and is_simple and window.dilation == (1, 1)


def pool(operator: Pool, layer: Layer, isa: Isa) -> Kernel:
    def finish(total: Expr, count: Expr) -> Expr:
        return pooled(operator, layer, total - summed_from(operator, layer) * count, count)

    (source,), (result,) = layer.inputs, layer.outputs
    bounds = int(operator.clamp[0]), int(operator.clamp[1])
    sizes = source.shape[1:3], result.shape[1:3]
    return _kernel(
        f"{operator.kind}_pool", layer, operator.window, *sizes, bounds if operator.kind == "max" else finish
    )


def reduce(operator: Reduce, layer: Layer, isa: Isa) -> Kernel:
    row = 1, _reduced_pixels(operator, layer)
    name = f"reduce_{operator.kind}"
    return _kernel(name, layer, Window(row), row, (1, 1), lambda total, _: reduced_result(operator, layer, total))


def _width(layer: Layer) -> int:
    """How many channels one load can take."""
    return math.gcd(layer.inputs[0].shape[-1], *map(alignment_of, (*layer.inputs, *layer.outputs)))


def _reduced_pixels(operator: Reduce, layer: Layer) -> int:
    """How many elements make one output, if they are the same channel of adjacent pixels. Otherwise 0."""
    shape = layer.inputs[0].shape
    first = min(operator.axes, default=len(shape))
    is_adjacent = all(axis in operator.axes or shape[axis] == 1 for axis in range(first, len(shape) - 1))
    return math.prod(shape[first:-1]) if is_adjacent and len(shape) - 1 not in operator.axes else 0


def _kernel(
    name: str,
    layer: Layer,
    window: Window,
    source: tuple[int, ...],
    result: tuple[int, ...],
    finish: tuple[int, int] | Callable[[Expr, Expr], Expr],
) -> Kernel:
    """`finish` is the bounds of a maximum, or a function from a sum and its number of terms to the output."""
    channels, nest = layer.inputs[0].shape[-1], Nest()
    x, y = buffer("x", "int8", layer.inputs[0].elements), buffer("y", "int8", layer.outputs[0].elements)
    is_whole = [not window.padding[axis] and window.reach(axis, result[axis]) <= source[axis] for axis in (0, 1)]
    together = math.gcd(channels, _MOST_TOTALS) if callable(finish) else channels
    sizes = [size * whole for size, whole in zip(window.size, is_whole, strict=True)]
    function = _function(together, channels, source[1], sizes, _width(layer), None if callable(finish) else finish)
    totals = [buffer("totals", "int32", together)] if callable(finish) else []

    def inside(axis: int, output: Expr) -> tuple[Expr, Expr]:
        """Where the window starts in the image, and how much of it lies there."""
        start = output * window.stride[axis] - window.padding[axis]
        if is_whole[axis]:
            return start, window.size[axis]
        return tirx.max(start, 0), tirx.min(start + window.size[axis], source[axis]) - tirx.max(start, 0)

    images = layer.outputs[0].elements // (math.prod(result) * channels)
    with nest.loop("n", images) as n, nest.loop("oy", result[0]) as oy, nest.loop("ox", result[1]) as ox:
        (top, rows), (left, columns) = inside(0, oy), inside(1, ox)
        with nest.loop("part", channels // together) as part:
            start = address(x, ((n * source[0] + top) * source[1] + left) * channels + part * together)
            at = ((n * result[0] + oy) * result[1] + ox) * channels + part * together
            nest.call(function, start, address(totals[0]) if totals else address(y, at), rows, columns)
            if callable(finish):
                with nest.loop("c", together) as c:
                    nest.store(y, at + c, finish(totals[0][c], rows * columns))
    workspace = tuple(map(buffer_bytes, totals))
    return Kernel(name, nest.function([x, y, *totals]), workspace=workspace, c_functions=(function,))


def _function(
    together: int, channels: int, pixels: int, sizes: list[int], width: int, bounds: tuple[int, int] | None
) -> CFunction:
    """The maxima within `bounds`, or else the sums, of one window. A size of 0 is known only when it is called."""
    code, width = Listing(), width if bounds else LANES
    suffix = "128.ip" if width == 16 else "l.64.ip"
    if bounds:
        code.add("ee.vld.128.ip", 6, "p", 16)
        code.add("ee.vld.128.ip", 7, "p", 0)
    else:
        code.add("ee.zero.q", 7)
    with code.loop("groups", together // width):
        code.set("p", "x")
        if bounds:
            code.add("ee.vmax.s8", 0, 6, 6)
        else:
            code.add("ee.zero.q", 0)
            code.add("ee.zero.q", 1)
        with code.loop("left", sizes[0] or "rows"):
            with code.loop("count", sizes[1] or "columns"):
                code.access(f"ee.vld.{suffix}", 2, "p", channels)
                if bounds:
                    code.add("ee.vmax.s8", 0, 0, 2)
                else:
                    for bits in (8, 16):
                        code.add(f"ee.vcmp.lt.s{bits}", 3, 2, 7)
                        code.add(f"ee.vzip.{bits}", 2, 3)
                    code.add("ee.vadds.s32", 0, 0, 2)
                    code.add("ee.vadds.s32", 1, 1, 3)
            code.add("add.n", "p", "p", "skip")
        code.advance("x", width)
        if bounds:
            code.add("ee.vmin.s8", 0, 0, 7)
        for register in (0,) if bounds else (0, 1):
            code.add(f"ee.vst.{suffix if bounds else '128.ip'}", register, "y", width if bounds else 16)
    values = {"together": together, "channels": channels, "row": pixels * channels, "bounds": bounds}
    return CFunction.of("pie/pool", values | code.values(), writes=(1,))
