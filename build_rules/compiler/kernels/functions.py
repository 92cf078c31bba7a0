"""Functions of one element that are computed on the board, mostly because a table of 65,536 results is too large."""

import math
from collections.abc import Callable

import numpy as np
from tvm import s_tir, te, tirx

from build_rules.compiler.graph import Absolute, Array, Interpolate, InverseRoot, Layer, Rectify, SCurve
from build_rules.compiler.integers import Multiplier, limits
from build_rules.compiler.isa import Isa
from build_rules.compiler.kernels.fixed_point import centred, over_root, primitive, saturate, scale_by
from build_rules.compiler.kernels.kernel import Expr, Kernel, Tensor

LAST_SIGMOID = 255  # The index of the last entry in `sigmoid_table`.
_INT16 = limits("int16")
_ROOT_BITS = 20  # The fractional bits of an inverse square root, before it is brought to the output's scale.

_Element = Callable[[Expr], Expr]  # Takes an index.
_Stage = Callable[[str, _Element], Tensor]


def _each(name: str, layer: Layer, build: Callable[..., _Element], *tables: Array) -> Kernel:
    """`build` takes a function that adds a named stage, the input minus its zero point, and each table."""
    (source,), stages = layer.inputs, list[str]()
    x = te.placeholder((source.elements,), source.dtype, "x")
    constants = [te.placeholder(each.shape, each.dtype.name, "table") for each in tables]

    def stage(label: str, element: _Element) -> Tensor:
        stages.append(label)
        return te.compute(x.shape, element, label)

    y = te.compute(x.shape, build(stage, stage("value", lambda i: centred(x[i], source)), *constants), "y")
    schedule = s_tir.Schedule(te.create_prim_func([x, *constants, y]))
    for label in reversed(stages):
        schedule.compute_at(schedule.get_sblock(label), schedule.get_loops(schedule.get_sblock("y"))[0])
    return Kernel(name, schedule.mod["main"], tables, overwrites=(0,))


def rectify(operator: Rectify, layer: Layer, isa: Isa) -> Kernel:
    """Source: ReluQuantized in micro/kernels/activations.h, and kernels/internal/reference/leaky_relu.h."""

    def rectified(x: Expr) -> Expr:
        scaled = scale_by(x, operator.above)
        if operator.below != operator.above:
            below = scale_by(x, abs(operator.below))
            scaled = tirx.Select(x >= 0, scaled, -below if operator.below < 0 else below)
        return saturate(scaled, 0, operator.clamp, "int16")

    return _each("rectify", layer, lambda _, x: lambda i: rectified(x[i]))


def absolute(operator: Absolute, layer: Layer, isa: Isa) -> Kernel:
    """Source: AbsEvalQuantized in micro/kernels/elementwise.cc."""

    def build(_: _Stage, x: Tensor) -> _Element:
        return lambda i: saturate(scale_by(tirx.max(x[i], -x[i]), operator.factor), 0, _INT16, "int16")

    return _each("absolute", layer, build)


def inverse_root(operator: InverseRoot, layer: Layer, isa: Isa) -> Kernel:
    """Source: RsqrtEvalQuantized in micro/kernels/elementwise.cc."""
    (source,), (result,) = layer.inputs, layer.outputs
    mantissa, exponent = Multiplier.of(1 / (math.sqrt(source.scale) * result.scale))

    def build(stage: _Stage, x: Tensor) -> _Element:
        inverse = stage("inverse", lambda i: over_root(1, x[i], primitive("inverse_root", x[i]), _ROOT_BITS))
        steps = stage("steps", lambda i: primitive("rescale", inverse[i], mantissa, exponent - _ROOT_BITS))
        highest, bounds = tirx.const(2**16), limits(result.dtype)
        return lambda i: saturate(tirx.Select(x[i] > 0, steps[i], highest), result.zero_point, bounds, result.dtype)

    return _each("rsqrt", layer, build)


def interpolate(operator: Interpolate, layer: Layer, isa: Isa) -> Kernel:
    def build(_: _Stage, x: Tensor, entries: Tensor) -> _Element:
        return lambda i: interpolated(entries, x[i]).astype("int16")

    return _each(operator.name, layer, build, operator.table)


def interpolated(entries: Expr, x: Expr) -> Expr:
    """Read a table of `integers.interpolation_table`. Source: the int16 LUTLookup in kernels/internal/common.h."""
    low, high = (entries[(x >> 7) + at].astype("int32") for at in (256, 257))
    return low + (((high - low) * (x & 127) + 64) >> 7)


def s_curve(operator: SCurve, layer: Layer, isa: Isa) -> Kernel:
    """Source: the int16 Logistic and Tanh in kernels/internal/reference/integer_ops/."""
    multiplier, shift = _to_table_steps(layer.inputs[0].scale, (-12, -11) if operator.kind == "tanh" else (-12,))
    bits = 8 if operator.kind == "tanh" else 9  # tanh(x) is 2 * sigmoid(2 * x) - 1.

    def build(stage: _Stage, value: Tensor, entries: Tensor) -> _Element:
        if multiplier >= 2**16:  # The product could overflow, as TFLite Micro's does. Two steps reach the table's end.
            unclamped = value
            value = stage("clamped", lambda i: tirx.max(tirx.min(unclamped[i], 2), -2))
        x = stage("argument", lambda i: (value[i] * multiplier + (1 << shift) // 2) >> shift)
        at = stage("at", lambda i: tirx.min(tirx.max(x[i], -x[i]), LAST_SIGMOID << bits))
        height = stage("height", lambda i: sigmoid_height(entries, at[i], bits))
        if operator.kind == "tanh":
            return lambda i: tanh_from(x[i], height[i]).astype("int16")
        return lambda i: sigmoid_from(x[i], tirx.min(height[i], _INT16[1] << 10)).astype("int16")

    return _each(operator.kind, layer, build, sigmoid_table())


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
