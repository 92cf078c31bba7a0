"""Integer softmax, and the other operators that divide each row by a sum over it.

A byte is at most 255 quantisation steps below the largest in its row, so a table holds all its exponentials. The
exponential of an int16 is the product of two entries, one for each byte of its distance.
Qm.n is a fixed-point int32 with m integer and n fractional bits.
"""

import math
from collections.abc import Callable

import numpy as np
from tvm import s_tir, te, tirx

from build_rules.compiler.graph import Array, Layer, LogSoftmax, Normalise, Softmax, Value
from build_rules.compiler.integers import ONE, Multiplier, exp, interpolation_table, limits, single
from build_rules.compiler.isa import Isa
from build_rules.compiler.kernels.fixed_point import centred, over_root, primitive, saturate, scale_by
from build_rules.compiler.kernels.functions import interpolated
from build_rules.compiler.kernels.kernel import Expr, Kernel, Tensor
from build_rules.compiler.kernels.nest import Nest, buffer, table

_ARGUMENT_FRACTION_BITS = 26  # An argument of exp is Q5.26, and its result Q0.31.
_SUM_INTEGER_BITS = 12  # The sum of a row is Q12.19.
_FINE_BITS = 24  # TFLite's output scale is always 1/256. For any other, the probability is first computed as Q7.24.
_INT16 = limits("int16")


def softmax(operator: Softmax, layer: Layer, isa: Isa) -> Kernel:
    """Source: the int8 Softmax in kernels/internal/reference/softmax.h."""
    (source,), (result,) = layer.inputs, layer.outputs
    step, is_wide = operator.beta * source.scale, source.dtype == "int16"
    if is_wide and not operator.is_precise:
        return _softmax_int16(operator, layer)
    entries = _by_byte(step) if is_wide else _exponentials(step)
    x, exponentials = _rows_of(source), te.placeholder(entries.shape, "int32", "exponentials")

    def power(steps: Expr) -> Expr:
        if is_wide:
            return primitive("multiply_q31", exponentials[steps & 255], exponentials[(steps >> 8) + 256])
        return exponentials[steps]

    integer_bits = source.shape[-1].bit_length() + 1 if operator.is_precise else _SUM_INTEGER_BITS
    distance, total = _sum_of_powers(x, power, integer_bits)
    zeros = te.compute(total.shape, lambda row: primitive("leading_zeros", total[row]), "zeros")
    inverse = te.compute(total.shape, lambda row: primitive("reciprocal", total[row], zeros[row]), "inverse")

    def probability(row: Expr, i: Expr) -> Expr:
        # The exponent restores what `reciprocal` shifted out, and converts Q0.31 to a scale of 2^-bits.
        bits = 8 if result.scale == 1 / 256 else _FINE_BITS
        bits = 16 if result.dtype == "int16" and not operator.is_precise else bits
        exponent = zeros[row] - integer_bits - (31 - bits)
        steps = primitive("rescale", power(distance(row, i)), inverse[row], exponent)
        if bits == _FINE_BITS:
            steps = scale_by(steps, 2**-bits / result.scale)
        return saturate(steps, result.zero_point, limits(result.dtype), result.dtype)

    tensors = [x, exponentials, te.compute(x.shape, probability, "y")]
    return Kernel("softmax", _row_by_row(tensors, ("inverse", "zeros"), ("total", "peak")), (entries,))


def log_softmax(operator: LogSoftmax, layer: Layer, isa: Isa) -> Kernel:
    """Source: LogSoftmaxQuantized in kernels/internal/reference/log_softmax.h."""
    (source,), (result,) = layer.inputs, layer.outputs
    lowest = -16 << _ARGUMENT_FRACTION_BITS  # From here on the output saturates.
    near = [max(argument, lowest) for argument in _arguments(source.scale)]
    tables = _exponentials(source.scale), np.array(near + [lowest] * (256 - len(near)), np.int32)
    x = _rows_of(source)
    exponentials, arguments = (te.placeholder((256,), "int32", name) for name in ("exponentials", "arguments"))
    distance, total = _sum_of_powers(x, exponentials, _SUM_INTEGER_BITS)
    level = te.compute(total.shape, lambda row: primitive("logarithm", total[row]), "level")

    def element(row: Expr, i: Expr) -> Expr:
        steps = primitive("round_shift", arguments[distance(row, i)] - level[row], _ARGUMENT_FRACTION_BITS - 4)
        return saturate(steps, result.zero_point, limits(result.dtype), result.dtype)

    tensors = [x, exponentials, arguments, te.compute(x.shape, element, "y")]
    return Kernel("log_softmax", _row_by_row(tensors, ("level",), ("total", "peak")), tables)


def normalise(operator: Normalise, layer: Layer, isa: Isa) -> Kernel:
    """Source: kernels/internal/reference/integer_ops/l2normalization.h."""
    (source,), (result,) = layer.inputs, layer.outputs
    x, k = _rows_of(source), te.reduce_axis((0, source.shape[-1]), "k")
    total = te.compute(
        x.shape[:1], lambda row: te.sum(primitive("square_int32", centred(x[row, k], source)), k), "total"
    )
    inverse = te.compute(total.shape, lambda row: primitive("inverse_root", total[row]), "inverse")

    def element(row: Expr, i: Expr) -> Expr:
        steps = over_root(centred(x[row, i], source), total[row], inverse[row], fraction_bits=7)
        return saturate(steps, 0, limits(result.dtype), result.dtype)

    return Kernel("normalise", _row_by_row([x, te.compute(x.shape, element, "y")], ("inverse",), ("total",)))


def _softmax_int16(operator: Softmax, layer: Layer) -> Kernel:
    """Source: SoftmaxInt16 in kernels/internal/reference/softmax.h, and micro/kernels/softmax_common.cc.

    One table has exp from -10 to 0, and the other 1 / (1 + x) from 0 to 1. The output first holds the exponentials.
    """
    (source,), nest, classes = layer.inputs, Nest(), layer.inputs[0].shape[-1]
    tables = (
        interpolation_table(math.exp, single(10 / 65535), _INT16[1], single(2 / 65535)),
        interpolation_table(lambda x: 1 / single(1 + x), single(1 / 65535), _INT16[0], single(2 / 65535)),
    )
    exponentials, inverses = table("exponentials", tables[0]), table("inverses", tables[1])
    x, y = (buffer(name, "int16", source.elements) for name in "xy")
    peak, total = (buffer(name, "int32", 1) for name in ("peak", "total"))
    with nest.loop("row", source.elements // classes) as row:
        first = row * classes
        nest.store(peak, 0, tirx.const(_INT16[0]))
        nest.store(total, 0, tirx.const(0))
        with nest.loop("i", classes) as i:
            nest.store(peak, 0, tirx.max(peak[0], x[first + i].astype("int32")))
        with nest.loop("i", classes) as i:
            below = scale_by(x[first + i].astype("int32") - peak[0], source.scale * operator.beta / (10 / 65535))
            argument = nest.let("argument", tirx.max(below + _INT16[1], _INT16[0]))
            power = nest.let("power", interpolated(exponentials, argument))
            nest.store(y, first + i, power.astype("int16"))
            nest.store(total, 0, total[0] + power)
        bits = nest.let("bits", 31 - primitive("leading_zeros", total[0]))
        fraction = nest.let("fraction", tirx.min((((total[0] << (30 - bits) >> 13) + 1) >> 1) - 3 * 2**15, _INT16[1]))
        inverse = nest.let("inverse", interpolated(inverses, fraction))
        with nest.loop("i", classes) as i:
            steps = primitive("round_shift", y[first + i].astype("int32") * inverse, bits)
            nest.store(y, first + i, saturate(steps, 0, (0, _INT16[1]), "int16"))
    function = nest.function([x, exponentials, inverses, y, peak, total])
    return Kernel("softmax", function, tables, workspace=(4, 4), overwrites=(0,))


def _rows_of(source: Value) -> Tensor:
    return te.placeholder((source.elements // source.shape[-1], source.shape[-1]), source.dtype, "x")


def _sum_of_powers(
    x: Tensor, power: Callable[[Expr], Expr], integer_bits: int
) -> tuple[Callable[[Expr, Expr], Expr], Tensor]:
    """Return how far an element lies below the largest in its row, and each row's sum of exponentials."""
    j, k = (te.reduce_axis((0, x.shape[1]), name) for name in "jk")
    peak = te.compute(x.shape[:1], lambda row: te.max(x[row, j].astype("int32"), j), "peak")

    def distance(row: Expr, i: Expr) -> Expr:
        return peak[row] - x[row, i].astype("int32")

    def total(row: Expr) -> Expr:
        return te.sum(primitive("round_shift", power(distance(row, k)), integer_bits), k)

    return distance, te.compute(x.shape[:1], total, "total")


def _row_by_row(tensors: list[Tensor], steps: tuple[str, ...], reductions: tuple[str, ...]) -> Expr:
    """Compute the named stages within the loop over rows. They are listed from the last to the first."""
    schedule = s_tir.Schedule(te.create_prim_func(tensors))
    row_loop = schedule.get_loops(schedule.get_sblock("y"))[0]
    for name in (*steps, *reductions):
        schedule.compute_at(schedule.get_sblock(name), row_loop, preserve_unit_loops=True)
    for block in map(schedule.get_sblock, reductions):
        schedule.decompose_reduction(block, schedule.get_loops(block)[-1])
    return schedule.mod["main"]


def _arguments(step: float) -> list[int]:
    """-step * i in Q5.26, for i from 0 to 255 or until that might overflow.

    Source: PreprocessSoftmaxScaling and CalculateInputRadius in kernels/internal/quantization_util.cc.
    """
    factor = Multiplier.of(min(step * 2**_ARGUMENT_FRACTION_BITS, 2**31 - 1))
    radius = (31 << _ARGUMENT_FRACTION_BITS) >> factor.exponent
    return [factor.times(-i) for i in range(min(radius, 255) + 1)]


def _exponentials(step: float) -> Array:
    """exp(-step * i) in Q0.31, for i from 0 to 255."""
    near = [exp(argument, _ARGUMENT_FRACTION_BITS) for argument in _arguments(step)]
    return np.array(near + [0] * (256 - len(near)), np.int32)


def _by_byte(step: float) -> Array:
    """exp(-step * i) in Q0.31, for i from 0 to 255, and then for 256 times each of those."""
    return np.array([round(ONE * math.exp(-step * i * unit)) for unit in (1, 256) for i in range(256)], np.int32)
