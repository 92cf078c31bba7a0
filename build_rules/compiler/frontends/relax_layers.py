"""Find the layers of a Relax function for which we have kernels: convolutions, dense layers and reshapes."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import tvm
from tvm import relax

from build_rules.compiler.graph import UNCLAMPED, Array, Conv, Dense, Filters, Reshape, Shape, Window

_RESHAPES = {"relax.reshape", "relax.flatten", "relax.squeeze", "relax.expand_dims", "relax.nn.batch_flatten"}


@dataclass(frozen=True)
class Match:
    operator: Conv | Dense | Reshape
    source: Any
    variables: tuple[Any, ...]  # The bindings that the layer replaces. The last is its output.


def find_layers(bindings: Sequence[Any], only_user: Mapping[Any, Any]) -> Iterator[Match]:
    """`only_user` gives the binding that reads a variable, for each variable that is read just once."""
    for binding in bindings:
        call, variable = binding.value, binding.var
        if not operator_name(call) or static_shape(variable) is None or static_shape(call.args[0]) is None:
            continue
        if operator_name(call) in _RESHAPES:
            yield Match(Reshape(), call.args[0], (variable,))
        elif operator := _conv(call) or _dense(call):
            channel_axis = 1 if isinstance(operator, Conv) and operator.channels_first else -1
            variables = [variable]
            while (user := only_user.get(variables[-1])) is not None:
                filters = _absorb(operator.filters, user.value, variables[-1], channel_axis)
                if filters is None:
                    break
                operator = replace(operator, filters=filters)
                variables.append(user.var)
            yield Match(operator, call.args[0], tuple(variables))


def operator_name(expression: Any) -> str:
    is_operator = isinstance(expression, relax.Call) and isinstance(expression.op, tvm.ir.Op) and expression.args
    return str(expression.op.name) if is_operator else ""


def static_shape(expression: Any) -> Shape | None:
    return type_shape(expression.ty)


def type_shape(tensor_type: Any) -> Shape | None:
    if not isinstance(tensor_type, relax.TensorType) or not isinstance(tensor_type.shape, relax.ShapeExpr):
        return None
    extents = tensor_type.shape.values
    return tuple(map(int, extents)) if all(isinstance(extent, tvm.tirx.IntImm) for extent in extents) else None


def constant(expression: Any) -> Array | None:
    if isinstance(expression, tvm.ir.GenericConst) and isinstance(expression.ty, relax.TensorType):
        return np.asarray(expression.value.numpy())
    return None


def _float_weights(call: Any) -> Array | None:
    weights = constant(call.args[1])
    return weights if weights is not None and weights.dtype == np.float32 else None


def _plain(weights: Array) -> Filters:
    return Filters(weights, np.zeros(len(weights), np.float32), UNCLAMPED)


def _conv(call: Any) -> Conv | None:
    if operator_name(call) not in ("relax.nn.conv1d", "relax.nn.conv2d") or (weights := _float_weights(call)) is None:
        return None
    attrs = call.attrs
    if attrs.data_layout not in ("NCW", "NWC", "NCHW", "NHWC") or attrs.out_layout != attrs.data_layout:
        return None
    layout = str(attrs.kernel_layout)
    stride, dilation, padding = (list(map(int, field)) for field in (attrs.strides, attrs.dilation, attrs.padding))
    if "H" not in layout:  # Treat a 1-D input as an image of one row.
        weights, layout, stride, dilation, padding = (
            weights[None],
            f"H{layout}",
            [1, *stride],
            [1, *dilation],
            [0, *padding],
        )
    weights = weights.transpose([layout.index(axis) for axis in "OHWI"])
    window = Window(weights.shape[1:3], (stride[0], stride[1]), (dilation[0], dilation[1]), (padding[0], padding[1]))
    return Conv(_plain(weights), window, int(attrs.groups), channels_first=attrs.data_layout[1] == "C")


def _dense(call: Any) -> Dense | None:
    if operator_name(call) != "relax.matmul" or (weights := _float_weights(call)) is None or weights.ndim != 2:
        return None
    return Dense(_plain(weights.T[:, None, None, :]))


def _absorb(filters: Filters, call: Any, sums: Any, channel_axis: int) -> Filters | None:
    """Fold `call` into the filters if it shifts, scales or clamps each channel of `sums`. Otherwise return None."""
    name = operator_name(call)
    if not name or filters.clamp != UNCLAMPED:
        return None
    if name == "relax.nn.relu":
        return replace(filters, clamp=(0, math.inf))
    if name == "relax.clip" and all(isinstance(limit, tvm.tirx.FloatImm | tvm.tirx.IntImm) for limit in call.args[1:]):
        return replace(filters, clamp=(float(call.args[1].value), float(call.args[2].value)))
    if name not in ("relax.add", "relax.subtract", "relax.multiply", "relax.divide"):
        return None

    first, second = call.args
    if name in ("relax.add", "relax.multiply") and second.same_as(sums):
        first, second = second, first
    terms = _by_channel(constant(second), static_shape(sums) or (), channel_axis)
    if terms is None:
        return None
    if name in ("relax.add", "relax.subtract"):
        return replace(filters, bias=filters.bias + (terms if name == "relax.add" else -terms))
    if not (np.isfinite(terms) & (terms != 0)).all():
        return None
    apply = np.multiply if name == "relax.multiply" else np.divide
    return replace(filters, weights=apply(filters.weights, terms[:, None, None, None]), bias=apply(filters.bias, terms))


def _by_channel(array: Array | None, shape: Shape, channel_axis: int) -> Array | None:
    """Return one number for each channel, or None if `array`, broadcast to `shape`, varies along another axis."""
    if array is None or array.ndim > len(shape):
        return None
    extents = (1,) * (len(shape) - array.ndim) + array.shape
    if array.size != extents[channel_axis] or array.size not in (1, shape[channel_axis]):
        return None
    return np.broadcast_to(array.ravel(), shape[channel_axis])
