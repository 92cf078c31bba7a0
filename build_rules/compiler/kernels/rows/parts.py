"""Divide a layer into parts. Each part is the same operator on fewer rows, so it gives the same bytes."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache

from tvm import te

from build_rules.compiler import graph as ops
from build_rules.compiler.graph import Layer, Operator, Value, Window
from build_rules.compiler.kernels.loops import compute, counters
from build_rules.compiler.kernels.rows.imported import imported_by_rows
from build_rules.compiler.kernels.rows.reach import ByRows, Reach, row_axis, with_rows

_AlongTheLastAxis = ops.Dense | ops.Softmax | ops.LogSoftmax | ops.Normalise


def by_rows(layer: Layer) -> ByRows | None:
    """None if the layer cannot run in parts."""
    operator = layer.operator
    if len(layer.outputs) != 1 or not layer.inputs or not all(x.elements for x in (*layer.inputs, *layer.outputs)):
        return None
    if isinstance(operator, ops.Fused):
        return _fused(operator, layer)
    if isinstance(operator, ops.Imported):
        return imported_by_rows(layer, operator)
    if _pools_the_image(layer):
        return _final_pool(layer)
    source, result = layer.inputs[0], layer.outputs[0]
    if (axis := row_axis(result.shape)) is None:
        return None
    rows = result.shape[axis]
    match operator:
        case ops.Conv(channels_first=False) | ops.Pool() if axis and row_axis(source.shape) == axis:
            return _windowed(operator, layer, axis)
        case ops.Pad(before) if row_axis(source.shape) == axis:
            reach = Reach(source.shape[axis], top=before[axis])
            return _parts(
                layer, [reach], lambda part: replace(operator, before=_with(before, axis, reach.padding(part)))
            )
        case ops.Slice(start, step, count) if (
            count == result.shape and row_axis(source.shape) == axis and step[axis] > 0
        ):
            reach, start = Reach(source.shape[axis], 1, step[axis], -start[axis]), _with(start, axis, 0)
            return _parts(layer, [reach], lambda part: ops.Slice(start, step, _with(count, axis, len(part))))
        case ops.Concatenate(along) if along > axis and all(
            x.shape[:along] == result.shape[:along] for x in layer.inputs
        ):
            return _parts(layer, [Reach(rows)] * len(layer.inputs), lambda _: operator)
        case ops.Spectrum() if axis == 0:
            return _parts(layer, [None, Reach(rows)], lambda _: operator)
        case ops.Transpose(order) if result.shape == tuple(source.shape[at] for at in order):
            x = te.placeholder(source.shape, source.dtype, "x")
            y = compute(
                result.shape, lambda *at: x(*(at[order.index(i)] for i in range(len(at)))), "y", counters(order)
            )
            return imported_by_rows(layer, ops.Imported("transpose", te.create_prim_func([x, y])))
        case _ if isinstance(operator, _AlongTheLastAxis) and source.shape[:-1] == result.shape[:-1]:
            return _parts(layer, [Reach(rows)], lambda _: operator)
        case _ if isinstance(operator, ops.OfOneElement | ops.Broadcasting):
            return _element_wise(layer, axis)
    return None


def _with(numbers: Sequence[int], axis: int, number: int) -> tuple[int, ...]:
    return (*numbers[:axis], number, *numbers[axis + 1 :])


def _parts(layer: Layer, reaches: Sequence[Reach | None], operator_for: Callable[[range], Operator]) -> ByRows:
    """For a layer whose inputs with a Reach have their rows along the same axis as its output."""
    (result,), inputs = layer.outputs, tuple(zip(layer.inputs, reaches, strict=True))
    axis = row_axis(result.shape)
    assert axis is not None

    def part(rows: range) -> Layer:
        sources = tuple(with_rows(x, axis, len(reach.of(rows))) if reach else x for x, reach in inputs)
        return Layer(layer.name, operator_for(rows), sources, (with_rows(result, axis, len(rows)),))

    return ByRows(layer, result.shape[axis], inputs, part)


def _windowed(operator: ops.Conv | ops.Pool, layer: Layer, axis: int) -> ByRows | None:
    window, side, rows = operator.window, axis - 1, layer.outputs[0].shape[axis]
    reach = Reach(layer.inputs[0].shape[axis], window.reach(side, 1), window.stride[side], window.padding[side])
    if not (reach.of(range(1)) and reach.of(range(rows - 1, rows))):
        return None  # Some rows read only padding, and a kernel needs an input.

    def window_for(part: range) -> Window:
        above, left = _with(window.padding, side, reach.padding(part))
        return replace(window, padding=(above, left))

    return _parts(layer, [reach], lambda part: replace(operator, window=window_for(part)))


def _element_wise(layer: Layer, axis: int) -> ByRows:
    shape = layer.outputs[0].shape
    # Give each input the output's rank. One that has as many elements may have come with any shape.
    shapes = [
        shape if x.elements == math.prod(shape) else (1,) * (len(shape) - len(x.shape)) + x.shape for x in layer.inputs
    ]
    aligned = replace(layer, inputs=tuple(replace(x, shape=each) for x, each in zip(layer.inputs, shapes, strict=True)))
    reaches = [Reach(shape[axis]) if each[axis] > 1 else None for each in shapes]
    found = _parts(aligned, reaches, lambda _: layer.operator)
    return replace(found, layer=layer, inputs=tuple(zip(layer.inputs, reaches, strict=True)))


def _fused(operator: ops.Fused, layer: Layer) -> ByRows | None:
    """The followers and their inputs have as many elements as the first layer's output, and get its shape."""
    if not (first := by_rows(operator.first)):
        return None

    def part(rows: range) -> Layer:
        head = first.part(rows)
        (result,) = head.outputs

        @cache  # A follower tells an earlier result from a further input by its identity.
        def shaped(value: Value) -> Value:
            return replace(value, shape=result.shape, data=None, alignment=result.alignment)

        def cut(values: Sequence[Value]) -> tuple[Value, ...]:
            return tuple(map(shaped, values))

        followers = tuple(replace(x, inputs=cut(x.inputs), outputs=cut(x.outputs)) for x in operator.followers)
        fused = replace(operator, first=head, followers=followers)
        return Layer(layer.name, fused, (*head.inputs, *cut(layer.inputs[1:])), cut(layer.outputs))

    inputs = ((layer.inputs[0], first.inputs[0][1]), *((x, Reach(first.rows)) for x in layer.inputs[1:]))
    return ByRows(layer, first.rows, inputs, part)


def _pools_the_image(layer: Layer) -> bool:
    """Whether the layer gives one result for each channel, from all the pixels and no padding."""
    source, result = layer.inputs[0], layer.outputs[0]
    if row_axis(source.shape) is None or result.elements != source.shape[-1]:
        return False
    match layer.operator:
        case ops.Pool(_, window):
            return window.size == source.shape[1:3] and (window.padding, window.dilation) == ((0, 0), (1, 1))
        case ops.Reduce(_, axes):
            return all(axis in axes for axis, size in enumerate(source.shape[:-1]) if size > 1)
    return False


def _final_pool(layer: Layer) -> ByRows:
    (source,), totals = layer.inputs, Value("totals", "int32", layer.inputs[0].shape[-1:])
    axis = row_axis(source.shape)
    assert axis is not None
    height = source.shape[axis]

    def part(rows: range) -> Layer:
        operator = ops.PoolRows(layer, rows.start == 0, rows.stop == height)
        return Layer(layer.name, operator, (with_rows(source, axis, len(rows)),), (*layer.outputs, totals))

    return ByRows(layer, height, ((source, Reach(height)),), part, totals)
