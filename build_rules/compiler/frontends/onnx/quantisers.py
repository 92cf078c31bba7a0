"""Quantisation in Relax, for the forms that have no integer layer. Source: ONNX's Operators.md.

These are activations with several scales, and dynamic quantisation, which computes its scales in each run. The weights
of the last stay 8-bit.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from tvm import relax
from tvm.relax import op

from build_rules.compiler.frontends.onnx.formulas import real
from build_rules.compiler.frontends.onnx.model import Node
from build_rules.compiler.frontends.onnx.windows import image_shape, window_of
from build_rules.compiler.frontends.refusals import Unsupported


def quantize(builder: Any, node: Node, inputs: Sequence[Any]) -> Any:
    if node.result.dtype not in ("int8", "uint8", "int16", "uint16"):
        raise Unsupported(f"it gives {node.result.dtype}")
    return _rounded(op.astype(inputs[0], "float32"), *_grid(node, inputs, "float32"), node.result.dtype)


def dequantize(builder: Any, node: Node, inputs: Sequence[Any]) -> Any:
    scale, zero_point = _grid(node, inputs, "int32")
    return op.multiply(op.astype(op.subtract(op.astype(inputs[0], "int32"), zero_point), "float32"), scale)


def dynamic_quantize(builder: Any, node: Node, inputs: Sequence[Any]) -> Any:
    """As in onnxruntime's GetQuantizationParameter, a tensor of zeros gets a scale of 1."""
    zero, x = real(0), inputs[0]
    low, high = builder.emit(op.minimum(op.min(x), zero)), builder.emit(op.maximum(op.max(x), zero))
    scale = builder.emit(op.where(op.equal(low, high), real(1), (high - low) / real(255)))
    zero_point = builder.emit(op.round(op.clip(op.negative(low / scale), 0, 255)))
    results = _rounded(x, scale, zero_point, "uint8"), scale, op.astype(zero_point, "uint8")
    return relax.Tuple(list(map(builder.emit, results)))


def matmul_integer(builder: Any, node: Node, inputs: Sequence[Any]) -> Any:
    if (zero_points := node.optional(2)) and zero_points.elements > 1:
        raise Unsupported("it has several zero points for its first input")
    x = builder.emit(_centred(inputs[0], inputs[2]))
    sums = op.matmul(x, inputs[1], out_dtype="int32")
    if _is_zero(node, 3):
        return sums
    totals = op.sum(x, axis=-1, keepdims=node.operand(1).rank > 1)
    return op.subtract(sums, op.multiply(totals, op.astype(inputs[3], "int32")))


def conv_integer(builder: Any, node: Node, inputs: Sequence[Any]) -> Any:
    size, groups = node.operand(1).shape[2:], node.attributes.get("group", 1)
    (window, after), filters = window_of(node, size), image_shape(node.operand(1))
    x = builder.emit(op.reshape(_centred(inputs[0], inputs[2]), image_shape(node.source)))
    batch, _, *image = node.result.shape

    def convolve(weights: Any, channels: int) -> Any:
        padding = (*window.padding, *after)
        sums = op.nn.conv2d(x, weights, window.stride, padding, window.dilation, groups, out_dtype="int32")
        return op.reshape(sums, [batch, groups, channels // groups, math.prod(image)])

    sums = convolve(op.reshape(inputs[1], filters), filters[0])
    if not _is_zero(node, 3):
        shape = [groups, filters[0] // groups, 1] if node.operand(3).elements > 1 else [1]
        totals = convolve(relax.const(np.ones((groups, *filters[1:]), np.int8)), groups)
        sums = op.subtract(sums, op.multiply(totals, op.reshape(op.astype(inputs[3], "int32"), shape)))
    return op.reshape(sums, node.result.shape)


def _rounded(x: Any, scale: Any, zero_point: Any, dtype: str) -> Any:
    steps, limits = op.add(op.round(op.divide(x, scale)), zero_point), np.iinfo(dtype)
    return op.astype(op.minimum(op.maximum(steps, real(limits.min)), real(limits.max)), dtype)


def _grid(node: Node, inputs: Sequence[Any], zero_point_dtype: str) -> tuple[Any, Any]:
    """The scale and the zero point, in shapes that broadcast to the input's."""
    if node.attributes.get("block_size"):
        raise Unsupported("it has a scale for each block of an activation")
    count = node.operand(1).elements
    shape = [count, *[1] * (node.source.rank - node.axis(1) - 1)] if count > 1 else []
    if inputs[2] is None:
        return op.reshape(inputs[1], shape), relax.const(0, zero_point_dtype)
    return op.reshape(inputs[1], shape), op.reshape(op.astype(inputs[2], zero_point_dtype), shape)


def _centred(x: Any, zero_point: Any) -> Any:
    wide = op.astype(x, "int32")
    return wide if zero_point is None else op.subtract(wide, op.reshape(op.astype(zero_point, "int32"), []))


def _is_zero(node: Node, position: int) -> bool:
    return (tensor := node.optional(position)) is None or (tensor.data is not None and not tensor.data.any())
