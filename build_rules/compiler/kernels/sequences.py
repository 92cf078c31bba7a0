"""Operators that go through the elements of an axis in order, and carry a result along."""

import math
from contextlib import ExitStack

from tvm import tirx

from build_rules.compiler.graph import Layer, Product, RunningSum, TimeFilter, TopK
from build_rules.compiler.integers import Multiplier, limits
from build_rules.compiler.isa import Isa
from build_rules.compiler.kernels.fixed_point import (
    centred,
    narrowed,
    round_shift_wide,
    saturate,
    scale_by,
    scale_wide,
    wide,
)
from build_rules.compiler.kernels.kernel import CFunction, Expr, Kernel
from build_rules.compiler.kernels.nest import Nest, address, buffer, table
from build_rules.compiler.kernels.strides import Run, extents, kept_and_reduced, offset, runs_of


def product(operator: Product, layer: Layer, isa: Isa) -> Kernel:
    """Source: QuantizedReduceProd in kernels/internal/reference/reduce.h, and LiteRT's kernels/reduce.cc.

    Each multiplication does an equal share of the rescaling, so that the product does not overflow.
    """
    (source,), (result,), nest = layer.inputs, layer.outputs, Nest()
    kept, reduced = kept_and_reduced(source.shape, operator.axes)
    factor = source.scale / result.scale ** (1 / math.prod(extents(reduced)))
    x, y = buffer("x", source.dtype, source.elements), buffer("y", result.dtype, result.elements)
    acc = buffer("acc", "int32", 1)

    def enter(loops: ExitStack, letter: str, runs: list[Run]) -> list[Expr]:
        return [loops.enter_context(nest.loop(f"{letter}{at}", run.extent)) for at, run in enumerate(runs)]

    with ExitStack() as outputs:
        outer = enter(outputs, "i", kept)
        first = offset(kept, outer)
        nest.store(acc, 0, centred(x[first], source))
        with ExitStack() as inputs:
            at = offset(reduced, enter(inputs, "k", reduced))
            with nest.when(tirx.const(0) < at):
                element = centred(x[first + at], source).astype("int64")
                nest.store(acc, 0, scale_wide(acc[0].astype("int64") * element, factor))
        stored = saturate(scale_wide(acc[0].astype("int64"), factor), result.zero_point, limits(y.dtype), y.dtype)
        nest.store(y, offset(runs_of(extents(kept)), outer), stored)
    return Kernel("reduce_product", nest.function([x, y, acc]), workspace=(4,))


def running_sum(operator: RunningSum, layer: Layer, isa: Isa) -> Kernel:
    """Source: kernels/internal/reference/cumsum.h. Its sums have 19 fractional bits, which here take an int64."""
    (source,), (result,), nest = layer.inputs, layer.outputs, Nest()
    length, step = runs_of(source.shape)[operator.axis]
    mantissa, exponent = Multiplier.of(source.scale / result.scale / 2**19)
    x, y = buffer("x", source.dtype, source.elements), buffer("y", result.dtype, result.elements)
    acc = buffer("acc", "int32", 1)
    with nest.loop("i", source.elements // (length * step)) as i, nest.loop("j", step) as j:
        nest.store(acc, 0, tirx.const(0))
        with nest.loop("k", length) as k:
            at = (i * length + (length - 1 - k if operator.backwards else k)) * step + j
            element = nest.let("element", centred(x[at], source))
            total = (acc[0] if operator.exclusive else acc[0] + element).astype("int64")
            fine = nest.let("fine", (total * wide(mantissa) + wide(2**11)) >> wide(12))
            steps = narrowed(round_shift_wide(fine, -exponent))
            nest.store(y, at, saturate(steps, result.zero_point, limits(result.dtype), result.dtype))
            nest.store(acc, 0, acc[0] + element)
    return Kernel("running_sum", nest.function([x, y, acc]), workspace=(4,))


def top_k(operator: TopK, layer: Layer, isa: Isa) -> Kernel:
    (source,), (result, _), nest = layer.inputs, layer.outputs, Nest()
    length, kept = source.shape[-1], result.shape[-1]
    x, y = buffer("x", source.dtype, source.elements), buffer("y", result.dtype, result.elements)
    positions = buffer("positions", "int32", result.elements)
    select = CFunction.of("top_k", {"dtype": source.dtype, "length": length, "kept": kept}, writes=(1, 2))
    with nest.loop("row", source.elements // length) as row:
        nest.call(select, address(x, row * length), address(y, row * kept), address(positions, row * kept))
    return Kernel("top_k", nest.function([x, y, positions]), c_functions=(select,))


def time_filter(operator: TimeFilter, layer: Layer, isa: Isa) -> Kernel:
    """Source: EvalIntegerSvdfReference and EvalFloatSvdfReference in micro/kernels/svdf_common.cc."""
    (features, state), (result, _), nest = layer.inputs, layer.outputs, Nest()
    (units, rank, length), is_float = operator.weights.shape, result.dtype == "float32"
    x, y = buffer("x", features.dtype, features.elements), buffer("y", result.dtype, result.elements)
    old, new = (buffer(name, state.dtype, state.elements) for name in ("memory", "next"))
    weights, bias = table("weights", operator.weights), table("bias", operator.bias)
    # Products of int16s may overflow an int32. Unsigned, the sum wraps as it does in TFLite Micro.
    acc = buffer("acc", "float32" if is_float else "uint32", 1)

    def keep(at: Expr, weight: Expr, element: Expr) -> None:
        nest.store(new, at, element)
        term = weight * element if is_float else weight.astype("int32") * centred(element, state)
        nest.store(acc, 0, acc[0] + term.astype(acc.dtype))

    with nest.loop("n", result.elements // units) as n, nest.loop("unit", units) as unit:
        nest.store(acc, 0, bias[unit].astype(acc.dtype))
        with nest.loop("r", rank) as r:
            taps, feature = (unit * rank + r) * length, (n * units + unit) * rank + r
            if length > 1:
                with nest.loop("t", length - 1) as t:
                    keep(feature * length + t, weights[taps + t], old[feature * length + t + 1])
            keep(feature * length + length - 1, weights[taps + length - 1], x[feature])
        if is_float:
            low, high = (tirx.const(bound, "float32") for bound in operator.clamp)
            nest.store(y, n * units + unit, tirx.min(tirx.max(acc[0], low), high))
        else:
            scaled = scale_by(acc[0].astype("int32"), operator.factor)
            nest.store(y, n * units + unit, saturate(scaled, result.zero_point, operator.clamp, result.dtype))
    function = nest.function([x, old, weights, bias, y, new, acc])
    return Kernel("time_filter", function, (operator.weights, operator.bias), workspace=(4,))
