"""Operators that combine the elements along some axes."""

import math
from dataclasses import replace

from build_rules.backends.nncase.emit.loops import CpuLayer, loop
from build_rules.backends.nncase.emit.memory import View, dense
from build_rules.backends.nncase.emit.operands import FLOAT32, Operands
from build_rules.model.convert.kmodel.container import Shape, require

REDUCTIONS = ("mean", "min", "max", "sum")  # reduce_op_t in include/nncase/runtime/datatypes.h.


def _reduced(take: Operands, x: View, axes: Shape, keep: int, dtype: int, strides: int) -> tuple[View, View]:
    """Return two views of the result: with its own shape, and with an extent of 1 on each reduced axis."""
    require(all(0 <= axis < len(x.shape) for axis in axes), "an axis is out of range")
    kept = tuple(1 if axis in axes else extent for axis, extent in enumerate(x.shape))
    others = tuple(extent for axis, extent in enumerate(x.shape) if axis not in axes)
    y = take.view(dtype, kept if keep else others, strides)
    steps = iter(y.strides)
    spread = tuple(0 if axis in axes and not keep else next(steps) for axis in range(len(kept)))
    return y, replace(y, shape=kept, strides=spread)


def _rows(view: View, axis: int) -> View:
    """Return a view of the first element of each row along an axis."""
    return view.along([each for each in range(len(view.shape)) if each != axis])


def _axis(x: View, axis: int) -> int:
    require(-len(x.shape) <= axis < len(x.shape), "an axis is out of range")
    return axis % len(x.shape)


def reduce(take: Operands, dtype: int, *fields: int) -> CpuLayer:
    shape, x_strides, y_strides, variant, axes, keep = fields
    take.require_float(dtype)
    x, kind = take.tensor(dtype, shape, x_strides), take.choice(variant, REDUCTIONS)
    result, y = _reduced(take, x, take.instruction.shape(axes), keep, dtype, y_strides)
    start = {"min": math.inf, "max": -math.inf}.get(kind, take.instruction.real())
    fold = "fold_sum" if kind == "mean" else f"fold_{kind}"
    loops = [loop("fill", y.shape, y=y, value=start), loop(fold, x.shape, x=x, y=y)]
    if kind == "mean":
        loops.append(loop("divide", y.shape, y=y, count=float(math.prod(x.shape) // math.prod(y.shape))))
    return CpuLayer(f"reduce_{kind}", x, result, tuple(loops))


def reduce_arg(take: Operands, dtype: int, *fields: int) -> CpuLayer:
    shape, x_strides, index_type, y_strides, variant, axes, keep, last = fields
    take.require_float(dtype)
    take.supported_if(len(take.instruction.shape(axes)) == 1, "along several axes")
    x, (axis,) = take.tensor(dtype, shape, x_strides), take.instruction.shape(axes)
    result, y = _reduced(take, x, (axis,), keep, index_type, y_strides)
    operator, sign = take.choice(variant, ("arg_min", "arg_max")), 1.0 if variant else -1.0
    rows, row = _rows(y, axis), {"count": x.shape[axis], "step": x.strides[axis], "sign": sign, "last": last}
    return CpuLayer(operator, x, result, (loop("arg_best", rows.shape, x=_rows(x, axis), y=rows, **row),))


def softmax(take: Operands, dtype: int, shape: int, x_strides: int, y_strides: int, axis: int, beta: float) -> CpuLayer:
    take.require_float(dtype)
    x, y = take.tensor(dtype, shape, x_strides), take.tensor(dtype, shape, y_strides)
    axis = _axis(x, axis)
    rows, row = _rows(y, axis), {"count": x.shape[axis], "x_step": x.strides[axis], "y_step": y.strides[axis]}
    return CpuLayer("softmax", x, y, (loop("softmax", rows.shape, x=_rows(x, axis), y=rows, beta=beta, **row),))


def layer_normalization(take: Operands, dtype: int, shape: int, axis: int, epsilon: float) -> CpuLayer:
    take.require_float(dtype)
    x = take.tensor(dtype, shape)
    axis = _axis(x, axis)
    count, outer = math.prod(x.shape[axis:]), range(axis)
    scale, bias, y = take.view(dtype, (count,)), take.view(dtype, (count,)), take.tensor(dtype, shape)
    rows = {"x": x.along(outer), "scale": scale.along(()), "bias": bias.along(()), "y": y.along(outer)}
    return CpuLayer("normalise", x, y, (loop("normalise", x.shape[:axis], **rows, count=count, epsilon=epsilon),))


def matmul(take: Operands, *fields: int) -> CpuLayer:
    x, other = take.tensor(FLOAT32, *fields[:2]), take.tensor(FLOAT32, *fields[2:4])
    require(min(len(x.shape), len(other.shape)) >= 2 and x.shape[-1] == other.shape[-2], "two shapes do not match")
    bias, result = take.view(FLOAT32, other.shape[-1:]), take.tensor(FLOAT32, *fields[4:6])
    take.supported_if(x.is_dense and other.is_dense and result.is_dense, "on parts of other tensors")
    (rows, count), columns, (low, high) = x.shape[-2:], other.shape[-1], fields[6:]
    left, right = (dense(v.block, v.dtype, (math.prod(v.shape[:-2]), *v.shape[-2:])) for v in (x, other))
    y = dense(result.block, result.dtype, (max(left.shape[0], right.shape[0]), rows, columns))
    starts = {
        "x": replace(left, shape=(*left.shape[:2], 1)),
        "other": replace(right, shape=(right.shape[0], 1, columns)),
    }
    product = loop("dot", y.shape, **starts, bias=bias, y=y, count=count, step=columns, low=low, high=high)
    return CpuLayer("matmul", x, result, (product,))
