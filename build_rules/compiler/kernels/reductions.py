"""Integer reductions along axes."""

import math

from tvm import s_tir, te, tirx

from build_rules.compiler.graph import ArgExtreme, Layer, Reduce
from build_rules.compiler.integers import Multiplier, limits
from build_rules.compiler.isa import Isa
from build_rules.compiler.kernels.fixed_point import requantize, saturate, scale_by
from build_rules.compiler.kernels.kernel import Expr, Kernel, Tensor
from build_rules.compiler.kernels.loops import compute, counters, unroll_by
from build_rules.compiler.kernels.strides import extents, kept_and_reduced, offset
from build_rules.compiler.kernels.tiling import largest_divisor

_REDUCERS = {"mean": te.sum, "sum": te.sum, "max": te.max, "min": te.min}


def reduce(operator: Reduce, layer: Layer, isa: Isa) -> Kernel:
    (source,) = layer.inputs
    kept, reduced = kept_and_reduced(source.shape, operator.axes)
    x = te.placeholder((source.elements,), source.dtype, "x")

    def gather(*outer: Expr) -> Expr:
        inner = [te.reduce_axis((0, run.extent), f"k{at}") for at, run in enumerate(reduced)]
        return _REDUCERS[operator.kind](x[offset(kept, outer) + offset(reduced, inner)].astype("int32"), inner)

    acc = compute(extents(kept), gather, "acc", counters(kept))

    y = compute(extents(kept), lambda *outer: reduced_result(operator, layer, acc(*outer)), "y", counters(kept))
    return one_output_at_a_time(f"reduce_{operator.kind}", [x, y], {"acc": len(reduced)})


def reduced_result(operator: Reduce, layer: Layer, total: Expr) -> Expr:
    """The output for the sum, or the extreme, of the stored integers."""
    (source,), (result,) = layer.inputs, layer.outputs
    if operator.kind in ("max", "min"):
        return requantize(total, source, result)
    count = math.prod(source.shape[axis] for axis in operator.axes)
    factor = mean_factor(source.scale / result.scale, count if operator.kind == "mean" else 1)
    scaled = scale_by(total - source.zero_point * count, factor)
    return saturate(scaled, result.zero_point, limits(result.dtype), result.dtype)


def mean_factor(factor: float, count: int) -> Multiplier:
    """`factor / count`. Source: QuantizedMeanOrSum in kernels/internal/reference/reduce.h."""
    mantissa, exponent = Multiplier.of(factor)
    shift = min(count.bit_length() - 1, 31 + exponent)
    return Multiplier((mantissa << shift) // count, exponent - shift)


def arg_extreme(operator: ArgExtreme, layer: Layer, isa: Isa) -> Kernel:
    """Source: ArgMinMax in kernels/internal/reference/arg_min_max.h, where the first of equal elements wins."""
    (source,), (result,) = layer.inputs, layer.outputs
    length = source.shape[operator.axis]
    shape = math.prod(source.shape[: operator.axis]), math.prod(source.shape[operator.axis + 1 :])
    x = te.placeholder((shape[0], length, shape[1]), source.dtype, "x")

    j, k = te.reduce_axis((0, length), "j"), te.reduce_axis((0, length), "k")
    peak = te.compute(shape, lambda row, i: _REDUCERS[operator.kind](x[row, j, i].astype("int32"), j), "peak")

    def position(row: Expr, i: Expr) -> Expr:
        return te.min(tirx.Select(x[row, k, i].astype("int32") == peak[row, i], k.var, tirx.const(length)), k)

    first = te.compute(shape, position, "first")
    y = te.compute(shape, lambda row, i: first[row, i].astype(result.dtype), "y")
    return one_output_at_a_time(f"arg_{operator.kind}", [x, y], {"first": 1, "peak": 1})


def one_output_at_a_time(name: str, tensors: list[Tensor], reductions: dict[str, int]) -> Kernel:
    """`reductions` has the number of axes that each stage reduces, from the last stage to the first."""
    schedule = s_tir.Schedule(te.create_prim_func(tensors))
    innermost = schedule.get_loops(schedule.get_sblock("y"))[-1]
    for stage in reductions:
        schedule.compute_at(schedule.get_sblock(stage), innermost, preserve_unit_loops=True)
    for stage, axes in reductions.items():
        block = schedule.get_sblock(stage)
        *outer, last = schedule.get_loops(block)[-axes:]
        last = unroll_by(schedule, last, largest_divisor(int(schedule.get(last).extent), 8))
        schedule.decompose_reduction(block, [*outer, last][0])
    return Kernel(name, schedule.mod["main"])
