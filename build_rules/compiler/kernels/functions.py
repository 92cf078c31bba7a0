"""Functions of one element that are computed on the board, mostly because a table of 65,536 results is too large."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from tvm import tirx

from build_rules.compiler.graph import Absolute, Array, Curve, Interpolate, InverseRoot, Layer, Rectify, SCurve
from build_rules.compiler.integers import Multiplier, limits
from build_rules.compiler.kernels.fixed_point import centred, over_root, primitive, saturate, scale_by
from build_rules.compiler.kernels.kernel import Expr

LAST_SIGMOID = 255  # The index of the last entry in `sigmoid_table`.
_INT16 = limits("int16")
_ROOT_BITS = 20  # The fractional bits of an inverse square root, before it is brought to the output's scale.

Let = Callable[[str, Expr], Expr]  # Computes a value once, and gives it a name in the C.


class Formula(NamedTuple):
    """How a layer computes one element. It may have a loop of its own, or be fused into another layer's."""

    name: str
    compute: Callable[..., Expr]  # Takes a Let, an element of each input, and then each table.
    tables: tuple[tuple[str, Array], ...] = ()  # With their names.


def rectify(operator: Rectify, layer: Layer) -> Formula:
    """Source: ReluQuantized in micro/kernels/activations.h, and kernels/internal/reference/leaky_relu.h."""
    (source,), (result,) = layer.inputs, layer.outputs

    def compute(let: Let, element: Expr) -> Expr:
        x = let("value", centred(element, source))
        scaled = x if operator.above == 1 else scale_by(x, operator.above)
        if operator.below != operator.above:
            below = scale_by(x, abs(operator.below))
            scaled = tirx.Select(x >= 0, scaled, -below if operator.below < 0 else below)
        return saturate(scaled, result.zero_point, operator.clamp, result.dtype)

    return Formula("rectify", compute)


def absolute(operator: Absolute, layer: Layer) -> Formula:
    """Source: AbsEvalQuantized in micro/kernels/elementwise.cc."""

    def compute(let: Let, element: Expr) -> Expr:
        x = let("value", centred(element, layer.inputs[0]))
        return saturate(scale_by(tirx.max(x, -x), operator.factor), 0, _INT16, "int16")

    return Formula("absolute", compute)


def inverse_root(operator: InverseRoot, layer: Layer) -> Formula:
    """Source: RsqrtEvalQuantized in micro/kernels/elementwise.cc."""
    (source,), (result,) = layer.inputs, layer.outputs
    mantissa, exponent = Multiplier.of(1 / (math.sqrt(source.scale) * result.scale))

    def compute(let: Let, element: Expr) -> Expr:
        x = let("value", centred(element, source))
        inverse = let("inverse", over_root(1, x, primitive("inverse_root", x), _ROOT_BITS))
        steps = let("steps", primitive("rescale", inverse, mantissa, exponent - _ROOT_BITS))
        chosen = tirx.Select(x > 0, steps, tirx.const(2**16))
        return saturate(chosen, result.zero_point, limits(result.dtype), result.dtype)

    return Formula("rsqrt", compute)


def curve(operator: Curve, layer: Layer) -> Formula:
    dtype = layer.outputs[0].dtype

    def compute(let: Let, element: Expr, segments: Expr, knots: Expr) -> Expr:
        x = let("value", element.astype("int32"))
        segment = let("segment", segments[(x >> 8) + 128].astype("int32"))
        offset = let("offset", (x & 255) << (segment & 15))  # From the segment's first knot, in 256ths of a knot.
        at = let("at", (segment >> 4) + (offset >> 8))
        knot = let("knot", knots[at])
        height = knot + ((knots[at + 1] - knot) * (offset & 255) >> 8)
        return saturate(height >> Curve.FRACTION_BITS, 0, limits(dtype), dtype)

    return Formula(operator.name, compute, (("segments", operator.segments), ("knots", operator.knots)))


def interpolate(operator: Interpolate, layer: Layer) -> Formula:
    def compute(let: Let, element: Expr, entries: Expr) -> Expr:
        return interpolated(entries, let("value", centred(element, layer.inputs[0]))).astype("int16")

    return Formula(operator.name, compute, (("table", operator.table),))


def interpolated(entries: Expr, x: Expr) -> Expr:
    """Read a table of `integers.interpolation_table`. Source: the int16 LUTLookup in kernels/internal/common.h."""
    low, high = (entries[(x >> 7) + at].astype("int32") for at in (256, 257))
    return low + (((high - low) * (x & 127) + 64) >> 7)


def s_curve(operator: SCurve, layer: Layer) -> Formula:
    """Source: the int16 Logistic and Tanh in kernels/internal/reference/integer_ops/."""
    multiplier, shift = _to_table_steps(layer.inputs[0].scale, (-12, -11) if operator.kind == "tanh" else (-12,))
    bits = 8 if operator.kind == "tanh" else 9  # tanh(x) is 2 * sigmoid(2 * x) - 1.

    def compute(let: Let, element: Expr, entries: Expr) -> Expr:
        value = centred(element, layer.inputs[0])
        if multiplier >= 2**16:  # The product could overflow, as TFLite Micro's does. Two steps reach the table's end.
            value = tirx.max(tirx.min(value, 2), -2)
        x = let("argument", (value * multiplier + (1 << shift) // 2) >> shift)
        at = let("at", tirx.min(tirx.max(x, -x), LAST_SIGMOID << bits))
        height = let("height", sigmoid_height(entries, at, bits))
        if operator.kind == "tanh":
            return tanh_from(x, height).astype("int16")
        return sigmoid_from(x, tirx.min(height, _INT16[1] << 10)).astype("int16")

    return Formula(operator.kind, compute, (("table", sigmoid_table()),))


def _to_table_steps(scale: float, exact: tuple[int, ...]) -> tuple[int, int]:
    """A multiplier and a right shift, to a scale of 2^-12 / 3. A scale near 2 to one of `exact` counts as that.

    Source: CalculateArithmeticOpData in micro/kernels/tanh.cc, and its like in logistic_common.cc.
    """
    exponent = round(math.log2(scale))
    if exponent in exact and abs(math.log2(scale) - exponent) < 1e-3:
        return 3 << (exponent + 12), 0
    factor, shift = min(scale * 3 * 2**12, 2**17), 0  # With this much, one step lies beyond the table.
    while factor <= _INT16[1] / 2 and shift <= 30:
        factor, shift = factor * 2, shift + 1
    return int(factor), shift


def sigmoid_height(entries: Expr, at: Expr, bits: int) -> Expr:
    """Interpolate `sigmoid_table`. Both `at` and the result have `bits` more fractional bits than the table."""
    entry, fraction = at >> bits, at & (2**bits - 1)
    low, high = (entries[index].astype("int32") for index in (entry, tirx.min(entry + 1, LAST_SIGMOID)))
    return low * 2**bits + fraction * (high - low)


def sigmoid_from(x: Expr, height: Expr) -> Expr:
    """The sigmoid in Q0.15, from the table's height at |x| with 9 more bits."""
    return tirx.Select(x >= 0, height + 512, 2**25 + 511 - height) >> 10


def tanh_from(x: Expr, height: Expr) -> Expr:
    """tanh in Q0.15, from the table's height at |2 * x| with 8 more bits."""
    return tirx.Select(x >= 0, height - 2**23 + 128, 2**23 + 127 - height) >> 8


def sigmoid_table() -> Array:
    """sigmoid(i / 24) with a scale of 2^-16, equal to sigmoid_table_uint16 in kernels/internal/common.h.

    Linear interpolation would always fall below the curve, so each entry is raised by half of that error.
    """
    at = np.arange(LAST_SIGMOID + 1)
    before, here, after = (2**16 / (1 + np.exp(-(at + shift) / 24)) for shift in (-0.5, 0, 0.5))
    entries: Array = np.round(here + (here - (before + after) / 2) / 2)
    entries[LAST_SIGMOID] = 2**16 - 1
    return entries.astype(np.uint16)
