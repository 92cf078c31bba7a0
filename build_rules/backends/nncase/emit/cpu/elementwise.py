"""Operators that compute each element by itself. Variants are listed as in include/nncase/runtime/datatypes.h."""

import math

import numpy as np

from build_rules.backends.nncase.emit.loops import CpuLayer, loop
from build_rules.backends.nncase.emit.memory import View
from build_rules.backends.nncase.emit.operands import FLOAT32, UINT8, Operands
from build_rules.model.convert.kmodel.container import require

_UNARY = (
    *("abs", "acos", "asin", "ceil", "cos", "exp", "floor", "log", "neg", "round", "rsqrt", "sign", "sin", "sqrt"),
    *("square", "tanh", "bitwise_not", "logical_not", "erf"),
)
_BINARY = (
    *("add", "sub", "mul", "div", "min", "max", "pow", "floor_div", "floor_mod"),
    *("bitwise_and", "bitwise_or", "bitwise_xor", "logical_and", "logical_or", "logical_xor"),
)
_COMPARISONS = ("equal", "not_equal", "greater", "greater_equal", "less", "less_equal")
# nncase's own runtime has no kernel for these.
_WITHOUT_KERNEL = {"bitwise_not", *_BINARY[7:12], *_BINARY[13:]}


def _each(operator: str, x: View, y: View, **arguments: View | int | float) -> CpuLayer:
    return CpuLayer(operator, x, y, (loop(operator, y.shape, x=x, **arguments, y=y),))


def quantize(take: Operands, source: int, result: int, shape: int, x_strides: int, y_strides: int) -> CpuLayer:
    x, y = take.tensor(source, shape, x_strides), take.tensor(result, shape, y_strides)
    take.supported_if(source == FLOAT32 and y.dtype in ("int8", "uint8"), f"from {x.dtype} to {y.dtype}")
    scale, bias, limits = take.instruction.real(), take.instruction.real(), np.iinfo(y.dtype)
    return _each("quantize", x, y, scale=scale, bias=bias, low=limits.min, high=limits.max)


def dequantize(take: Operands, source: int, result: int, shape: int, x_strides: int, y_strides: int) -> CpuLayer:
    x, y = take.tensor(source, shape, x_strides), take.tensor(result, shape, y_strides)
    return _each("dequantize", x, y, scale=take.instruction.real(), bias=take.instruction.real())


def convert(take: Operands, source: int, result: int, shape: int, x_strides: int, y_strides: int) -> CpuLayer:
    return _each("convert", take.tensor(source, shape, x_strides), take.tensor(result, shape, y_strides))


def lut1d(take: Operands, dtype: int, shape: int, x_strides: int, y_strides: int, length: int) -> CpuLayer:
    require(dtype == UINT8 and length == 256, "a look-up table is not one of 256 bytes")
    x, table = take.tensor(dtype, shape, x_strides), take.view(dtype, (length,))
    y = take.tensor(dtype, shape, y_strides)
    return _each("look_up", x, y, table=table.along(()))


def sigmoid(take: Operands, dtype: int, shape: int, x_strides: int, y_strides: int) -> CpuLayer:
    take.require_float(dtype)
    return _each("sigmoid", take.tensor(dtype, shape, x_strides), take.tensor(dtype, shape, y_strides))


def unary(take: Operands, dtype: int, shape: int, x_strides: int, y_strides: int, variant: int) -> CpuLayer:
    take.require_float(dtype)
    operator = take.choice(variant, _UNARY)
    take.supported_if(operator not in _WITHOUT_KERNEL, operator)
    return _each(operator, take.tensor(dtype, shape, x_strides), take.tensor(dtype, shape, y_strides))


def binary(take: Operands, dtype: int, *fields: int) -> CpuLayer:
    x, other, y = (take.tensor(dtype, *fields[at : at + 2]) for at in (0, 2, 4))
    variant, low, high = fields[6:]
    operator = take.choice(variant, _BINARY)
    take.supported_if(operator not in _WITHOUT_KERNEL, operator)
    loops = [loop(operator, y.shape, x=x, other=other, y=y)]
    if (low, high) != (-math.inf, math.inf):
        loops.append(loop("clamp", y.shape, y=y, low=low, high=high))
    return CpuLayer(operator, x, y, tuple(loops))


def compare(take: Operands, dtype: int, *fields: int) -> CpuLayer:
    x, other, y = take.tensor(dtype, *fields[:2]), take.tensor(dtype, *fields[2:4]), take.tensor(UINT8, *fields[4:6])
    return _each(take.choice(fields[6], _COMPARISONS), x, y, other=other)


def ternary(take: Operands, dtype: int, *fields: int) -> CpuLayer:
    take.require_float(dtype)
    condition, x, other = (take.tensor(dtype, *fields[at : at + 2]) for at in (0, 2, 4))
    rank = max(len(each.shape) for each in (condition, x, other))
    shapes = [(1,) * (rank - len(each.shape)) + each.shape for each in (condition, x, other)]
    y = take.view(dtype, tuple(map(max, *shapes)), fields[6])
    return _each("where", x, y, other=other, condition=condition)
