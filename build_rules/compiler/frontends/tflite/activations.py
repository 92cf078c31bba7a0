"""Quantised TFLite functions of one element. In 8 bits, each but RSQRT becomes a lookup table of its 256 results.

TFLite Micro's arithmetic thus runs here, once, and not on the board. Cited paths are under tensorflow/lite/ in
tflite-micro.
"""

import math
from collections.abc import Callable

import numpy as np

from build_rules.compiler import integers
from build_rules.compiler.frontends.refusals import Malformed, Unsupported
from build_rules.compiler.frontends.tflite.file import Node, Tensor
from build_rules.compiler.frontends.tflite.operands import (
    check_factor,
    check_symmetric,
    check_units,
    layer,
    operand,
    quantized_range,
    result,
    span,
)
from build_rules.compiler.graph import Absolute, Clamp, Interpolate, InverseRoot, Layer, Lookup, Rectify, SCurve
from build_rules.compiler.integers import Multiplier, clamp, limits, multiply, round_away, round_shift, single

_INT16 = limits("int16")


def _ends(node: Node) -> tuple[Tensor, Tensor]:
    check_symmetric(node)
    source = operand(node, 0)
    return source, result(node, [source.dtype], source.shape)


def _tabulate(node: Node, function: Callable[[int], int], bounds: tuple[int, int] | None = None) -> list[Layer]:
    """`function` takes and returns a stored integer minus its zero point."""
    source, output = _ends(node)
    least, greatest = limits(source.dtype)
    steps = (function(q - source.value.zero_point) for q in range(least, greatest + 1))
    table = [clamp(step + output.value.zero_point, bounds or (least, greatest)) for step in steps]
    return layer(node, Lookup(node.operator.lower(), np.array(table, output.dtype)), source)


def _factor(real: float) -> Multiplier:
    check_factor(real)
    return Multiplier.of(single(real))


def _slope(node: Node, real: float) -> float:
    """A slope in quantisation steps. The tflite-micro wheel works it out in double precision, and LiteRT in single."""
    source, output = _ends(node)
    check_factor(abs(real) * source.scales[0] / output.scales[0], span(source))
    if source.dtype != "uint8" and node.operator in ("ABS", "LEAKY_RELU", "RELU"):
        return source.scales[0] * real / output.scales[0]
    return single(single(source.scales[0] * real) / output.scales[0])


def _rectify(node: Node, below: float, above: float, bounds: tuple[int, int]) -> list[Layer]:
    source, _ = _ends(node)
    if source.dtype == "int16":
        return layer(node, Rectify(below, above, bounds), source)
    left, right, sign = Multiplier.of(abs(below)), Multiplier.of(above), -1 if below < 0 else 1
    return _tabulate(node, lambda x: right.times(x) if x >= 0 else sign * left.times(x), bounds)


def relu(reals: Clamp, node: Node) -> list[Layer]:
    """Source: CalculateReluOpData in micro/kernels/activations_common.cc.

    TFLite Micro's RELU6 ignores the output's scale and zero point. Like LiteRT, we treat it as a RELU with a ceiling.
    """
    _, output = _ends(node)
    factor = _slope(node, 1)
    return _rectify(node, factor, factor, quantized_range(reals, output))


def leaky_relu(node: Node) -> list[Layer]:
    """Source: micro/kernels/leaky_relu_common.cc, and kernels/internal/reference/leaky_relu.h."""
    _, output = _ends(node)
    alpha = node.options.get("Alpha", 0.0)
    if not math.isfinite(alpha):
        raise Malformed(f"has the slope {alpha}")
    return _rectify(node, _slope(node, alpha), _slope(node, 1), limits(output.dtype))


def absolute(node: Node) -> list[Layer]:
    """Source: AbsEvalQuantized in micro/kernels/elementwise.cc."""
    (source, _), factor = _ends(node), _slope(node, 1)
    if source.dtype == "int16":
        return layer(node, Absolute(factor), source)
    return _tabulate(node, lambda x: Multiplier.of(factor).times(abs(x)))


def inverse_root(node: Node) -> list[Layer]:
    source, output = _ends(node)
    check_factor(1 / math.sqrt(source.scales[0]) / output.scales[0], 4)
    return layer(node, InverseRoot(), source)


def square_root(node: Node) -> list[Layer]:
    """LiteRT rounds down, and stops at a negative input. For that we give 0."""
    source, output = _ends(node)

    def steps(x: int) -> int:
        return int(min(single(single(math.sqrt(single(source.scales[0] * max(x, 0)))) / output.scales[0]), 256))

    return _tabulate(node, steps)


def _smooth(function: Callable[[float], float], node: Node) -> list[Layer]:
    """Source: LUTPopulateInt8 in kernels/internal/common.h, in single precision."""
    source, output = _ends(node)
    if not all(2**-100 < tensor.scales[0] < 2**100 for tensor in (source, output)):
        raise Unsupported("with a scale near the limits of float32")
    if source.dtype == "int16":
        table = integers.interpolation_table(function, source.scales[0], 0, output.scales[0])
        return layer(node, Interpolate(node.operator.lower(), table), source)

    def steps(x: int) -> int:
        real = single(single(function(single(source.scales[0] * x))) * single(1 / output.scales[0]))
        return round_away(min(max(real, -256), 256))

    return _tabulate(node, steps)


def elu(node: Node) -> list[Layer]:
    """Source: micro/kernels/elu.cc."""
    return _smooth(lambda x: single(math.exp(x)) - 1 if x < 0 else x, node)


def exponential(node: Node) -> list[Layer]:
    return _smooth(lambda x: math.exp(min(x, 100)), node)


def logarithm(node: Node) -> list[Layer]:
    """An input at or below zero gives the lowest output."""
    _, output = _ends(node)
    lowest = single((limits(output.dtype)[0] - output.value.zero_point) * output.scales[0])
    return _smooth(lambda x: math.log(x) if x > 0 else lowest, node)


def gelu(node: Node) -> list[Layer]:
    """Source: LiteRT's kernels/internal/reference/gelu.h."""

    def exact(x: float) -> float:
        return x / 2 * single(math.erfc(single(x * single(-math.sqrt(0.5)))))

    def approximate(x: float) -> float:
        cubic = single(x + single(single(single(single(0.044715) * x) * x) * x))
        return x / 2 * single(1 + single(math.tanh(single(single(math.sqrt(2 / math.pi)) * cubic))))

    return _smooth(approximate if node.options.get("Approximate") else exact, node)


def logistic(node: Node) -> list[Layer]:
    """Source: micro/kernels/logistic_common.cc, and kernels/internal/reference/integer_ops/logistic.h."""
    return _s_curve(node, integers.logistic, lambda x: (1 + math.tanh(x / 2)) / 2, fraction_bits=8, zero=0)


def tanh(node: Node) -> list[Layer]:
    """Source: micro/kernels/tanh.cc, and kernels/internal/reference/integer_ops/tanh.h."""
    return _s_curve(node, integers.tanh, math.tanh, fraction_bits=7, zero=128)


def _s_curve(
    node: Node, fixed: Callable[[int], int], real: Callable[[float], float], fraction_bits: int, zero: int
) -> list[Layer]:
    """LOGISTIC or TANH. The output's scale is fixed, and its zero point is `zero` above the type's least value."""
    source, output = _ends(node)
    if source.dtype == "int16":
        check_units(output, 2**15, 0)
        if source.scales[0] <= 2**-40:  # TFLite Micro's multiplier would vanish.
            raise Unsupported("with an input scale of 2^-40 or less")
        return layer(node, SCurve("tanh" if node.operator == "TANH" else "logistic"), source)
    steps = 2**fraction_bits
    check_units(output, steps, limits(output.dtype)[0] + zero)
    if source.dtype == "uint8":  # LiteRT makes its table from floats, so a near tie depends on its libm.
        return _tabulate(node, lambda x: round_away(real(single(source.scales[0] * x)) * steps))

    to_q4 = Multiplier.of(source.scales[0] * 2**27)
    radius = math.floor(15 * 2.0 ** (27 - to_q4.exponent))  # CalculateInputRadius, in quantization_util.cc.
    if radius == 0:
        raise Unsupported("with an input scale of 8 or more")  # TFLite Micro would take 0 for minus infinity.
    return _tabulate(
        node, lambda x: round_shift(fixed(to_q4.times(x)), 31 - fraction_bits) if abs(x) < radius else x * 256
    )


def hard_swish(node: Node) -> list[Layer]:
    """x times a ramp from 0 at -3 to 1 at 3, all in int16.

    Source: micro/kernels/hard_swish_common.cc, and kernels/internal/reference/hard_swish.h.
    """
    source, output = _ends(node)
    fine_scale = source.scales[0] / 128
    to_output, to_ramp = _factor(fine_scale / output.scales[0]), _factor(fine_scale / (3 / 32768))
    if to_output.exponent > 0:
        raise Unsupported("with an output scale 128 times finer than its input's")

    def times(value: int, factor: Multiplier) -> int:
        return multiply(value, min((factor.mantissa + 2**15) >> 16, _INT16[1]), 15)

    def swish(x: int) -> int:
        fine = x * 128
        if to_ramp.exponent > 0:  # The last doubling comes after the product, so that only it can saturate.
            ramp = clamp(2 * times(clamp(fine << (to_ramp.exponent - 1), _INT16), to_ramp), _INT16)
        else:
            ramp = round_shift(times(fine, to_ramp), -to_ramp.exponent)
        product = math.trunc(((ramp + 2**15) >> 1) * times(fine, to_output) / 2**15)
        return round_shift(product, -to_output.exponent)

    return _tabulate(node, swish)
