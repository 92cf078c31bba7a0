"""The sum of two int8 tensors, as one linear function of their elements.

TFLite Micro rounds five times, but its result is nearly always `(a * A + b * B + C) >> bits` for some integers. There
are only 65,536 pairs of elements, so this module tries them all. If no integers fit, the layer keeps its scalar kernel.
"""

import math
from functools import lru_cache
from itertools import product
from typing import NamedTuple, cast

import numpy as np

from build_rules.compiler.graph import Add, Array, Layer, Subtract
from build_rules.compiler.integers import Multiplier, integer_bounds
from build_rules.compiler.kernels.factors import CommonScale
from build_rules.compiler.kernels.kernel import CFunction
from build_rules.compiler.micro_kernels.pie.listing import Constants, Listing
from build_rules.compiler.micro_kernels.pie.scaling import (
    FOR_CONSTANTS,
    LOW,
    SIGN,
    UNUSED,
    bound_rows,
    store_high_bytes,
)

# Added to the factors, in parts of 2^25, until some pair of them fits. Larger factors take ties away from zero.
_NUDGES = (0, 1, -1, 4, -4, 16, -16)
_FEWEST_BITS = 16  # The first SRCMB shifts by this many.


_Units = tuple[tuple[float, int], ...]  # The scale and the zero point of each input, and of the output.


class _Linear(NamedTuple):
    """`(a * factors[0] + b * factors[1] - 128 * factors[2]) >> bits`. Each factor is the sum of two signed halves."""

    factors: tuple[int, int, int]
    bits: int


def add_function(layer: Layer) -> CFunction | None:
    """A function of both inputs, the output and their length. None unless the layer is int8 and has a linear form."""
    operator, values = layer.operator, (*layer.inputs, *layer.outputs)
    assert isinstance(operator, Add | Subtract)
    if any(value.dtype != "int8" for value in values):
        return None
    bounds, units = integer_bounds(operator.clamp), tuple((x.scale, x.zero_point) for x in values)
    if not (linear := _linear(units, CommonScale.of(layer), 1 if isinstance(operator, Add) else -1, bounds)):
        return None
    highs = [(factor + 2**15) >> 16 for factor in linear.factors]
    lows = [factor - (high << 16) for factor, high in zip(linear.factors, highs, strict=True)]
    rows = (-(2**15), *lows, *highs, *bound_rows(bounds).values())
    form = {"rows": rows, "bounds": bounds} | linear._asdict()
    return CFunction.of("pie/add", form | _listing(len(rows) - 1, bounds), writes=(2,))


def _listing(rows: int, bounds: tuple[int, int]) -> dict[str, tuple[str, ...]]:
    """Each byte becomes the upper half of an int16, so QACC has 256 times the function. SIGN stands for the -128."""
    code = Listing()
    code.add("ee.vld.128.ip", SIGN, "w", 16)
    with code.loop("count"):
        constants = Constants(code, "w", rows, FOR_CONSTANTS, back=rows)
        constants.prepare()
        for register, pointer in enumerate("ab"):
            code.add("ee.vld.l.64.ip", UNUSED, pointer, 8)
            code.add("ee.zero.q", register)
            code.add("ee.vzip.8", register, UNUSED)
        code.add("ee.zero.qacc")
        for result, shift in ((UNUSED, "sixteen"), (LOW, "shift")):
            for register in (0, 1, SIGN):
                constants.multiply(register)
            code.add("ee.srcmb.s16.qacc", result, shift)
        store_high_bytes(code, constants, bounds, 8)
    return code.values()


@lru_cache(maxsize=256)
def _linear(units: _Units, common: CommonScale, sign: int, bounds: tuple[int, int]) -> _Linear | None:
    gains = units[0][0] / units[2][0], sign * units[1][0] / units[2][0]
    bits = math.floor(math.log2(0.99 * 2**31 / (abs(gains[0]) + abs(gains[1]) + 2)))  # So every factor fits an int32.
    if bits < _FEWEST_BITS:
        return None
    a, b = np.arange(-128, 128)[:, None], np.arange(-128, 128)
    outputs = _as_tflite_micro(a, b, units, common, sign).clip(*bounds)
    for nudges in sorted(product(_NUDGES, repeat=2), key=lambda pair: max(map(abs, pair))):
        first, second = (round(gain * 2**bits * (1 + x / 2**25)) for gain, x in zip(gains, nudges, strict=True))
        least = (outputs << bits) - a * first - b * second  # For each pair, the least constant that gives its output.
        above, below = least[outputs > bounds[0]], least[outputs < bounds[1]] + 2**bits
        if above.size and below.size and -128 * (third := int(-above.max() // 128)) < below.min():
            return _Linear((first, second, third), bits) if abs(third) < 2**31 - 2**15 else None
    return None


def _as_tflite_micro(a: Array, b: Array, units: _Units, common: CommonScale, sign: int) -> Array:
    """As `sum_of` in kernels/elementwise.py, before the clamp."""
    *inputs, (scale, zero) = units
    terms = zip((a, b), inputs, common.gains, common.factors, strict=True)
    first, second = (_scaled((x - origin) * gain, factor) for x, (_, origin), gain, factor in terms)
    return _scaled(first + sign * second, common.scale / scale, zero)


def _scaled(values: Array, factor: float, zero: int = 0) -> Array:
    return np.asarray(Multiplier.of(factor).times(cast(int, values)) + zero)  # Its arithmetic also suits arrays.
