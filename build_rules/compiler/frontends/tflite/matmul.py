"""The quantised product of two stacks of matrices. Source: micro/kernels/batch_matmul.cc in tflite-micro."""

import math

import numpy as np

from build_rules.compiler.frontends.refusals import Malformed, Unsupported
from build_rules.compiler.frontends.tflite.file import Node
from build_rules.compiler.frontends.tflite.operands import check_factor, check_symmetric, layer, operand, result
from build_rules.compiler.graph import Dense, Filters, Layer, MatMul
from build_rules.compiler.integers import limits

_DEEPEST = 2**15  # An int32 holds this many products of bytes.


def batch_matmul(node: Node) -> list[Layer]:
    check_symmetric(node)
    a = operand(node, 0)
    b = operand(node, 1, [a.dtype])
    transposed = bool(node.options.get("AdjX")), bool(node.options.get("AdjY"))
    try:
        (rows, depth), (inner, columns) = (
            x.shape[-2:][:: -1 if swapped else 1] for x, swapped in zip((a, b), transposed, strict=True)
        )
        stack = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    except ValueError:
        depth, inner = 0, 1
    if depth != inner:
        raise Malformed(f"cannot multiply {list(a.shape)} by {list(b.shape)}")
    output = result(node, [a.dtype], (*stack, rows, columns))
    if depth > _DEEPEST:
        raise Unsupported("over so many elements that their sum could overflow")
    factor = a.scales[0] * b.scales[0] / output.scales[0]
    check_factor(factor, 2**16 * depth if factor >= 1 else 1)

    if b.data is None or a.dtype != "int8" or transposed[0] or math.prod(b.shape[:-2]) > 1:
        return layer(node, MatMul(transposed), a, b)
    weights = (b.data if transposed[1] else b.data.swapaxes(-1, -2)).reshape(columns, 1, 1, depth)
    filters = Filters(weights, np.zeros(columns, np.int32), limits(output.dtype), (factor,), (b.value.zero_point,))
    return layer(node, Dense(filters), a)
