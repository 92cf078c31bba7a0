"""Gathers and scatters in Relax. Source: ONNX's Operators.md.

A negative index counts from the end. onnxruntime stops at an index that lies outside its axis. Firmware cannot, so a
computed index is clamped. results.py has checked the constant ones.
"""

import math
import operator
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import numpy as np
import tvm
from tvm import relax, te, tirx

from build_rules.compiler.frontends.onnx.model import Node, Tensor
from build_rules.compiler.frontends.onnx.results import constant
from build_rules.compiler.frontends.refusals import Malformed
from build_rules.compiler.graph import Array, Shape
from build_rules.compiler.kernels.kernel import Expr
from build_rules.compiler.kernels.loops import compute, counters
from build_rules.compiler.kernels.nest import Nest, buffer
from build_rules.compiler.kernels.strides import offset, runs_of

_REDUCTIONS: dict[str, Callable[[Expr, Expr], Expr]] = {
    "none": lambda old, new: new,
    "add": operator.add,
    "mul": operator.mul,
    "max": tirx.max,
    "min": tirx.min,
}
_OPAQUE = 8  # TVM's OpPatternKind for a kernel that must not be fused.


def gather(builder: Any, node: Node, inputs: Sequence[Any]) -> Any:
    (data, indices), lengths, given = inputs, node.indexed_lengths(), node.operand(1)
    if given.data is not None:
        indices = relax.const(np.asarray(given.data % lengths), given.dtype)
    else:
        low, high, zero, whole = (relax.const(np.asarray(n), given.dtype) for n in (-lengths, lengths - 1, 0, lengths))
        indices = builder.emit(relax.op.maximum(relax.op.minimum(indices, high), low))
        indices = relax.op.where(indices < zero, indices + whole, indices)
    if node.operator == "Gather":
        return take(builder, data, indices, node.axis(0))
    if node.operator == "GatherND":
        return relax.op.gather_nd(data, indices, node.attributes.get("batch_dims", 0))
    if not _fits_other_axes(node):
        raise Malformed(f"has the indices {list(given.shape)} for {list(node.source.shape)}")
    return relax.op.gather_elements(data, indices, node.axis(0))


def take(builder: Any, data: Any, indices: Any, axis: int) -> Any:
    """For indices that lie within the axis. TVM's own either clamps them again, or prints a warning."""

    def taken(x: Any, picks: Any) -> Any:
        end, shape = axis + len(picks.shape), (*x.shape[:axis], *picks.shape, *x.shape[axis + 1 :])
        return compute(shape, lambda *at: x(*at[:axis], picks(*at[axis:end]), *at[end:]), "T_take", counters(shape))

    operands = (each if isinstance(each, tvm.ir.GenericConst) else builder.emit(each) for each in (data, indices))
    return builder.emit_te(taken, *operands, primfunc_name_hint="take")


def scatter(builder: Any, node: Node, inputs: Sequence[Any]) -> Any:
    (data, indices, updates), shape, given = inputs, node.source.shape, node.operand(1)
    reduction = node.attributes.get("reduction", "none")
    _check_shapes(node)
    if not node.operand(2).elements:
        return data
    if given.data is not None:
        places = _places(node, given.data)
        if reduction == "none" and (box := _box(places, shape)):
            data, part = builder.emit(data), builder.emit(relax.op.reshape(updates, [len(side) for side in box]))
            return builder.call_te(lambda x, y: _overlay(x, y, box), data, part, primfunc_name_hint="scatter")
        node = _with_one_index(node, places)
        indices = relax.const(node.operand(1).data, "int32")
    function = _loop(node, _REDUCTIONS[reduction])
    flat = [builder.emit(relax.op.reshape(each, [-1])) for each in (data, indices, updates)]
    result = relax.call_tir(builder.add_func(function, "scatter"), flat, flat[0].ty)
    return relax.op.reshape(result, shape)


def _check_shapes(node: Node) -> None:
    """ONNX's own inference does not, and the kernels would write outside their output."""
    shape, indices, updates = (node.operand(at).shape for at in range(3))
    if node.operator == "ScatterND":
        fits = bool(indices) and indices[-1] <= len(shape) and updates == indices[:-1] + shape[indices[-1] :]
    else:
        fits = indices == updates and _fits_other_axes(node)
    if not fits:
        raise Malformed(f"has the indices {list(indices)} and the updates {list(updates)} for {list(shape)}")


def _fits_other_axes(node: Node) -> bool:
    """Whether the indices of a GatherElements or a ScatterElements are no longer than the data on any other axis."""
    shape, indices = node.source.shape, node.operand(1).shape
    return len(indices) == len(shape) and all(n <= shape[at] for at, n in enumerate(indices) if at != node.axis(0))


def _places(node: Node, indices: Array) -> Array:
    """The offset in the output of each element of the updates."""
    offsets = np.arange(node.source.elements, dtype=np.int32).reshape(node.source.shape)
    if node.operator == "ScatterND":
        return np.ravel(offsets[tuple(np.moveaxis(indices, -1, 0))])
    coordinates: list[Any] = list(np.indices(indices.shape))
    coordinates[node.axis(0)] = indices
    return np.ravel(offsets[tuple(coordinates)])


def _box(places: Array, shape: Shape) -> list[range] | None:
    """If the offsets list a block of the output in order, as those of a cache do, return its range on each axis."""
    first, last = np.transpose(np.unravel_index(places[[0, -1]], shape)).tolist()
    box = [range(start, end + 1) for start, end in zip(first, last, strict=True)]
    if math.prod(map(len, box)) != len(places):
        return None
    return box if np.array_equal(np.ravel_multi_index(np.ix_(*box), shape).ravel(), places) else None


def _overlay(whole: Any, part: Any, box: Sequence[range]) -> Any:
    """One pass over the output, which needs no table of indices."""

    def element(*at: Expr) -> Expr:
        axes = list(zip(at, box, whole.shape, strict=True))
        inside = [i >= side.start for i, side, _ in axes if side.start]
        inside += [i < side.stop for i, side, extent in axes if side.stop < int(extent)]
        new = part(*(i - side.start if len(side) > 1 else 0 for i, side, _ in axes))
        return tirx.if_then_else(tirx.all(*inside), new, whole(*at)) if inside else new

    return te.compute(whole.shape, element, "scatter")


def _with_one_index(node: Node, places: Array) -> Node:
    """The same scatter into a matrix, whose table has one int32 for each row of the updates."""
    width = math.prod(node.source.shape[node.operand(1).shape[-1] :]) if node.operator == "ScatterND" else 1
    rows = constant("", (places[::width, None] // width).astype(np.int32))
    data = Tensor("", node.source.dtype, (node.source.elements // width, width))
    return replace(node, operator="ScatterND", inputs=(data, rows, node.operand(2)))


def _loop(node: Node, combine: Callable[[Expr, Expr], Expr]) -> Any:
    """A PrimFunc that copies the data, and then writes the updates in order."""
    tensors, shape = [*map(node.operand, range(3)), node.result], node.source.shape
    x, indices, updates, y = (
        buffer(name, tensor.dtype, tensor.elements)
        for name, tensor in zip(("x", "indices", "updates", "y"), tensors, strict=True)
    )
    is_nd, nest, strides = node.operator == "ScatterND", Nest(), runs_of(shape)
    axes = range(tensors[1].shape[-1]) if is_nd else [node.axis(0)]
    outer = tensors[1].shape[:-1] if is_nd else tensors[1].shape
    width = math.prod(shape[len(axes) :]) if is_nd else 1
    with nest.loop("i0", node.source.elements) as i:
        nest.store(y, i, x[i])
    with ExitStack() as loops:
        steps = [loops.enter_context(nest.loop(f"i{at}", extent)) for at, extent in enumerate(outer)]
        row, place = offset(runs_of(outer), steps), [0] * len(shape) if is_nd else steps
        for at, axis in enumerate(axes):
            bounded = tirx.max(tirx.min(indices[row * len(axes) + at], shape[axis] - 1), -shape[axis])
            index = nest.let("index", bounded.astype("int32"))
            place[axis] = tirx.Select(index < 0, index + shape[axis], index)
        start = offset(strides, place)
        with nest.loop("i9", width) as i:
            nest.store(y, start + i, combine(y[start + i], updates[row * width + i]))
    return nest.function([x, indices, updates, y]).with_attr("op_pattern", _OPAQUE)
