"""Sums that need more than 32 bits, which an int16 input or an int64 bias can give."""

import numpy as np

from build_rules.compiler.graph import Array, Filters, Value
from build_rules.compiler.integers import Multiplier
from build_rules.compiler.kernels.fixed_point import primitive
from build_rules.compiler.kernels.kernel import CFunction, Expr

_MOST_BIAS = 2**47  # A front end lets a larger one through only where the multiplier is 0.


def largest_sum(filters: Filters, source: Value) -> int:
    """A bound on every partial sum of products of an int16 input, whether or not zero points are subtracted first."""
    weights = filters.weights.reshape(len(filters.weights), -1)
    sizes = np.abs(weights, dtype=np.int16).sum(axis=1, dtype=np.int64) + weights.shape[1] * np.abs(filters.zero_points)
    return int(sizes.max()) * (2**15 + abs(source.zero_point))


def sum_type(filters: Filters, source: Value) -> str:
    """The type in which products are added up. It has 64 bits only if these weights could overflow 32."""
    if source.dtype == "float32":
        return "float32"
    return "int64" if source.dtype == "int16" and largest_sum(filters, source) >= 2**31 else "int32"


def is_wide(filters: Filters, source: Value) -> bool:
    """Whether the bias is added, and the result rescaled, in 64 bits."""
    if filters.bias.dtype == np.int64 or source.dtype != "int16":
        return bool(filters.bias.dtype == np.int64)
    most = largest_sum(filters, source) + int(np.abs(filters.bias, dtype=np.int64).max())
    return most * max(1, 2 * max(filters.factors)) >= 2**31  # A factor above 1 shifts the sum left first.


def rescaling_function(rounding: str) -> CFunction:
    """A function of an int64, a mantissa and an exponent, which rounds "once", "twice" or with a "short" mantissa."""
    return CFunction.of("micro/rescale_wide", {"rounding": rounding}, writes=())


class WideRescaling:
    """An int64 bias selects TFLite Micro's rounding of 64-bit sums, which shortens each mantissa to 15 bits.

    Source: the int64 MultiplyByQuantizedMultiplier in kernels/internal/common.cc. Other layers round as they would with
    32-bit sums, so they equal TFLite Micro wherever its own sums do not overflow.
    """

    def __init__(self, filters: Filters) -> None:
        self.rounding = "once" if filters.rounds_once else "short" if filters.bias.dtype == np.int64 else "twice"
        self.bias: Array = filters.bias.astype(np.int64).clip(-_MOST_BIAS, _MOST_BIAS)
        self.multipliers: Array = np.array([Multiplier.of(factor) for factor in filters.factors], np.int64)
        if self.rounding == "short":
            self.multipliers[:, 0] = np.minimum((self.multipliers[:, 0] + 2**15) >> 16, 2**15 - 1)
        self.function = rescaling_function(self.rounding)

    def __call__(self, total: Expr, mantissa: Expr, exponent: Expr) -> Expr:
        return primitive(self.function.name, total, mantissa, exponent)
