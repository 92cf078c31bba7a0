"""Integer operators that work on one element at a time."""

import math
from collections.abc import Callable
from functools import partial, reduce

import numpy as np
from tvm import te, tirx

from build_rules.compiler.graph import (
    Add,
    AddMany,
    Array,
    Clamp,
    Compare,
    Convert,
    Divide,
    Extreme,
    Layer,
    Lookup,
    Multiply,
    Precision,
    Prelu,
    SquaredDifference,
    Subtract,
    Value,
)
from build_rules.compiler.integers import Multiplier, limits, span
from build_rules.compiler.isa import Isa
from build_rules.compiler.kernels.factors import CommonScale, product_factor
from build_rules.compiler.kernels.fixed_point import centred, primitive, requantize, saturate, scale_by
from build_rules.compiler.kernels.kernel import Expr, Kernel, Tensor
from build_rules.compiler.kernels.loops import compute, counters, unrolled


def add(operator: Add, layer: Layer, isa: Isa) -> Kernel:
    return _broadcast("add", sum_of(operator, layer), layer)


def sum_of(operator: Add, layer: Layer) -> Callable[[Expr, Expr], Expr]:
    """Source: CalculateOpDataAdd in micro/kernels/add_common.cc, and kernels/internal/reference/integer_ops/add.h."""
    return _on_a_common_scale(lambda a, b: a + b, operator.clamp, layer)


def add_many(operator: AddMany, layer: Layer, isa: Isa) -> Kernel:
    """Source: micro/kernels/add_n.cc, and kernels/internal/reference/add_n.h."""
    bounds = limits(layer.outputs[0].dtype)
    return _broadcast("add", _on_a_common_scale(lambda *terms: reduce(tirx.Add, terms), bounds, layer), layer)


def subtract(operator: Subtract, layer: Layer, isa: Isa) -> Kernel:
    """Source: CalculateOpDataSub in micro/kernels/sub_common.cc.

    As of August 2026 that file divides the scales in single precision. The tflite-micro wheel that we require does not.
    """
    return _broadcast("subtract", _on_a_common_scale(lambda a, b: a - b, operator.clamp, layer), layer)


def _on_a_common_scale(combine: Callable[..., Expr], clamp: Clamp, layer: Layer) -> Callable[..., Expr]:
    (result,) = layer.outputs
    common = CommonScale.of(layer)

    def total(*elements: Expr) -> Expr:
        scaled = scale_by(combine(*_aligned(elements, layer, common)), common.scale / result.scale)
        return saturate(scaled, result.zero_point, clamp, result.dtype)

    return total


def _aligned(elements: tuple[Expr, ...], layer: Layer, common: CommonScale) -> list[Expr]:
    """An element of each input as an int32 on the common scale."""
    operands = zip(elements, layer.inputs, common.gains, common.factors, strict=True)
    return [scale_by(centred(x, source) * gain, factor) for x, source, gain, factor in operands]


def squared_difference(operator: SquaredDifference, layer: Layer, isa: Isa) -> Kernel:
    """Source: micro/kernels/squared_difference.cc."""
    (result,) = layer.outputs
    common = CommonScale.of(layer, [0 if result.dtype == "int16" else 7] * 2)

    def square(*elements: Expr) -> Expr:
        a, b = _aligned(elements, layer, common)
        scaled = scale_by(primitive("square_int32", a - b), common.scale**2 / result.scale)
        return saturate(scaled, result.zero_point, limits(result.dtype), result.dtype)

    return _broadcast("squared_difference", square, layer)


def compare(operator: Compare, layer: Layer, isa: Isa) -> Kernel:
    """Source: micro/kernels/comparisons.cc, and ComparisonWithScaling in kernels/internal/reference/comparisons.h.

    Those need scales below 1, so greater ones are first divided by a power of two.
    """
    divisor = 2 ** max(math.frexp(max(source.scale for source in layer.inputs))[1], 0)

    def holds(*elements: Expr) -> Expr:
        a, b = (
            scale_by(centred(x, of) * 256, of.scale / divisor) for x, of in zip(elements, layer.inputs, strict=True)
        )
        return getattr(tirx, operator.kind.upper())(a, b).astype("uint8")

    return _broadcast("compare", holds, layer)


def divide(operator: Divide, layer: Layer, isa: Isa) -> Kernel:
    """Source: CalculateOpDataDiv in micro/kernels/div.cc, and kernels/internal/reference/div.h."""
    (first, second), (result,) = layer.inputs, layer.outputs
    factor = Multiplier.of(first.scale / (second.scale * result.scale))

    def quotient(a: Expr, b: Expr) -> Expr:
        scaled = primitive("quotient", centred(a, first), centred(b, second), *factor)
        return saturate(scaled, result.zero_point, operator.clamp, result.dtype)

    return _broadcast("divide", quotient, layer)


def multiply(operator: Multiply, layer: Layer, isa: Isa) -> Kernel:
    return _broadcast("multiply", product_of(operator, layer), layer)


def product_of(operator: Multiply, layer: Layer) -> Callable[[Expr, Expr], Expr]:
    """Source: CalculateOpDataMul in micro/kernels/mul_common.cc, and kernels/internal/reference/integer_ops/mul.h."""
    return lambda a, b: _product(a, b, operator.clamp, operator.precision, layer)


def prelu(operator: Prelu, layer: Layer, isa: Isa) -> Kernel:
    """Source: CalculatePreluParams in micro/kernels/prelu_common.cc, and kernels/internal/reference/prelu.h."""
    (source, _), (result,) = layer.inputs, layer.outputs
    source_scale, result_scale = np.array([source.scale, result.scale], operator.precision)

    def rectify(x: Expr, slope: Expr) -> Expr:
        scaled = scale_by(centred(x, source), float(source_scale / result_scale))
        above = saturate(scaled, result.zero_point, limits(result.dtype), result.dtype)
        below = _product(x, slope, limits(result.dtype), operator.precision, layer)
        return tirx.if_then_else(x.astype("int32") >= source.zero_point, above, below)

    return _broadcast("prelu", rectify, layer)


def _product(a: Expr, b: Expr, clamp: Clamp, precision: Precision, layer: Layer) -> Expr:
    (first, second), (result,) = layer.inputs, layer.outputs
    factor = product_factor(layer, precision)
    a, b = centred(a, first), centred(b, second)
    if span(first) * span(second) < 2**31:
        scaled = scale_by(a * b, factor)
    else:  # With ONNX's zero points, only half of the product of two int16 fits an int32.
        scaled = scale_by(a * (b >> 1) + (a * (b & 1) >> 1), 2 * factor)
    return saturate(scaled, result.zero_point, clamp, result.dtype)


def extreme(operator: Extreme, layer: Layer, isa: Isa) -> Kernel:
    choose, dtype = tirx.max if operator.kind == "max" else tirx.min, layer.outputs[0].dtype
    return _broadcast(f"{operator.kind}imum", lambda a, b: choose(a, b).astype(dtype), layer)


def _broadcast(name: str, combine: Callable[..., Expr], layer: Layer) -> Kernel:
    (result,) = layer.outputs
    names = "ab" if len(layer.inputs) == 2 else [f"x{at}" for at in range(len(layer.inputs))]
    broadcasts = any(source.elements != result.elements for source in layer.inputs)
    shape = result.shape if broadcasts else (result.elements,)
    tensors = [
        te.placeholder((1,) * (len(shape) - len(x.shape)) + x.shape if broadcasts else shape, x.dtype, letter)
        for x, letter in zip(layer.inputs, names, strict=True)
    ]

    def element(tensor: Tensor, axes: tuple[Expr, ...]) -> Expr:
        return tensor(*(axis if int(size) > 1 else 0 for axis, size in zip(axes, tensor.shape, strict=True)))

    y = compute(shape, lambda *axes: combine(*(element(tensor, axes) for tensor in tensors)), "y", counters(shape))
    whole = tuple(
        at
        for at, source in enumerate(layer.inputs)
        if (source.elements, source.bytes) == (result.elements, result.bytes)
    )
    return Kernel(name, te.create_prim_func([*tensors, y]), overwrites=whole)


def lookup(operator: Lookup, layer: Layer, isa: Isa) -> Kernel:
    (source,), (result,) = layer.inputs, layer.outputs
    x = te.placeholder((source.elements,), "uint8", "x")
    table = te.placeholder((256,), result.dtype, "table")
    y = te.compute(x.shape, lambda i: table[x[i].astype("int32")], "y")
    tables = (by_byte(operator.table.astype(result.dtype), source),)
    return Kernel(operator.name, unrolled([x, table, y]), tables, overwrites=(0,) if result.element_bytes == 1 else ())


def by_byte(table: Array, source: Value) -> Array:
    """Reorder a table that starts at the lowest input, so that the input's raw byte is its index."""
    return np.roll(table, limits(source.dtype)[0])


def convert(operator: Convert, layer: Layer, isa: Isa) -> Kernel:
    (source,), (result,) = layer.inputs, layer.outputs
    rule: Callable[[Expr, Value, Value], Expr]
    if source.dtype == "float32":
        name, rule = "quantize", partial(_quantize, "nearbyintf" if operator.to_even else "roundf")
    elif result.dtype == "float32":
        name, rule = "dequantize", _dequantize
    else:
        name, rule = "requantize", requantize
    x = te.placeholder((source.elements,), source.dtype, "x")
    y = te.compute(x.shape, lambda i: rule(x[i], source, result), "y")
    return Kernel(name, te.create_prim_func([x, y]), overwrites=(0,) if result.element_bytes == 1 else ())


def _quantize(rounding: str, element: Expr, source: Value, result: Value) -> Expr:
    """Source: AffineQuantize in kernels/internal/reference/quantize.h.

    The clamp comes before the cast to an integer, which C leaves undefined for a float that is out of range.
    """
    low, high = (tirx.const(limit - result.zero_point, "float32") for limit in limits(result.dtype))
    steps = tirx.min(tirx.max(element / tirx.const(result.scale, "float32"), low), high)
    return (tirx.call_pure_extern("float32", rounding, steps).astype("int32") + result.zero_point).astype(result.dtype)


def _dequantize(element: Expr, source: Value, result: Value) -> Expr:
    """Source: kernels/internal/reference/dequantize.h. Its product in doubles is exact, so floats give the same."""
    return centred(element, source).astype("float32") * tirx.const(source.scale, "float32")
