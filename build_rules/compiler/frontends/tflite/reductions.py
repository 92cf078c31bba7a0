"""Quantised TFLite operators that combine the elements of a window, or those along some axes.

Cited paths are under tensorflow/lite/ in tflite-micro.
"""

import math
from typing import Literal

from build_rules.compiler.frontends.refusals import Malformed, Unsupported
from build_rules.compiler.frontends.tflite.arithmetic import check_sum, check_summable
from build_rules.compiler.frontends.tflite.file import Node, Tensor
from build_rules.compiler.frontends.tflite.operands import (
    axis_of,
    check_factor,
    check_same_scale,
    check_symmetric,
    check_units,
    checked,
    fused_clamp,
    layer,
    operand,
    result,
    setting,
    shaped,
    span,
    window,
)
from build_rules.compiler.graph import (
    MOST_CLASSES,
    MOST_SQUARES,
    QUANTISED,
    ArgExtreme,
    Layer,
    LogSoftmax,
    Normalise,
    Pool,
    Product,
    Reduce,
    RunningSum,
    Softmax,
    TopK,
)
from build_rules.compiler.integers import limits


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


def running_sum(node: Node) -> list[Layer]:
    source = operand(node, 0)
    axis = axis_of(setting(node, 1, "an axis", count=1)[0], len(source.shape))
    check_sum(result(node, [source.dtype], source.shape), source)
    check_summable(source)
    _check_count(source, source.shape[axis])
    return layer(node, RunningSum(axis, bool(node.options.get("Exclusive")), bool(node.options.get("Reverse"))), source)


def _check_count(source: Tensor, count: int) -> None:
    if count * span(source) >= 2**31:
        raise Unsupported("over so many elements that their sum could overflow")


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
