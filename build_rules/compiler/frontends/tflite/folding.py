"""Evaluate at compile time the nodes that depend only on shapes and constants.

For a model with a free batch size, the converter computes the argument of a RESHAPE or a TRANSPOSE_CONV from SHAPE.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from build_rules.compiler.frontends.refusals import Malformed, Unsupported
from build_rules.compiler.frontends.tflite.file import MOST_ELEMENTS, Node
from build_rules.compiler.frontends.tflite.layout import slice_ranges, strided_ranges
from build_rules.compiler.graph import Array, Shape

_INDICES = ("int32", "int64")


def _take(data: Array, ranges: Sequence[range], shape: Shape) -> Array:
    return data[np.ix_(*map(list, ranges))].reshape(shape)


def _fill(node: Node, shape: Array, value: Array) -> Array:
    (output,) = node.outputs
    if math.prod(shape.tolist()) > (MOST_ELEMENTS if output.is_free else math.prod(output.shape)):
        raise Malformed
    return np.full(shape, value)


def _reshape(node: Node, data: Array, *_: Array) -> Array:
    return data.reshape(node.outputs[0].shape)


def _product(node: Node, data: Array, axes: Array) -> Array:
    along = tuple(axes.ravel().tolist())
    return np.asarray(data.prod(along, keepdims=True) if node.options.get("KeepDims") else data.prod(along))


# Each takes the node and its inputs' data. All but SHAPE and FILL are folded only where they give plain integers.
FOLDED: dict[str, Callable[..., Array]] = {
    "ADD": lambda node, a, b: a + b,
    "CAST": lambda node, data: data,
    "CONCATENATION": lambda node, *parts: np.concatenate(parts, node.options.get("Axis", 0)),
    "EXPAND_DIMS": _reshape,
    "FILL": _fill,
    "FLOOR_DIV": lambda node, a, b: a // b,
    "GATHER": lambda node, data, indices: np.take(data, indices, node.options.get("Axis", 0)),
    "MUL": lambda node, a, b: a * b,
    "PACK": lambda node, *parts: np.stack(parts, node.options.get("Axis", 0)),
    "REDUCE_PROD": _product,
    "RESHAPE": _reshape,
    "SHAPE": lambda node, shape: shape,
    "SLICE": lambda node, data, *_: _take(data, *slice_ranges(node, data.shape)),
    "SQUEEZE": _reshape,
    "STRIDED_SLICE": lambda node, data, *_: _take(data, *strided_ranges(node, data.shape)),
    "SUB": lambda node, a, b: a - b,
}


def evaluate(node: Node) -> Array | None:
    """Return a node's constant result, or None. A malformed node also gives None, and is refused later by name."""
    if node.operator not in FOLDED or len(node.outputs) != 1:
        return None
    (output,), inputs = node.outputs, list(filter(None, node.inputs))
    arguments = [np.array(tensor.shape) if node.operator == "SHAPE" else tensor.data for tensor in inputs]
    if any(argument is None for argument in arguments) or node.options.get("FusedActivationFunction"):
        return None
    if node.operator == "FILL":
        if not inputs or not inputs[-1].value.has_units_of(output.value):
            return None
    elif output.dtype not in _INDICES or any(tensor.scales for tensor in inputs if node.operator != "SHAPE"):
        return None
    try:
        with np.errstate(all="raise"):
            data = np.asarray(FOLDED[node.operator](node, *arguments)).astype(output.dtype)
    except (Malformed, Unsupported, TypeError, ValueError, IndexError, FloatingPointError):
        return None
    return data if data.shape == output.shape or output.is_free else None
