"""Evaluate at compile time the nodes that depend only on shapes and constants.

For a model with a free batch size, the converter computes the argument of a RESHAPE or a TRANSPOSE_CONV from SHAPE.
"""

import math
import operator
from collections.abc import Callable, Sequence

import numpy as np

from build_rules.compiler.frontends.refusals import Malformed, Unsupported
from build_rules.compiler.frontends.tflite.file import MOST_ELEMENTS, Node, Tensor
from build_rules.compiler.frontends.tflite.layout import asked_shape, split_sizes
from build_rules.compiler.frontends.tflite.operands import required
from build_rules.compiler.frontends.tflite.slices import slice_ranges, strided_ranges
from build_rules.compiler.graph import Array, Shape

_INDICES = ("bool", "int32", "int64")


def _take(data: Array, ranges: Sequence[range], shape: Shape) -> Array:
    return data[np.ix_(*map(list, ranges))].reshape(shape)


def _fill(node: Node, shape: Array, value: Array) -> Array:
    (output,) = node.outputs
    if math.prod(shape.tolist()) > (MOST_ELEMENTS if output.is_free else math.prod(output.shape)):
        raise Malformed
    return np.full(shape, value)


def _pad(node: Node, data: Array, amounts: Array) -> Array:
    if tuple(data.shape + amounts.sum(axis=1)) != node.outputs[0].shape:
        raise Malformed
    return np.pad(data, amounts)


def _reshape(node: Node, data: Array, *_: Array) -> Array:
    (output,) = node.outputs
    return data.reshape(asked_shape(node, data.shape, output.shape) if output.is_free else output.shape)


def _product(node: Node, data: Array, axes: Array) -> Array:
    along = tuple(axes.ravel().tolist())
    return np.asarray(data.prod(along, keepdims=True) if node.options.get("KeepDims") else data.prod(along))


def _range(node: Node, start: Array, stop: Array, step: Array) -> Array:
    numbers = range(start.item(), stop.item(), step.item())
    if len(numbers) > MOST_ELEMENTS:
        raise Malformed
    return np.arange(numbers.start, numbers.stop, numbers.step)


def real_values(constant: Tensor) -> Array:
    """A constant of any type as float32. Source: kernels/internal/reference/dequantize.h."""
    assert constant.data is not None
    if not constant.is_quantised:
        return constant.data.astype(np.float32)
    along = [-1 if axis == constant.channel_axis else 1 for axis in range(constant.data.ndim)]
    units = constant.scales, constant.zero_points or (0,)
    scales, zero_points = (np.reshape(each, along if len(each) > 1 else ()) for each in units)
    return np.asarray((constant.data - zero_points) * scales, np.float32)


def _numpy(function: Callable[..., Array]) -> Callable[..., Array]:
    return lambda node, *operands: function(*operands)


# Each takes the node and its inputs' data.
FOLDED: dict[str, Callable[..., Array]] = {
    "ADD": _numpy(operator.add),
    "BROADCAST_ARGS": lambda node, a, b: np.array(np.broadcast_shapes(tuple(a), tuple(b))),
    "CAST": lambda node, data: data,
    "CONCATENATION": lambda node, *parts: np.concatenate(parts, node.options.get("Axis", 0)),
    "DENSIFY": lambda node, data: data,
    "DEQUANTIZE": lambda node, data: real_values(required(node, 0)),
    "EQUAL": _numpy(operator.eq),
    "EXPAND_DIMS": _reshape,
    "FILL": _fill,
    "FLOOR_DIV": _numpy(operator.floordiv),
    "FLOOR_MOD": _numpy(operator.mod),
    "GATHER": lambda node, data, indices: np.take(data, indices, node.options.get("Axis", 0)),
    "GREATER": _numpy(operator.gt),
    "GREATER_EQUAL": _numpy(operator.ge),
    "LESS": _numpy(operator.lt),
    "LESS_EQUAL": _numpy(operator.le),
    "LOGICAL_AND": _numpy(operator.and_),
    "MAXIMUM": _numpy(np.maximum),
    "MINIMUM": _numpy(np.minimum),
    "MUL": _numpy(operator.mul),
    "NEG": _numpy(operator.neg),
    "PACK": lambda node, *parts: np.stack(parts, node.options.get("Axis", 0)),
    "PAD": _pad,
    "RANGE": _range,
    "RANK": lambda node, shape: np.array(len(shape)),
    "REDUCE_PROD": _product,
    "RESHAPE": _reshape,
    "SHAPE": lambda node, shape: shape,
    "SLICE": lambda node, data, *_: _take(data, *slice_ranges(node, data.shape)),
    "SQUEEZE": _reshape,
    "STRIDED_SLICE": lambda node, data, *_: _take(data, *strided_ranges(node, data.shape)),
    "SUB": _numpy(operator.sub),
    "TRANSPOSE": lambda node, data, order: data.transpose(order),
    "ZEROS_LIKE": lambda node, shape: np.zeros(shape, node.outputs[0].dtype),
}
READ_ONLY_THE_SHAPE = ("RANK", "SHAPE", "ZEROS_LIKE")


def evaluate(node: Node) -> Array | None:
    """Return a node's constant result, or None. A malformed node also gives None, and is refused later by name."""
    if node.operator not in FOLDED or len(node.outputs) != 1:
        return None
    (output,), inputs = node.outputs, list(filter(None, node.inputs))
    arguments = [np.array(x.shape, int) if node.operator in READ_ONLY_THE_SHAPE else x.data for x in inputs]
    if not inputs or any(argument is None for argument in arguments) or not _is_exact(node, inputs):
        return None
    try:
        with np.errstate(all="raise"):
            data = np.asarray(FOLDED[node.operator](node, *arguments)).astype(output.dtype)
    except (Malformed, Unsupported, TypeError, ValueError, IndexError, FloatingPointError):
        return None
    return data if data.shape == output.shape or output.is_free else None


def split_shape(node: Node) -> list[Array] | None:
    """The parts into which a SPLIT_V cuts constant integers, or None. tf.signal.frame splits a shape."""
    if node.operator != "SPLIT_V" or (source := required(node, 0)).data is None or source.dtype not in _INDICES:
        return None
    axis, sizes = split_sizes(node, source.shape)
    return np.split(source.data, np.cumsum(sizes[:-1], dtype=int), axis)


def _is_exact(node: Node, inputs: Sequence[Tensor]) -> bool:
    """Arithmetic is folded only on plain integers, where no interpreter can round another way."""
    (output,) = node.outputs
    if node.operator in (*READ_ONLY_THE_SHAPE, "DENSIFY", "DEQUANTIZE"):
        return True
    if node.operator == "PAD":  # tf.signal pads its mel weights.
        return not output.scales
    if node.operator in ("EXPAND_DIMS", "FILL", "RESHAPE", "SQUEEZE", "TRANSPOSE"):
        source = inputs[-1 if node.operator == "FILL" else 0]
        return len(source.scales) < 2 and source.value.has_units_of(output.value)
    has_options = node.options.get("FusedActivationFunction") or node.options.get("BatchDims")
    return output.dtype in _INDICES and not has_options and not any(tensor.scales for tensor in inputs)
