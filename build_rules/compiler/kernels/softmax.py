"""Integer softmax. Source: the int8 Softmax in kernels/internal/reference/softmax.h.

An input is at most 255 quantisation steps below the largest in its row, so a table holds all the exponentials.
Qm.n is a fixed-point int32 with m integer and n fractional bits.
"""

import numpy as np
from tvm import s_tir, te

from build_rules.compiler.graph import Array, Layer, Softmax
from build_rules.compiler.integers import Multiplier, exp, limits
from build_rules.compiler.isa import Isa
from build_rules.compiler.kernels.fixed_point import primitive, saturate, scale_by
from build_rules.compiler.kernels.kernel import Expr, Kernel

_ARGUMENT_FRACTION_BITS = 26  # An argument of exp is Q5.26, and its result Q0.31.
_SUM_INTEGER_BITS = 12  # The sum of a row is Q12.19.
_FINE_BITS = 24  # TFLite's output scale is always 1/256. For any other, the probability is first computed as Q7.24.


def softmax(operator: Softmax, layer: Layer, isa: Isa) -> Kernel:
    (source,), (result,) = layer.inputs, layer.outputs
    classes = source.shape[-1]
    rows = source.elements // classes
    table = _exponentials(operator.beta * source.scale)
    x = te.placeholder((rows, classes), source.dtype, "x")
    exponentials = te.placeholder(table.shape, "int32", "exponentials")

    j = te.reduce_axis((0, classes), "j")
    peak = te.compute((rows,), lambda row: te.max(x[row, j].astype("int32"), j), "peak")

    def power(row: Expr, i: Expr) -> Expr:
        return exponentials[peak[row] - x[row, i].astype("int32")]

    k = te.reduce_axis((0, classes), "k")
    total = te.compute(
        (rows,), lambda row: te.sum(primitive("round_shift", power(row, k), _SUM_INTEGER_BITS), k), "total"
    )
    zeros = te.compute((rows,), lambda row: primitive("leading_zeros", total[row]), "zeros")
    inverse = te.compute((rows,), lambda row: primitive("reciprocal", total[row], zeros[row]), "inverse")

    def probability(row: Expr, i: Expr) -> Expr:
        # The exponent restores what `reciprocal` shifted out, and converts Q0.31 to a scale of 2^-bits.
        bits = 8 if result.scale == 1 / 256 else _FINE_BITS
        exponent = zeros[row] - _SUM_INTEGER_BITS - (31 - bits)
        steps = primitive("rescale", power(row, i), inverse[row], exponent)
        if bits == _FINE_BITS:
            steps = scale_by(steps, 2**-bits / result.scale)
        return saturate(steps, result.zero_point, limits(result.dtype), result.dtype)

    schedule = s_tir.Schedule(te.create_prim_func([x, exponentials, te.compute((rows, classes), probability, "y")]))
    row_loop = schedule.get_loops(schedule.get_sblock("y"))[0]
    for name in ("inverse", "zeros", "total", "peak"):
        schedule.compute_at(schedule.get_sblock(name), row_loop, preserve_unit_loops=True)
    for block in map(schedule.get_sblock, ("total", "peak")):
        schedule.decompose_reduction(block, schedule.get_loops(block)[-1])
    return Kernel("softmax", schedule.mod["main"], (table,))


def _exponentials(step: float) -> Array:
    """exp(-step * i) in Q0.31, for i from 0 to 255.

    Source: PreprocessSoftmaxScaling and CalculateInputRadius in kernels/internal/quantization_util.cc.
    """
    factor = Multiplier.of(min(step * 2**_ARGUMENT_FRACTION_BITS, 2**31 - 1))
    radius = (31 << _ARGUMENT_FRACTION_BITS) >> factor.exponent
    return np.array(
        [exp(factor.times(-i), _ARGUMENT_FRACTION_BITS) if i <= radius else 0 for i in range(256)], np.int32
    )
