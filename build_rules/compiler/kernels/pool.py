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
    window, geometry = operator.window, geometry_of(operator, layer)
    x = te.placeholder(source.shape, source.dtype, "x")
    origin = summed_from(operator, layer)
    reduce, neutral = (te.sum, 0) if operator.kind == "average" else (te.max, limits(source.dtype)[0])

    def gather(n: Expr, oy: Expr, ox: Expr, c: Expr) -> Expr:
        ky, kx = te.reduce_axis((0, window.size[0]), "ky"), te.reduce_axis((0, window.size[1]), "kx")
        row, column = geometry.position(0, oy, ky), geometry.position(1, ox, kx)
        element = x[n, row, column, c].astype("int32") - origin
        return reduce(tirx.if_then_else(geometry.inside(row, column), element, neutral), [ky, kx])

    acc = te.compute(result.shape, gather, "acc")

    def finish(n: Expr, oy: Expr, ox: Expr, c: Expr) -> Expr:
        return pooled(operator, layer, acc[n, oy, ox, c], covered(operator, geometry, oy, ox))

    schedule = s_tir.Schedule(te.create_prim_func([x, te.compute(result.shape, finish, "y")]))
    block = schedule.get_sblock("acc")
    schedule.compute_at(block, schedule.get_loops(schedule.get_sblock("y"))[-1], preserve_unit_loops=True)
    *_, ky, kx = schedule.get_loops(block)
    schedule.decompose_reduction(block, ky)
    name_loops(schedule, ky=ky, kx=kx)
    return Kernel(f"{operator.kind}_pool", schedule.mod["main"])


def geometry_of(operator: Pool, layer: Layer) -> Geometry:
    (batch, height, width, channels), result = layer.inputs[0].shape, layer.outputs[0].shape
    return Geometry(batch, (height, width), (result[1], result[2]), operator.window, channels, 1, 1)


def covered(operator: Pool, geometry: Geometry, oy: Expr, ox: Expr) -> Expr:
    """How many elements an average counts for an output."""

    def along(axis: int, output: Expr) -> Expr:
        before, after = operator.counted_padding[axis::2]
        start = geometry.position(axis, output, 0)
        return tirx.min(start + operator.window.size[axis], geometry.source[axis] + after) - tirx.max(start, -before)

    return along(0, oy) * along(1, ox)


def summed_from(operator: Pool, layer: Layer) -> int:
    """What is subtracted from each element before it is pooled.

    TFLite averages the stored integers. An average that rescales or counts padding must subtract the zero point first.
    """
    (source,), result = layer.inputs, layer.outputs[0]
    is_centred = not source.has_units_of(result) or any(operator.counted_padding)
    return source.zero_point if operator.kind == "average" and is_centred else 0


def pooled(operator: Pool, layer: Layer, total: Expr, count: Expr) -> Expr:
    """The output for the sum or the maximum of `count` elements."""
    (source,), (result,), window = layer.inputs, layer.outputs, operator.window
    if operator.kind == "max":
        return requantize(total, source, result, operator.clamp)
    if source.has_units_of(result):
        average = primitive("round_divide", total, count)
        return saturate(average, summed_from(operator, layer), operator.clamp, result.dtype)
    # The average keeps all the fractional bits that an int32 has room for, until it is on the output's scale.
    fraction = 2 ** max(22 - (window.size[0] * window.size[1]).bit_length(), 0)
    mean = primitive("round_divide", total * fraction, count)
    if "int16" in (source.dtype, result.dtype):  # That leaves too few, so the remainder is divided by itself.
        fraction = 2 ** min(14 if source.dtype == "int16" else 22, 30 - math.prod(window.size).bit_length())
        rest = primitive("round_divide", tirx.truncmod(total, count) * fraction, count)
        mean = tirx.truncdiv(total, count) * fraction + rest
    scaled = scale_by(mean, source.scale / result.scale / fraction)
    return saturate(scaled, result.zero_point, operator.clamp, result.dtype)
