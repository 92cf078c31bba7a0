"""The operators of a quantised ONNX model that combine elements without weights."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Literal

import numpy as np

from build_rules.compiler import graph
from build_rules.compiler.frontends.onnx import layout
from build_rules.compiler.frontends.onnx.builder import Builder, Lazy, constant_grid
from build_rules.compiler.frontends.onnx.filters import affine, dense, is_affine
from build_rules.compiler.frontends.onnx.grids import Grid, next_grid
from build_rules.compiler.frontends.onnx.layout import Order
from build_rules.compiler.frontends.onnx.model import Node, Tensor
from build_rules.compiler.frontends.onnx.movement import common_grid, copy, read_for
from build_rules.compiler.frontends.onnx.pointwise import is_monotonic, is_pointwise, pointwise
from build_rules.compiler.frontends.onnx.windows import NHWC, image_shape, window_of
from build_rules.compiler.frontends.refusals import Unsupported
from build_rules.compiler.graph import MOST_CLASSES, Clamp, Value
from build_rules.compiler.integers import limits, span

_COMBINATIONS: dict[str, Callable[[Clamp], graph.Operator]] = {
    "Add": graph.Add,
    "Mul": graph.Multiply,
    "PRelu": lambda _: graph.Prelu(),
    "Sub": graph.Subtract,
}


def binary(builder: Builder, node: Node) -> None:
    """Add, Sub, Mul, Div and PRelu."""
    if is_pointwise(builder, node):
        return pointwise(builder, node)
    constants = [tensor for tensor in node.inputs if tensor and tensor.data is not None]
    is_rounded = next_grid(builder.model, node.result) and all(map(constant_grid, constants))
    if node.operator == "Div" or (is_affine(node) and not is_rounded):
        return affine(builder, node)

    grid = builder.output_grid(node.result)
    (a, b), order = _broadcast(builder, node, [_rounded(builder, node.operand(at), grid.dtype) for at in (0, 1)])
    finest = {"Mul": a.scale * b.scale, "PRelu": a.scale * max(b.scale, 1)}.get(node.operator, max(a.scale, b.scale))
    _check_factor(finest / grid.scale)
    if node.operator in ("Mul", "PRelu") and span(a) * span(b) * a.scale * b.scale / grid.scale >= 2**30:
        raise Unsupported("whose products may overflow 32 bits")
    return builder.compute(node, _COMBINATIONS[node.operator](grid.limits), [a, b], order, grid)


def extreme(builder: Builder, node: Node) -> None:
    """Max and Min."""
    if is_pointwise(builder, node):
        return pointwise(builder, node)
    if len(node.inputs) != 2:
        raise Unsupported("of more than two tensors")
    grid = common_grid(builder, node, node.inputs)
    operands = [read_for(builder, node.operand(position), grid) for position in (0, 1)]
    values, order = _broadcast(builder, node, operands, grid)
    return builder.compute(node, graph.Extreme("max" if node.operator == "Max" else "min"), values, order, grid)


def matmul(builder: Builder, node: Node) -> None:
    if node.operand(1).data is not None and node.operand(1).rank == 2:
        return dense(builder, node)
    # A vector is a row if it comes first, and a column if it comes second.
    first, second = node.source.shape, node.operand(1).shape
    shapes = (1,) * (2 - len(first)) + first, second + (1,) * (2 - len(second))
    operands, turned = [], []
    for at, shape in enumerate(shapes):
        lazy, straight = builder.read(node.operand(at)), layout.in_file_order(len(shape))
        swapped = (*straight[:-2], straight[-1], straight[-2])
        is_stored = [layout.is_sequential(lazy.offsets.reshape(shape).transpose(each)) for each in (straight, swapped)]
        turned.append(is_stored == [False, True])
        operands.append(builder.operand(lazy, swapped if turned[-1] else straight, shape))
    grid = builder.output_grid(node.result)
    factor, product = operands[0].scale * operands[1].scale / grid.scale, math.prod(map(span, operands))
    if any(each.dtype == "int16" for each in operands):  # Their products are added up in 64 bits.
        fits = 2**-31 < factor < 2**14
    else:
        fits = first[-1] * product * max(factor, 1) < 2**30
    if not fits:
        raise Unsupported("whose sums may overflow")
    shape = (*np.broadcast_shapes(shapes[0][:-2], shapes[1][:-2]), shapes[0][-2], shapes[1][-1])
    operator = graph.MatMul((turned[0], turned[1]), rounds_once=True)
    return builder.compute(node, operator, operands, layout.in_file_order(len(shape)), grid, shape)


def _rounded(builder: Builder, tensor: Tensor, dtype: str) -> Lazy:
    """Read an operand. A constant that the file leaves in float, such as a PRelu's slopes, is quantised here."""
    if tensor.data is None or constant_grid(tensor):
        return builder.read(tensor)
    low, high = min(float(tensor.data.min()), 0), max(float(tensor.data.max()), 0)
    if not math.isfinite(high - low):
        raise Unsupported("with a constant that is not finite")
    if dtype == "int16":
        return read_for(builder, tensor, Grid(float(np.float32(max(high, -low) / 32767)) or 1.0, 0, dtype))
    scale = float(np.float32((high - low) / 255)) or 1.0
    return read_for(builder, tensor, Grid(scale, round(-128 - low / scale), dtype))


def _broadcast(builder: Builder, node: Node, lazy: list[Lazy], grid: Grid | None = None) -> tuple[list[Value], Order]:
    """Give the operands the same rank, and the axis order that the largest one already has in memory."""
    offsets = [
        each.offsets.reshape((1,) * (node.result.rank - each.offsets.ndim) + each.offsets.shape) for each in lazy
    ]
    sizes = [(each.storage.data is None, each.offsets.size) for each in lazy]
    orders = [layout.cheapest_order(each) for each, size in zip(offsets, sizes, strict=True) if size == max(sizes)]
    preferred = layout.channels_last(node.result.rank)
    order = preferred if preferred in orders else orders[0]
    return [builder.operand(each, order, seen.shape, grid) for each, seen in zip(lazy, offsets, strict=True)], order


def _check_factor(factor: float) -> None:
    if factor >= 2**14:  # The product of two bytes, or one int16, would overflow an int32 when scaled by this.
        raise Unsupported("with an output scale thousands of times finer than its inputs'")


def average_pool(builder: Builder, node: Node) -> None:
    shape = image_shape(node.source)
    window, after = _pool_window(node)
    if window.dilation != (1, 1):
        raise Unsupported("with dilation")
    source = builder.operand(builder.read(node.source), NHWC, shape)
    grid = _average_grid(source, builder.output_grid(node.result), math.prod(window.size))
    counted = (*window.padding, *after) if node.attributes.get("count_include_pad") else (0, 0, 0, 0)
    pool = graph.Pool("average", window, grid.limits, counted)
    builder.compute(node, pool, [source], NHWC, grid, image_shape(node.result))


def _average_grid(source: Value, wanted: Grid, count: int) -> Grid:
    """The grid that an average of this many elements is written on.

    A pool takes scales for equal if they differ by under a quarter of a step in 8 bits. In 16 bits that is too much, so
    the difference is left to the QuantizeLinear.
    """
    _check_factor(source.scale / wanted.scale)
    if count * span(source) >= 2**31 - count:
        raise Unsupported("whose sums may overflow 32 bits")
    is_alike = source.dtype == "int16" and source.has_units_of(wanted.value(()))
    return wanted._replace(scale=source.scale) if is_alike else wanted


def max_pool(builder: Builder, node: Node) -> None:
    if any(map(builder.model.is_used, node.outputs[1:])):
        raise Unsupported("that gives indices")
    shape, lazy = image_shape(node.source), _ordered(builder, node.source)
    pool = graph.Pool("max", _pool_window(node)[0], limits(lazy.storage.dtype))
    result = copy(builder, node, pool, lazy, NHWC, shape, image_shape(node.result))
    builder.lazy[node.result] = replace(result, offsets=result.offsets.reshape(node.result.shape))


def _pool_window(node: Node) -> tuple[graph.Window, tuple[int, int]]:
    window, after = window_of(node, node.attributes["kernel_shape"])
    if any(max(window.padding[axis], after[axis]) >= window.reach(axis, 1) for axis in (0, 1)):
        raise Unsupported("with a window that lies wholly in the padding")
    return window, after


def _ordered(builder: Builder, tensor: Tensor) -> Lazy:
    """Read a tensor for a maximum or a minimum. Its integers must sort like the numbers that they stand for."""
    lazy = builder.applied(builder.read(tensor))
    if not is_monotonic(lazy):
        raise Unsupported("whose input is not quantised")
    return lazy


def _reduced_axes(node: Node) -> list[int]:
    rank = node.source.rank
    if node.operator.startswith("Global"):
        return list(range(2, rank))
    axes = [int(axis) % rank for axis in np.ravel(node.setting("axes", 1, ()))]
    return axes or ([] if node.attributes.get("noop_with_empty_axes") else list(range(rank)))


def reduction(kind: Literal["mean", "sum", "max", "min"], builder: Builder, node: Node) -> None:
    axes, lazy = _reduced_axes(node), builder.read(node.source)
    if not axes:
        builder.lazy[node.result] = lazy
        return
    order = layout.cheapest_order(lazy.offsets)
    kept = tuple(1 if axis in axes else extent for axis, extent in enumerate(node.source.shape))
    operator = graph.Reduce(kind, tuple(sorted({order.index(axis) for axis in axes})))
    if kind in ("max", "min"):
        result = copy(builder, node, operator, _ordered(builder, node.source), order, node.source.shape, kept)
        builder.lazy[node.result] = replace(result, offsets=result.offsets.reshape(node.result.shape))
        return
    source, grid = builder.operand(lazy, order), builder.output_grid(node.result)
    count, first, last = source.elements // node.result.elements, operator.axes[0], operator.axes[-1]
    factor = source.scale / grid.scale / (count if kind == "mean" else 1)
    if count * span(source) * max(2 * factor, 1) >= 2**31:
        raise Unsupported("whose sums may overflow 32 bits")
    if kind == "mean" and math.prod(source.shape[first : last + 1]) == count:
        # A pool rounds as onnxruntime does. Reduce rounds twice like TFLite, which biases the mean of a few elements.
        outer, inner = math.prod(source.shape[:first]), math.prod(source.shape[last + 1 :])
        row = builder.view(source, replace(source, shape=(outer, 1, count, inner)))
        grid = _average_grid(source, grid, count)
        pool = graph.Pool("average", graph.Window((1, count)), grid.limits)
        means = builder.emit(node.name, pool, [row], grid.value((outer, 1, 1, inner)))
        builder.lazy[node.result] = Lazy.of(means, layout.offsets_of(kept, order).reshape(node.result.shape), grid)
    else:
        builder.compute(node, operator, [source], order, grid, kept)


def arg_extreme(kind: Literal["max", "min"], builder: Builder, node: Node) -> None:
    if node.attributes.get("select_last_index"):
        raise Unsupported("with select_last_index")
    axis, lazy = node.axis(0), builder.read(node.source)
    order = layout.cheapest_order(lazy.offsets)
    others = [each for each in order if each != axis and node.source.shape[each] > 1]
    if others != sorted(others):  # The result cannot be transposed later, because it is not quantised.
        order = layout.in_file_order(node.source.rank)
    result = Value("", node.result.dtype, node.result.shape)
    operator = graph.ArgExtreme(kind, order.index(axis))
    builder.values[node.result] = builder.emit(node.name, operator, [builder.operand(lazy, order)], result)


def softmax(builder: Builder, node: Node) -> None:
    lazy, shape = builder.read(node.source), node.source.shape
    axis = node.axis(-1 if node.opset >= 13 else 1)
    if node.opset < 13:  # In these operator sets, Softmax runs over the axis and all later ones together.
        shape = (*shape[:axis], math.prod(shape[axis:]))
    if not shape or shape[axis] > MOST_CLASSES:
        raise Unsupported(f"over a scalar or more than {MOST_CLASSES:,} classes")
    order = (*(other for other in layout.cheapest_order(lazy.offsets.reshape(shape)) if other != axis), axis)
    source, grid = builder.operand(lazy, order, shape), builder.output_grid(node.result)
    if min(source.scale, grid.scale) <= 2**-23:
        raise Unsupported("with a scale at or below 2^-23")
    builder.compute(
        node, graph.Softmax(1.0, is_precise="int16" in (source.dtype, grid.dtype)), [source], order, grid, shape
    )
