"""The loops around a vector unit's functions for adds, multiplications, pools and sums of int8. See `Isa.kernels`."""

import math
from collections.abc import Callable
from itertools import dropwhile
from typing import NamedTuple

from tvm import tirx

from build_rules.compiler.graph import Add, Layer, Multiply, Pool, Reduce, Shape, Subtract, Window
from build_rules.compiler.integers import integer_bounds
from build_rules.compiler.kernels.kernel import CFunction, Expr, Kernel
from build_rules.compiler.kernels.lower import buffer_bytes
from build_rules.compiler.kernels.nest import Nest, address, buffer
from build_rules.compiler.kernels.pool import pooled, summed_from
from build_rules.compiler.kernels.reductions import reduced_result
from build_rules.compiler.kernels.table import KernelSpec

_INT8 = ("int8",)
_MOST_TOTALS = 64


class Pooling(NamedTuple):
    """A layer as a window that slides over images."""

    window: Window
    source: Shape  # Rows and columns.
    result: Shape
    channels: int
    bounds: Shape | None = None  # Of a maximum. None for a sum.

    @property
    def together(self) -> int:
        """The channels of one call. Sums need scratch space, so they are made in parts where those fill vectors."""
        return self.channels if self.bounds or self.channels % 8 else math.gcd(self.channels, _MOST_TOTALS)

    @property
    def values(self) -> dict[str, object]:
        """For the template of the function for one window."""
        sizes = {"together": self.together, "channels": self.channels, "row": self.source[1] * self.channels}
        return sizes | {"bounds": self.bounds}

    def is_whole(self, axis: int) -> bool:
        """Whether the window never reaches into the padding."""
        return not self.window.padding[axis] and self.window.reach(axis, self.result[axis]) <= self.source[axis]

    def inside(self, axis: int, output: Expr) -> tuple[Expr, Expr]:
        """Where an output's window starts in the image, and how much of it lies there."""
        start, size = output * self.window.stride[axis] - self.window.padding[axis], self.window.size[axis]
        if self.is_whole(axis):
            return start, size
        return tirx.max(start, 0), tirx.min(start + size, self.source[axis]) - tirx.max(start, 0)


def vector_spec(
    layer: Layer,
    add_function: Callable[[Layer], CFunction | None],
    multiply_function: Callable[[Layer], CFunction | None],
    window_function: Callable[[Layer, Pooling], CFunction | None],
) -> KernelSpec | None:
    """A kernel around one of an instruction set's C functions. None if it has none for this layer.

    One that adds or multiplies takes both inputs, the output and their length. One that pools takes a window's first
    input, the address for its maxima or its int32 sums, and its rows and columns.
    """
    operator = layer.operator
    if any(value.dtype != "int8" for value in (*layer.inputs, *layer.outputs)):
        return None
    function_for = multiply_function if isinstance(operator, Multiply) else add_function
    if isinstance(operator, Add | Subtract | Multiply) and _run(layer) and (function := function_for(layer)):
        return KernelSpec(type(operator), _INT8, _INT8, lambda *_: _pairwise(layer, function))
    pooling = _pooling_of(layer) if isinstance(operator, Pool | Reduce) else None
    if pooling and (window := window_function(layer, pooling)):
        return KernelSpec(type(operator), _INT8, _INT8, lambda pool, *_: _pool(pool, layer, pooling, window))
    return None


def _pooling_of(layer: Layer) -> Pooling | None:
    operator, (source,), (result,) = layer.operator, layer.inputs, layer.outputs
    if not (source.elements and result.elements):
        return None
    if isinstance(operator, Reduce):
        axes = [axis for axis in operator.axes if source.shape[axis] > 1]
        count = source.elements // result.elements
        if operator.kind in ("max", "min") or not axes or math.prod(source.shape[min(axes) : max(axes) + 1]) != count:
            return None
        return Pooling(Window((1, count)), (1, count), (1, 1), math.prod(source.shape[max(axes) + 1 :]))
    assert isinstance(operator, Pool)
    window, sides = operator.window, zip((0, 1), source.shape[1:], result.shape[1:], strict=False)
    is_never_empty = all(
        window.padding[axis] < window.size[axis] and (count - 1) * window.stride[axis] - window.padding[axis] < size
        for axis, size, count in sides
    )
    is_simple = source.has_units_of(result) if operator.kind == "max" else not any(operator.counted_padding)
    if not (is_never_empty and is_simple and window.dilation == (1, 1)):
        return None
    bounds = integer_bounds(operator.clamp) if operator.kind == "max" else None
    return Pooling(window, source.shape[1:3], result.shape[1:3], source.shape[3], bounds)


def _run(layer: Layer) -> int:
    """The elements of one call. An input may be repeated along the first axes. 0 for any other broadcast."""
    (result,), (short, long) = layer.outputs, sorted(layer.inputs, key=lambda value: value.elements)
    if short.elements == result.elements:
        return result.elements
    shape = tuple(dropwhile(lambda size: size == 1, short.shape))
    is_repeated = long.elements == result.elements and shape == result.shape[-len(shape) :]
    return short.elements if is_repeated and short.elements % 8 == 0 else 0


def _pairwise(layer: Layer, function: CFunction) -> Kernel:
    nest, run, values = Nest(), _run(layer), (*layer.inputs, *layer.outputs)
    tensors = [buffer(name, "int8", value.elements) for name, value in zip("aby", values, strict=True)]
    is_whole = [value.elements == values[-1].elements for value in values]
    with nest.loop("i", values[-1].elements // run) as i:
        nest.call(function, *(address(x, i * run * whole) for x, whole in zip(tensors, is_whole, strict=True)), run)
    name, overwrites = type(layer.operator).__name__.lower(), tuple(at for at in (0, 1) if is_whole[at])
    return Kernel(name, nest.function(tensors), c_functions=(function,), overwrites=overwrites)


def _pool(operator: Pool | Reduce, layer: Layer, pooling: Pooling, function: CFunction) -> Kernel:
    (_, source, result, channels, bounds), together, nest = pooling, pooling.together, Nest()
    x, y = buffer("x", "int8", layer.inputs[0].elements), buffer("y", "int8", layer.outputs[0].elements)
    totals = [] if bounds else [buffer("totals", "int32", together)]

    def finish(total: Expr, count: Expr) -> Expr:
        if isinstance(operator, Reduce):
            return reduced_result(operator, layer, total)
        return pooled(operator, layer, total - summed_from(operator, layer) * count, count)

    images = layer.outputs[0].elements // (math.prod(result) * channels)
    with nest.loop("n", images) as n, nest.loop("oy", result[0]) as oy, nest.loop("ox", result[1]) as ox:
        (top, rows), (left, columns) = pooling.inside(0, oy), pooling.inside(1, ox)
        with nest.loop("part", channels // together) as part:
            start = address(x, ((n * source[0] + top) * source[1] + left) * channels + part * together)
            at = ((n * result[0] + oy) * result[1] + ox) * channels + part * together
            nest.call(function, start, address(totals[0]) if totals else address(y, at), rows, columns)
            if totals:
                with nest.loop("c", together) as c:
                    nest.store(y, at + c, finish(totals[0][c], rows * columns))
    workspace = tuple(map(buffer_bytes, totals))
    name = f"reduce_{operator.kind}" if isinstance(operator, Reduce) else f"{operator.kind}_pool"
    return Kernel(name, nest.function([x, y, *totals]), workspace=workspace, c_functions=(function,))
