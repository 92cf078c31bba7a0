"""Quantised TFLite activations. Each becomes a lookup table of its 256 results.

TFLite Micro's arithmetic thus runs here, once, and not on the board. Cited paths are under tensorflow/lite/ in
tflite-micro.
"""

import math
from collections.abc import Callable

import numpy as np

from build_rules.compiler import integers
from build_rules.compiler.frontends.refusals import Malformed, Unsupported
from build_rules.compiler.frontends.tflite.file import Node, Tensor
from build_rules.compiler.frontends.tflite.operands import check_factor, layer, operand, quantized_range, result
from build_rules.compiler.graph import Layer, Lookup
from build_rules.compiler.integers import Multiplier, clamp, limits, multiply, round_away, round_shift

_INT16 = limits("int16")


def _ends(node: Node) -> tuple[Tensor, Tensor]:
    source = operand(node, 0)
    return source, result(node, [source.dtype], source.shape)


def _tabulate(node: Node, function: Callable[[int], int], bounds: tuple[int, int] | None = None) -> list[Layer]:
    """`function` takes and returns a stored integer minus its zero point."""
    source, output = _ends(node)
    least, greatest = limits(source.dtype)
    steps = (function(q - source.value.zero_point) for q in range(least, greatest + 1))
    table = [clamp(step + output.value.zero_point, bounds or (least, greatest)) for step in steps]
    return layer(node, Lookup(node.operator.lower(), np.array(table, output.dtype)), source)


def _float32(real: float) -> float:
    """Round to float32, as an operation on two C floats does."""
    with np.errstate(over="ignore"):
        return float(np.float32(real))


def _factor(real: float) -> Multiplier:
    check_factor(real)
    return Multiplier.of(_float32(real))


def relu(ceiling: float, node: Node) -> list[Layer]:
    """Source: CalculateReluOpData in micro/kernels/activations_common.cc.

    TFLite Micro's RELU6 ignores the output's scale and zero point. Like LiteRT, we treat it as a RELU with a ceiling.
    """
    source, output = _ends(node)
    return _tabulate(node, _factor(source.scales[0] / output.scales[0]).times, quantized_range((0, ceiling), output))


def leaky_relu(node: Node) -> list[Layer]:
    """Source: micro/kernels/leaky_relu_common.cc, and kernels/internal/reference/leaky_relu.h."""
    source, output = _ends(node)
    alpha = node.options.get("Alpha", 0.0)
    if not math.isfinite(alpha):
        raise Malformed(f"has the slope {alpha}")
    above = _factor(source.scales[0] / output.scales[0])
    below = _factor(_float32(source.scales[0] * abs(alpha)) / output.scales[0])
    return _tabulate(node, lambda x: above.times(x) if x >= 0 else below.times(x) * (-1 if alpha < 0 else 1))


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
    steps, zero_point = 2**fraction_bits, limits(output.dtype)[0] + zero
    if (output.value.scale, output.value.zero_point) != (1 / steps, zero_point):
        raise Unsupported(f"with an output other than scale 1/{steps} and zero point {zero_point}")
    if source.dtype == "uint8":  # LiteRT makes its table from floats, so a near tie depends on its libm.
        return _tabulate(node, lambda x: round_away(real(_float32(source.scales[0] * x)) * steps))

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
