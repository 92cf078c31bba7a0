"""Integer pooling. Source: AveragePool and MaxPool in kernels/internal/reference/integer_ops/pooling.h."""

import math

from tvm import s_tir, te, tirx

from build_rules.compiler.graph import Layer, Pool
from build_rules.compiler.integers import limits
from build_rules.compiler.isa import Isa
from build_rules.compiler.kernels.fixed_point import primitive, requantize, saturate, scale_by
from build_rules.compiler.kernels.geometry import Geometry
from build_rules.compiler.kernels.kernel import Expr, Kernel
from build_rules.compiler.kernels.loops import name_loops


def pool(operator: Pool, layer: Layer, isa: Isa) -> Kernel:
    (source,), (result,) = layer.inputs, layer.outputs
    batch, height, width, channels = source.shape
    window = operator.window
    geometry = Geometry(batch, (height, width), (result.shape[1], result.shape[2]), window, channels, 1, 1)
    x = te.placeholder(source.shape, source.dtype, "x")
    rescales = not source.has_units_of(result)
    # TFLite averages the stored integers. An average that rescales or counts padding must subtract the zero point
    # first.
    origin = source.zero_point if operator.kind == "average" and (rescales or any(operator.counted_padding)) else 0
    reduce, neutral = (te.sum, 0) if operator.kind == "average" else (te.max, limits(source.dtype)[0])

    def gather(n: Expr, oy: Expr, ox: Expr, c: Expr) -> Expr:
        ky, kx = te.reduce_axis((0, window.size[0]), "ky"), te.reduce_axis((0, window.size[1]), "kx")
        row, column = geometry.position(0, oy, ky), geometry.position(1, ox, kx)
        element = x[n, row, column, c].astype("int32") - origin
        return reduce(tirx.if_then_else(geometry.inside(row, column), element, neutral), [ky, kx])

    acc = te.compute(result.shape, gather, "acc")

    def covered(axis: int, output: Expr) -> Expr:
        before, after = operator.counted_padding[axis::2]
        start = geometry.position(axis, output, 0)
        return tirx.min(start + window.size[axis], geometry.source[axis] + after) - tirx.max(start, -before)

    def finish(n: Expr, oy: Expr, ox: Expr, c: Expr) -> Expr:
        value, count = acc[n, oy, ox, c], covered(0, oy) * covered(1, ox)
        if operator.kind == "max":
            return requantize(value, source, result, operator.clamp)
        if not rescales:
            return saturate(primitive("round_divide", value, count), origin, operator.clamp, result.dtype)
        # The average keeps all the fractional bits that an int32 has room for, until it is on the output's scale.
        fraction = 2 ** max(22 - (window.size[0] * window.size[1]).bit_length(), 0)
        mean = primitive("round_divide", value * fraction, count)
        if "int16" in (source.dtype, result.dtype):  # That leaves too few, so the remainder is divided by itself.
            fraction = 2 ** min(14 if source.dtype == "int16" else 22, 30 - math.prod(window.size).bit_length())
            rest = primitive("round_divide", tirx.truncmod(value, count) * fraction, count)
            mean = tirx.truncdiv(value, count) * fraction + rest
        scaled = scale_by(mean, source.scale / result.scale / fraction)
        return saturate(scaled, result.zero_point, operator.clamp, result.dtype)

    schedule = s_tir.Schedule(te.create_prim_func([x, te.compute(result.shape, finish, "y")]))
    block = schedule.get_sblock("acc")
    schedule.compute_at(block, schedule.get_loops(schedule.get_sblock("y"))[-1], preserve_unit_loops=True)
    *_, ky, kx = schedule.get_loops(block)
    schedule.decompose_reduction(block, ky)
    name_loops(schedule, ky=ky, kx=kx)
    return Kernel(f"{operator.kind}_pool", schedule.mod["main"])
