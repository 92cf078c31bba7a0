"""Quantised TFLite operators that compute without weights.

Cited paths are under tensorflow/lite/ in tflite-micro.
"""

import math
from typing import Literal

import numpy as np

from build_rules.compiler.frontends.refusals import Malformed, Unsupported
from build_rules.compiler.frontends.tflite.file import Node, Tensor
from build_rules.compiler.frontends.tflite.operands import (
    BYTES,
    axis_of,
    check_factor,
    check_same_scale,
    fused_clamp,
    layer,
    operand,
    result,
    setting,
    window,
)
from build_rules.compiler.graph import (
    MOST_CLASSES,
    Add,
    ArgExtreme,
    Convert,
    Extreme,
    Layer,
    Multiply,
    Pool,
    Precision,
    Prelu,
    Reduce,
    Softmax,
    Subtract,
)
from build_rules.compiler.integers import limits


def _broadcast(node: Node) -> tuple[Tensor, Tensor, Tensor]:
    a = operand(node, 0)
    b = operand(node, 1, [a.dtype])
    try:
        return a, b, result(node, [a.dtype], np.broadcast_shapes(a.shape, b.shape))
    except ValueError:
        raise Malformed(f"cannot broadcast {list(a.shape)} with {list(b.shape)}") from None


def add_or_subtract(kind: type[Add | Subtract], node: Node) -> list[Layer]:
    a, b, output = _broadcast(node)
    if max(a.scales[0], b.scales[0]) >= 2**19 * output.scales[0]:  # Source: micro/kernels/add_common.cc.
        raise Unsupported("with an output scale 2^19 times finer than an input's")
    return layer(node, kind(fused_clamp(node, output)), a, b)


def _precision(output: Tensor) -> Precision:
    """LiteRT, which is the reference for uint8, multiplies scales as floats."""
    return "float32" if output.dtype == "uint8" else "float64"


def multiply(node: Node) -> list[Layer]:
    a, b, output = _broadcast(node)
    check_factor(a.scales[0] * b.scales[0] / output.scales[0], 2**16)
    return layer(node, Multiply(fused_clamp(node, output), _precision(output)), a, b)


def prelu(node: Node) -> list[Layer]:
    source, slopes, output = _broadcast(node)
    check_factor(source.scales[0] / output.scales[0])
    check_factor(source.scales[0] * slopes.scales[0] / output.scales[0], 2**16)
    return layer(node, Prelu(_precision(output)), source, slopes)


def extreme(kind: Literal["max", "min"], node: Node) -> list[Layer]:
    a, b, output = _broadcast(node)
    check_same_scale(a, output)
    check_same_scale(b, output)
    return layer(node, Extreme(kind), a, b)


def pool(kind: Literal["average", "max"], node: Node) -> list[Layer]:
    source = operand(node, 0, rank=4)
    slide, size = window(node, source.shape, (node.options.get("FilterHeight", 0), node.options.get("FilterWidth", 0)))
    output = result(node, [source.dtype], (source.shape[0], *size, source.shape[3]))
    check_same_scale(source, output)
    return layer(node, Pool(kind, slide, fused_clamp(node, output)), source)


def reduce(kind: Literal["mean", "sum", "max", "min"], node: Node) -> list[Layer]:
    """Source: micro/kernels/reduce_common.cc. An axis may be listed twice."""
    source = operand(node, 0)
    axes = sorted({axis_of(number, len(source.shape)) for number in setting(node, 1, "axes")})
    if node.options.get("KeepDims"):
        shape = tuple(1 if axis in axes else size for axis, size in enumerate(source.shape))
    else:
        shape = tuple(size for axis, size in enumerate(source.shape) if axis not in axes)
    output = result(node, [source.dtype], shape)
    count = math.prod(source.shape[axis] for axis in axes)
    if kind in ("max", "min"):
        check_same_scale(source, output)
    elif count >= 2**23:
        raise Unsupported("over so many elements that their sum could overflow")
    else:
        check_factor(source.scales[0] / output.scales[0], 2**8 * (count if kind == "sum" else 2))
    return layer(node, Reduce(kind, tuple(axes)), source)


def arg_extreme(kind: Literal["max", "min"], node: Node) -> list[Layer]:
    source = operand(node, 0)
    axis = axis_of(setting(node, 1, "an axis", count=1)[0], len(source.shape))
    result(node, ["int32", "int64"], source.shape[:axis] + source.shape[axis + 1 :])
    return layer(node, ArgExtreme(kind, axis), source)


def softmax(node: Node) -> list[Layer]:
    """Source: CalculateSoftmaxParams in micro/kernels/softmax_common.cc."""
    source = operand(node, 0)
    output = result(node, [source.dtype], source.shape).value
    beta, (least, _) = node.options.get("Beta", 0.0), limits(source.dtype)
    if (output.scale, output.zero_point) != (1 / 256, least):
        raise Unsupported(f"with an output other than scale 1/256 and zero point {least}")
    if not source.shape or source.shape[-1] > MOST_CLASSES:
        raise Unsupported(f"over a scalar or more than {MOST_CLASSES:,} classes")
    if not beta * source.scales[0] > 2**-26:
        raise Unsupported("with beta times the input's scale at or below 2^-26")
    return layer(node, Softmax(beta), source)


def quantize(node: Node) -> list[Layer]:
    source = operand(node, 0, (*BYTES, "float32"))
    output = result(node, BYTES, source.shape)
    if source.dtype != "float32":
        check_factor(source.scales[0] / output.scales[0])
    return layer(node, Convert(), source)


def dequantize(node: Node) -> list[Layer]:
    source = operand(node, 0)
    result(node, ["float32"], source.shape)
    return layer(node, Convert(), source)
