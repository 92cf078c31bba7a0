"""Quantised TFLite operators that combine tensors element by element, or change their scale.

Cited paths are under tensorflow/lite/ in tflite-micro.
"""

import math
from typing import Literal

import numpy as np

from build_rules.compiler.frontends.refusals import Malformed, Unsupported
from build_rules.compiler.frontends.tflite.file import Node, Tensor
from build_rules.compiler.frontends.tflite.operands import (
    check_factor,
    check_same_scale,
    check_symmetric,
    fused_clamp,
    layer,
    operand,
    required,
    result,
    span,
)
from build_rules.compiler.graph import (
    MOST_ADDENDS,
    QUANTISED,
    Add,
    AddMany,
    Compare,
    Convert,
    Divide,
    Extreme,
    Layer,
    Multiply,
    Precision,
    Prelu,
    SquaredDifference,
    Subtract,
)


def _broadcast(node: Node, second: str | None = None, output: str | None = None) -> tuple[Tensor, Tensor, Tensor]:
    """`second` and `output` are the dtypes that differ from the first input's."""
    check_symmetric(node)
    a = operand(node, 0)
    b = operand(node, 1, [second or a.dtype])
    try:
        return a, b, result(node, [output or a.dtype], np.broadcast_shapes(a.shape, b.shape))
    except ValueError:
        raise Malformed(f"cannot broadcast {list(a.shape)} with {list(b.shape)}") from None


def check_sum(output: Tensor, *terms: Tensor) -> None:
    """Source: micro/kernels/add_common.cc."""
    bits = 14 if output.dtype == "int16" else 19
    if max(term.scales[0] for term in terms) >= 2**bits * output.scales[0]:
        raise Unsupported(f"with an output scale 2^{bits} times finer than an input's")


def check_summable(term: Tensor) -> None:
    """No interpreter gets these sums right, so nothing could verify ours. The converter leaves them in float."""
    if term.value.zero_point:
        raise Unsupported("with an input zero point other than 0, which TFLite Micro subtracts once too often")


def add_or_subtract(kind: type[Add | Subtract], node: Node) -> list[Layer]:
    a, b, output = _broadcast(node)
    check_sum(output, a, b)
    return layer(node, kind(fused_clamp(node, output)), a, b)


def add_many(node: Node) -> list[Layer]:
    terms = [operand(node, at) for at in range(max(len(node.inputs), 2))]
    if len(terms) > MOST_ADDENDS:
        raise Unsupported(f"with more than {MOST_ADDENDS} inputs")
    for term in terms:
        check_sum(result(node, [term.dtype], term.shape), term)
        check_same_scale(term, terms[0])
        check_summable(term)
    return layer(node, AddMany(), *terms)


def squared_difference(node: Node) -> list[Layer]:
    a, b, output = _broadcast(node)
    check_factor(max(a.scales[0], b.scales[0]) ** 2 / output.scales[0], 4 * span(a) ** 2)
    return layer(node, SquaredDifference(), a, b)


def divide(node: Node) -> list[Layer]:
    a, b, output = _broadcast(node)
    check_factor(a.scales[0] / b.scales[0] / output.scales[0])
    return layer(node, Divide(fused_clamp(node, output)), a, b)


def compare(kind: Literal["eq", "ne", "lt", "le", "gt", "ge"], node: Node) -> list[Layer]:
    a, b, _ = _broadcast(node, output="bool")
    return layer(node, Compare(kind), a, b)


def _precision(output: Tensor) -> Precision:
    """LiteRT, which is the reference for uint8, multiplies scales as floats."""
    return "float32" if output.dtype == "uint8" else "float64"


def multiply(node: Node) -> list[Layer]:
    a, b, output = _broadcast(node)
    check_factor(a.scales[0] * b.scales[0] / output.scales[0], span(a) * span(b))
    return layer(node, Multiply(fused_clamp(node, output), _precision(output)), a, b)


def prelu(node: Node) -> list[Layer]:
    source, slopes, output = _broadcast(node, second="int8" if required(node, 0).dtype == "int16" else None)
    check_factor(source.scales[0] / output.scales[0], span(source))
    check_factor(source.scales[0] * slopes.scales[0] / output.scales[0], span(source) * span(slopes))
    return layer(node, Prelu(_precision(output)), source, slopes)


def extreme(kind: Literal["max", "min"], node: Node) -> list[Layer]:
    a, b, output = _broadcast(node)
    check_same_scale(a, output)
    check_same_scale(b, output)
    return layer(node, Extreme(kind), a, b)


def quantize(node: Node) -> list[Layer]:
    """Source: micro/kernels/quantize_common.cc."""
    source = operand(node, 0, (*QUANTISED, "int32", "float32"))
    output = result(node, (*QUANTISED, "int32") if source.is_quantised else QUANTISED, source.shape)
    for tensor in (source, output):
        if tensor.dtype != "float32" and not 0 < tensor.value.scale < math.inf:
            raise Unsupported(f"with {tensor.dtype} that does not have one scale")
        if tensor.dtype == "int32" and abs(tensor.value.zero_point) > (0 if tensor is source else 2**29):
            raise Unsupported(f"with int32 whose zero point is {tensor.value.zero_point}")
    if source.dtype != "float32" and source.scales != output.scales:
        check_factor(source.scales[0] / output.scales[0], 2**30 if source.dtype == "int32" else span(source))
    return layer(node, Convert(), source)


def dequantize(node: Node) -> list[Layer]:
    source = operand(node, 0)
    result(node, ["float32"], source.shape)
    return layer(node, Convert(), source)
