"""Quantised TFLite operators that compute without weights.

Cited paths are under tensorflow/lite/ in tflite-micro.
"""

import math
from typing import Literal

import numpy as np

from build_rules.compiler.frontends.refusals import Malformed, Unsupported
from build_rules.compiler.frontends.tflite.file import Node, Tensor
from build_rules.compiler.frontends.tflite.operands import (
    QUANTISED,
    axis_of,
    check_factor,
    check_same_scale,
    check_symmetric,
    check_units,
    checked,
    fused_clamp,
    layer,
    operand,
    required,
    result,
    setting,
    shaped,
    span,
    window,
)
from build_rules.compiler.graph import (
    MOST_ADDENDS,
    MOST_CLASSES,
    MOST_SQUARES,
    Add,
    AddMany,
    ArgExtreme,
    Compare,
    Convert,
    Divide,
    Extreme,
    Layer,
    LogSoftmax,
    Multiply,
    Normalise,
    Pool,
    Precision,
    Prelu,
    Product,
    Reduce,
    RunningSum,
    Softmax,
    SquaredDifference,
    Subtract,
    TopK,
)
from build_rules.compiler.integers import limits


def _broadcast(node: Node, second: str | None = None, output: str | None = None) -> tuple[Tensor, Tensor, Tensor]:
    """`second` and `output` are the dtypes that differ from the first input's."""
    check_symmetric(node)
    a = operand(node, 0)
    b = operand(node, 1, [second or a.dtype])
    try:
        return a, b, result(node, [output or a.dtype], np.broadcast_shapes(a.shape, b.shape))
    except ValueError:
        raise Malformed(f"cannot broadcast {list(a.shape)} with {list(b.shape)}") from None


def _check_sum(output: Tensor, *terms: Tensor) -> None:
    """Source: micro/kernels/add_common.cc."""
    bits = 14 if output.dtype == "int16" else 19
    if max(term.scales[0] for term in terms) >= 2**bits * output.scales[0]:
        raise Unsupported(f"with an output scale 2^{bits} times finer than an input's")


def _check_summable(term: Tensor) -> None:
    """No interpreter gets these sums right, so nothing could verify ours. The converter leaves them in float."""
    if term.value.zero_point:
        raise Unsupported("with an input zero point other than 0, which TFLite Micro subtracts once too often")


def add_or_subtract(kind: type[Add | Subtract], node: Node) -> list[Layer]:
    a, b, output = _broadcast(node)
    _check_sum(output, a, b)
    return layer(node, kind(fused_clamp(node, output)), a, b)


def add_many(node: Node) -> list[Layer]:
    terms = [operand(node, at) for at in range(max(len(node.inputs), 2))]
    if len(terms) > MOST_ADDENDS:
        raise Unsupported(f"with more than {MOST_ADDENDS} inputs")
    for term in terms:
        _check_sum(result(node, [term.dtype], term.shape), term)
        check_same_scale(term, terms[0])
        _check_summable(term)
    return layer(node, AddMany(), *terms)


def running_sum(node: Node) -> list[Layer]:
    source = operand(node, 0)
    axis = axis_of(setting(node, 1, "an axis", count=1)[0], len(source.shape))
    _check_sum(result(node, [source.dtype], source.shape), source)
    _check_summable(source)
    _check_count(source, source.shape[axis])
    return layer(node, RunningSum(axis, bool(node.options.get("Exclusive")), bool(node.options.get("Reverse"))), source)


def _check_count(source: Tensor, count: int) -> None:
    if count * span(source) >= 2**31:
        raise Unsupported("over so many elements that their sum could overflow")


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


def pool(kind: Literal["average", "max"], node: Node) -> list[Layer]:
    source = operand(node, 0, rank=4)
    slide, size = window(node, source.shape, (node.options.get("FilterHeight", 0), node.options.get("FilterWidth", 0)))
    output = result(node, [source.dtype], (source.shape[0], *size, source.shape[3]))
    check_same_scale(source, output)
    if kind == "average":
        _check_count(source, 2 * math.prod(map(min, slide.size, source.shape[1:3])))
    return layer(node, Pool(kind, slide, fused_clamp(node, output)), source)


def _reduced(node: Node) -> tuple[Tensor, Tensor, tuple[int, ...]]:
    """Return the input, the output and the axes. One may be listed twice, as in micro/kernels/reduce_common.cc."""
    check_symmetric(node)
    source = operand(node, 0)
    axes = sorted({axis_of(number, len(source.shape)) for number in setting(node, 1, "axes")})
    if node.options.get("KeepDims"):
        shape = tuple(1 if axis in axes else size for axis, size in enumerate(source.shape))
    else:
        shape = tuple(size for axis, size in enumerate(source.shape) if axis not in axes)
    return source, result(node, [source.dtype], shape), tuple(axes)


def product(node: Node) -> list[Layer]:
    source, output, axes = _reduced(node)
    count = math.prod(source.shape[axis] for axis in axes)
    check_factor(source.scales[0] / output.scales[0] ** (1 / count), 2**17)
    return layer(node, Product(axes), source)


def reduce(kind: Literal["mean", "sum", "max", "min"], node: Node) -> list[Layer]:
    source, output, axes = _reduced(node)
    count = math.prod(source.shape[axis] for axis in axes)
    if kind in ("max", "min"):
        check_same_scale(source, output)
    else:
        _check_count(source, count)
        check_factor(source.scales[0] / output.scales[0], span(source) * (count if kind == "sum" else 2))
    return layer(node, Reduce(kind, axes), source)


def arg_extreme(kind: Literal["max", "min"], node: Node) -> list[Layer]:
    source = operand(node, 0)
    axis = axis_of(setting(node, 1, "an axis", count=1)[0], len(source.shape))
    result(node, ["int32", "int64"], source.shape[:axis] + source.shape[axis + 1 :])
    return layer(node, ArgExtreme(kind, axis), source)


def top_k(node: Node) -> list[Layer]:
    source, (count,) = operand(node, 0, (*QUANTISED, "int32", "int64", "float32")), setting(node, 1, "a count", 1)
    if len(node.outputs) != 2 or not source.shape or not 0 <= count <= source.shape[-1]:
        raise Malformed(f"cannot take the greatest {count} of {list(source.shape)} to {len(node.outputs)} outputs")
    for output, dtype in zip(node.outputs, (source.dtype, "int32"), strict=True):
        shaped(checked(output, "output", [dtype]), (*source.shape[:-1], count))
    check_same_scale(source, node.outputs[0])
    return layer(node, TopK(), source)


def softmax(node: Node) -> list[Layer]:
    """Source: CalculateSoftmaxParams in micro/kernels/softmax_common.cc."""
    source, beta = operand(node, 0), node.options.get("Beta", 0.0)
    output = result(node, ["int8", "int16"] if source.dtype == "int8" else [source.dtype], source.shape)
    if source.dtype == "int16":
        check_symmetric(node)
        check_units(output, 2**15, 0)
        if not 0 < beta * source.scales[0] < 2:
            raise Unsupported("with beta times the input's scale outside 0 to 2")
    else:
        check_units(output, 256**output.value.element_bytes, limits(output.dtype)[0])
        _check_exponent(beta * source.scales[0])
    _check_row(source, MOST_CLASSES, "classes")
    return layer(node, Softmax(beta), source)


def log_softmax(node: Node) -> list[Layer]:
    source = operand(node, 0)
    check_units(result(node, [source.dtype], source.shape), 16, 127)
    _check_exponent(source.scales[0])
    _check_row(source, MOST_CLASSES, "classes")
    return layer(node, LogSoftmax(), source)


def normalise(node: Node) -> list[Layer]:
    source = operand(node, 0)
    check_units(result(node, [source.dtype], source.shape), 128, 0)
    if node.options.get("FusedActivationFunction"):
        raise Unsupported("with a fused activation")
    _check_row(source, MOST_SQUARES, "elements")
    return layer(node, Normalise(), source)


def _check_row(source: Tensor, most: int, what: str) -> None:
    if not source.shape or source.shape[-1] > most:
        raise Unsupported(f"over a scalar or more than {most:,} {what}")


def _check_exponent(step: float) -> None:
    if not step > 2**-26:
        raise Unsupported("with beta times the input's scale at or below 2^-26")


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
