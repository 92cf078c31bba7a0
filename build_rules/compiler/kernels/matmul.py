"""The integer product of two computed matrices. Source: BatchMatMul in kernels/internal/reference/batch_matmul.h."""

from dataclasses import replace

import numpy as np
from tvm import te

from build_rules.compiler.graph import Layer, MatMul
from build_rules.compiler.integers import Multiplier, limits, span
from build_rules.compiler.isa import Isa
from build_rules.compiler.kernels.fixed_point import centred, primitive, saturate, scale_by, scale_once, scale_wide
from build_rules.compiler.kernels.kernel import Expr, Kernel
from build_rules.compiler.kernels.loops import compute, counters
from build_rules.compiler.kernels.reductions import one_output_at_a_time
from build_rules.compiler.kernels.wide import rescaling_function


def matmul(operator: MatMul, layer: Layer, isa: Isa) -> Kernel:
    (first, second), (result,) = layer.inputs, layer.outputs
    rank, depth = len(result.shape), first.shape[-2 if operator.transposed[0] else -1]
    tensors = [
        te.placeholder((1,) * (rank - len(x.shape)) + x.shape, x.dtype, letter)
        for x, letter in zip(layer.inputs, "ab", strict=True)
    ]
    factor = float(np.array([first.scale, second.scale], operator.precision).prod()) / result.scale
    is_wide = "int16" in (first.dtype, second.dtype)
    c_functions = (rescaling_function("once"),) if is_wide and operator.rounds_once else ()

    def element(side: int, stack: list[Expr], pair: tuple[Expr, Expr]) -> Expr:
        leading = (axis if int(size) > 1 else 0 for axis, size in zip(stack, tensors[side].shape, strict=False))
        return centred(tensors[side](*leading, *pair[:: -1 if operator.transposed[side] else 1]), layer.inputs[side])

    def total(*axes: Expr) -> Expr:
        (*stack, row, column), k = axes, te.reduce_axis((0, depth), "k")
        dtype = "int32" if span(first) * span(second) < 2**31 else "int64"
        product = element(0, stack, (row, k)).astype(dtype) * element(1, stack, (k, column)).astype(dtype)
        return te.sum(product.astype("int64") if is_wide else product, k)

    acc = compute(result.shape, total, "acc", counters(result.shape))

    def finish(*axes: Expr) -> Expr:
        if c_functions:
            scaled = primitive(c_functions[0].name, acc(*axes), *Multiplier.of(factor))
        elif is_wide:
            scaled = scale_wide(acc(*axes), factor)
        elif operator.rounds_once:
            scaled = scale_once(acc(*axes), *Multiplier.of(factor))
        else:
            scaled = scale_by(acc(*axes), factor)
        return saturate(scaled, result.zero_point, limits(result.dtype), result.dtype)

    y = compute(result.shape, finish, "y", counters(result.shape))
    return replace(one_output_at_a_time("matmul", [*tensors, y], {"acc": 1}), c_functions=c_functions)
