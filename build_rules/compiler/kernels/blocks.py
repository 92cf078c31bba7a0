"""Moves between an image and a batch of its sub-images. Source: kernels/internal/reference/space_to_batch_nd.h."""

from tvm import te, tirx

from build_rules.compiler.graph import BatchToSpace, Layer, SpaceToBatch
from build_rules.compiler.isa import Isa
from build_rules.compiler.kernels.kernel import Expr, Kernel


def space_to_batch(operator: SpaceToBatch, layer: Layer, isa: Isa) -> Kernel:
    (source,), (result,) = layer.inputs, layer.outputs
    (height, width), (above, left) = operator.block, operator.padding
    x = te.placeholder(source.shape, source.dtype, "x")

    def element(by: Expr, bx: Expr, n: Expr, oy: Expr, ox: Expr, c: Expr) -> Expr:
        row, column = oy * height + by - above, ox * width + bx - left
        inside = tirx.all(row >= 0, row < source.shape[1], column >= 0, column < source.shape[2])
        return tirx.if_then_else(inside, x[n, row, column, c], tirx.const(source.zero_point, source.dtype))

    y = te.compute((height, width, source.shape[0], *result.shape[1:]), element, "y")
    return Kernel("space_to_batch", te.create_prim_func([x, y]))


def batch_to_space(operator: BatchToSpace, layer: Layer, isa: Isa) -> Kernel:
    (source,), (result,) = layer.inputs, layer.outputs
    (height, width), (above, left) = operator.block, operator.cropping
    x = te.placeholder((height, width, result.shape[0], *source.shape[1:]), source.dtype, "x")

    def element(n: Expr, oy: Expr, ox: Expr, c: Expr) -> Expr:
        row, column = oy + above, ox + left
        return x[row % height, column % width, n, row // height, column // width, c]

    return Kernel("batch_to_space", te.create_prim_func([x, te.compute(result.shape, element, "y")]))
