"""The arithmetic around a sum of products. It is all that differs between a float and an integer convolution."""

import math
from collections.abc import Callable

import numpy as np
from tvm import te, tirx

from build_rules.compiler.graph import Array, Clamp, Filters, Value
from build_rules.compiler.integers import Multiplier
from build_rules.compiler.kernels.fixed_point import saturate, scale, scale_down, scale_once
from build_rules.compiler.kernels.kernel import CFunction, Expr, Tensor
from build_rules.compiler.kernels.weights import weight_scales
from build_rules.compiler.kernels.wide import WideRescaling, is_wide, sum_type


def clamp_float(value: Expr, clamp: Clamp) -> Expr:
    low, high = clamp
    if math.isfinite(low):
        value = tirx.max(value, tirx.const(low, "float32"))
    if math.isfinite(high):
        value = tirx.min(value, tirx.const(high, "float32"))
    return value


class FloatSums:
    """int8 weights are multiplied as they are, and each sum is then multiplied by their scale."""

    operand_type = "float32"
    sum_type = "float32"
    weights_have_zero_points = False
    c_functions: tuple[CFunction, ...] = ()

    def __init__(self, filters: Filters) -> None:
        self._clamp = filters.clamp
        self._bias = te.placeholder(filters.bias.shape, "float32", "bias")
        self.tables: tuple[Array, ...] = (filters.bias,)
        self.placeholders: tuple[Tensor, ...] = (self._bias,)
        self._scales = te.placeholder(filters.bias.shape, "float32", "scales") if filters.factors else None
        if self._scales is not None:
            self.tables += (weight_scales(filters),)
            self.placeholders += (self._scales,)

    def operand(self, element: Expr) -> Expr:
        return element

    def product(self, operand: Expr, weight: Expr) -> Expr:
        return operand * weight.astype("float32")

    def weight_zero_point(self, channel: Expr) -> Expr:
        return 0

    def finish(self, total: Expr, channel: Expr) -> Expr:
        scaled = total if self._scales is None else total * self._scales[channel]
        return clamp_float(scaled + self._bias[channel], self._clamp)


class IntegerSums:
    """Source: ConvPerChannel, DepthwiseConvPerChannel and FullyConnected in kernels/internal/reference/integer_ops/."""

    c_functions: tuple[CFunction, ...] = ()

    def __init__(self, filters: Filters, source: Value, result: Value) -> None:
        self._clamp = filters.clamp
        self._source = source
        self._result = result
        self.operand_type = "int32" if source.dtype == "int16" and source.zero_point else "int16"
        self.sum_type = sum_type(filters, source)
        bias, multipliers = filters.bias, np.array([Multiplier.of(factor) for factor in filters.factors], np.int32)
        self._rescale: Callable[[Expr, Expr, Expr], Expr] = scale_once if filters.rounds_once else scale
        if is_wide(filters, source):
            self._rescale = wide = WideRescaling(filters)
            bias, multipliers, self.c_functions = wide.bias, wide.multipliers.astype(np.int32), (wide.function,)
        elif not filters.rounds_once and (multipliers[:, 1] < 0).all():
            self._rescale = scale_down
            multipliers[:, 1] *= -1
        self._per_channel = len(multipliers) > 1
        self._bias = te.placeholder(bias.shape, str(bias.dtype), "bias")
        self._scales = te.placeholder(multipliers.shape, "int32", "scales")
        self.tables: tuple[Array, ...] = (bias, multipliers)
        self.placeholders: tuple[Tensor, ...] = (self._bias, self._scales)
        self.weights_have_zero_points = any(filters.zero_points)
        # Passed as a table, so that layers with different zero points share a kernel.
        if self.weights_have_zero_points:
            self._zero_points = te.placeholder((len(filters.zero_points),), "int8", "weight_zero_points")
            self.tables += (np.array(filters.zero_points, np.int8),)
            self.placeholders += (self._zero_points,)

    def operand(self, element: Expr) -> Expr:
        """An input minus its zero point, so that padding is 0."""
        return (element.astype("int32") - self._source.zero_point).astype(self.operand_type)

    def product(self, operand: Expr, weight: Expr) -> Expr:
        return (operand.astype("int32") * weight.astype("int32")).astype(self.sum_type)

    def weight_zero_point(self, channel: Expr) -> Expr:
        if not self.weights_have_zero_points:
            return 0
        return self._zero_points[channel if int(self._zero_points.shape[0]) > 1 else 0].astype("int32")

    def finish(self, total: Expr, channel: Expr) -> Expr:
        row = channel if self._per_channel else 0
        biased = total.astype(self._bias.dtype) + self._bias[channel]
        scaled = self._rescale(biased, self._scales[row, 0], self._scales[row, 1])
        return saturate(scaled, self._result.zero_point, self._clamp, self._result.dtype)


Sums = FloatSums | IntegerSums


def sums_for(filters: Filters, source: Value, result: Value) -> Sums:
    return FloatSums(filters) if source.dtype == "float32" else IntegerSums(filters, source, result)
