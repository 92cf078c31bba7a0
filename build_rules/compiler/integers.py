"""TFLite Micro's fixed-point arithmetic on Python's integers, for tables that are computed ahead of time.

Qm.n is an int32 with m integer and n fractional bits. Unless a function names another source, it follows gemmlowp's
fixedpoint/fixedpoint.h. This module needs no TVM.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from build_rules.compiler.graph import Clamp, Value

ONE = 2**31 - 1  # The largest number in Q0.31.


class Multiplier(NamedTuple):
    """The factor `mantissa * 2**(exponent - 31)`."""

    mantissa: int
    exponent: int

    @classmethod
    def of(cls, factor: float) -> "Multiplier":
        """Source: QuantizeMultiplier in TFLite Micro's kernels/internal/quantization_util.cc."""
        fraction, exponent = math.frexp(factor)
        mantissa = math.floor(fraction * 2**31 + 0.5)
        if mantissa == 2**31:
            mantissa, exponent = mantissa // 2, exponent + 1
        if mantissa == 0 or exponent < -31:
            return cls(0, -1)  # A negative exponent lets the layer use the shorter `scale_down`.
        return cls(mantissa, exponent)

    def times(self, value: int) -> int:
        """Source: the double-rounding MultiplyByQuantizedMultiplier in TFLite Micro's kernels/internal/common.cc."""
        return round_shift(multiply(value << max(self.exponent, 0), self.mantissa), max(-self.exponent, 0))

    def times_once(self, value: int) -> int:
        """Rounded once, with halves away from zero."""
        return round_shift(value * self.mantissa, 31 - self.exponent)

    def rescale(self, value: int, *, once: bool) -> int:
        return self.times_once(value) if once else self.times(value)


def limits(dtype: str) -> tuple[int, int]:
    info = np.iinfo(dtype)
    return info.min, info.max


def integer_bounds(limited: Clamp) -> tuple[int, int]:
    """The lowest and highest stored integer of a quantised layer's output."""
    return int(limited[0]), int(limited[1])


def as_int8(stored: float, value: Value) -> int:
    """Vector units compute in int8. They flip the top bit of a uint8, which subtracts 128, to read or write it."""
    return int(stored) - 128 * (value.dtype == "uint8")


def span(value: Value) -> int:
    """A bound on how far an element lies from the zero point."""
    return 2**15 + abs(value.zero_point) if value.dtype == "int16" else 255


def clamp(value: int, bounds: tuple[int, int]) -> int:
    return max(bounds[0], min(value, bounds[1]))


def round_away(real: float) -> int:
    """As C's round(), which takes halves away from zero."""
    return int(math.copysign(math.floor(abs(float(real)) + 0.5), real))


def single(real: float) -> float:
    """Round to float32, as an operation on two C floats does."""
    with np.errstate(over="ignore"):
        return float(np.float32(real))


def interpolation_table(
    function: Callable[[float], float], scale: float, zero_point: int, output_scale: float
) -> NDArray[np.int16]:
    """The 513 results of a function of an int16. Each is moved by half of the error midway to the next.

    Source: LUTPopulateInt16 in TFLite Micro's kernels/internal/common.h, in single precision.
    """
    low, high = (single(scale * (limit - zero_point)) for limit in limits("int16"))
    step = single(high - low) / 512
    gain = single(2**16 / single(single(output_scale * (2**15 - 1)) + output_scale * 2**15))

    def steps(real: float) -> float:
        return min(max(single(single(function(real)) * gain), -(2.0**40)), 2.0**40)

    def entry(at: int) -> int:
        start, end = (single(low + single(each * step)) for each in (at, at + 1))
        here, midway = round_away(steps(start)), round_away(steps(single(start + step / 2)))
        return here - round_away((round_away(single(steps(end) + here) / 2) - midway) / 2)

    entries = [*map(entry, range(512)), round_away(steps(high))]
    return np.array([clamp(each, limits("int16")) for each in entries], np.int16)


def multiply(a: int, b: int, fraction_bits: int = 31) -> int:
    return (a * b + (1 << (fraction_bits - 1))) >> fraction_bits


def round_shift(value: int, bits: int) -> int:
    return (value + (1 << (bits - 1)) - (value < 0)) >> bits if bits else value


def exp(argument: int, fraction_bits: int) -> int:
    """exp in Q0.31 of a number from -32 to 0. Source: exp_on_negative_values."""
    if argument == 0:
        return ONE
    quarter = 1 << (fraction_bits - 2)
    whole_quarters, remainder = divmod(argument, quarter)

    # The part in [-1/4, 0) is a Taylor series about -1/8.
    x = ((remainder - quarter) << (31 - fraction_bits)) + _q31(1 / 8)
    square = multiply(x, x)
    higher_terms = round_shift(multiply(square, square), 2) + multiply(square, x)
    series = x + round_shift(multiply(higher_terms, _q31(1 / 3)) + square, 1)
    centre = _q31(math.exp(-1 / 8))
    result = centre + multiply(centre, series)

    # Each set bit of the remaining quarters multiplies the result by a constant.
    for bit in range(7):
        if (-whole_quarters - 1) >> bit & 1:
            result = multiply(result, _q31(math.exp(-(2**bit) / 4)))
    return result


def logistic(argument: int) -> int:
    """From Q4.27 to Q0.31."""
    if argument == 0:
        return 2**30
    upper_half = min(2 * _two_over_one_plus(exp(-abs(argument), 27)), ONE)
    return upper_half if argument > 0 else ONE - upper_half


def tanh(argument: int) -> int:
    """From Q4.27 to Q0.31. Read as Q5.26, the argument is doubled."""
    if argument == 0:
        return 0
    magnitude = min(4 * (_two_over_one_plus(exp(-abs(argument), 26)) - 2**29), ONE)
    return magnitude if argument > 0 else -magnitude


def _two_over_one_plus(x: int) -> int:
    """From Q0.31 to Q2.29. Source: the Newton-Raphson steps of one_over_one_plus_x_for_x_in_0_1."""
    half = (x + ONE + 1) // 2
    guess = round(48 / 17 * 2**29) + multiply(half, round(-32 / 17 * 2**29))
    for _ in range(3):
        guess += 4 * multiply(guess, 2**29 - multiply(half, guess))
    return guess


def _q31(real: float) -> int:
    return round(real * 2**31)
