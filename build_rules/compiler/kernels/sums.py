"""The arithmetic around a sum of products. It is all that differs between a float and an integer convolution."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from tvm import te, tirx

from build_rules.compiler.graph import Array, Clamp, Filters, Value
from build_rules.compiler.integers import Multiplier
from build_rules.compiler.kernels.fixed_point import saturate, scale, scale_down, scale_once
from build_rules.compiler.kernels.kernel import Expr, Tensor


def signed(filters: Filters) -> Filters:
    """The same filters, with uint8 weights as int8."""
    if filters.weights.dtype != np.uint8:
        return filters
    weights = (filters.weights.astype(np.int16) - 128).astype(np.int8)
    return replace(filters, weights=weights, zero_points=tuple(zero - 128 for zero in filters.zero_points))


def clamp_float(value: Expr, clamp: Clamp) -> Expr:
    low, high = clamp
    if math.isfinite(low):
        value = tirx.max(value, tirx.const(low, "float32"))
    if math.isfinite(high):
        value = tirx.min(value, tirx.const(high, "float32"))
    return value


class FloatSums:
    operand_type = "float32"
    sum_type = "float32"
    weights_have_zero_points = False

    def __init__(self, filters: Filters) -> None:
        self._clamp = filters.clamp
        self._bias = te.placeholder(filters.bias.shape, "float32", "bias")
        self.tables: tuple[Array, ...] = (filters.bias,)
        self.placeholders: tuple[Tensor, ...] = (self._bias,)

    def operand(self, element: Expr) -> Expr:
        return element

    def weight_zero_point(self, channel: Expr) -> Expr:
        return 0

    def finish(self, total: Expr, channel: Expr) -> Expr:
        return clamp_float(total + self._bias[channel], self._clamp)


class IntegerSums:
    """Source: ConvPerChannel, DepthwiseConvPerChannel and FullyConnected in kernels/internal/reference/integer_ops/."""

    operand_type = "int16"
    sum_type = "int32"

    def __init__(self, filters: Filters, source: Value, result: Value) -> None:
        self._clamp = filters.clamp
        self._source = source
        self._result = result
        multipliers = np.array([Multiplier.of(factor) for factor in filters.factors], np.int32)
        self._rescale: Callable[[Expr, Expr, Expr], Expr] = scale_once if filters.rounds_once else scale
        if not filters.rounds_once and (multipliers[:, 1] < 0).all():
            self._rescale = scale_down
            multipliers[:, 1] *= -1
        self._per_channel = len(multipliers) > 1
        self._bias = te.placeholder(filters.bias.shape, "int32", "bias")
        self._scales = te.placeholder(multipliers.shape, "int32", "scales")
        self.tables: tuple[Array, ...] = (filters.bias, multipliers)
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

    def weight_zero_point(self, channel: Expr) -> Expr:
        if not self.weights_have_zero_points:
            return 0
        return self._zero_points[channel if int(self._zero_points.shape[0]) > 1 else 0].astype("int32")

    def finish(self, total: Expr, channel: Expr) -> Expr:
        row = channel if self._per_channel else 0
        scaled = self._rescale(total + self._bias[channel], self._scales[row, 0], self._scales[row, 1])
        return saturate(scaled, self._result.zero_point, self._clamp, self._result.dtype)


Sums = FloatSums | IntegerSums


def sums_for(filters: Filters, source: Value, result: Value) -> Sums:
    return FloatSums(filters) if source.dtype == "float32" else IntegerSums(filters, source, result)
