"""Integer bilinear resizing. Source: ResizeBilinearInteger in kernels/internal/reference/resize_bilinear.h."""

import numpy as np
from tvm import te

from build_rules.compiler.graph import Array, Layer, ResizeBilinear
from build_rules.compiler.isa import Isa
from build_rules.compiler.kernels.fixed_point import primitive, round_shift_wide
from build_rules.compiler.kernels.kernel import Expr, Kernel

_FRACTION_BITS = 10
_PIXEL = 1 << _FRACTION_BITS


def resize_bilinear(operator: ResizeBilinear, layer: Layer, isa: Isa) -> Kernel:
    (source,), (result,) = layer.inputs, layer.outputs
    tables = _neighbours(operator.rows, source.shape[1]), _neighbours(operator.columns, source.shape[2])
    x = te.placeholder(source.shape, source.dtype, "x")
    rows = te.placeholder(tables[0].shape, "int32", "rows")
    columns = te.placeholder(tables[1].shape, "int32", "columns")

    def blend(first: Expr, second: Expr, share: Expr) -> Expr:
        return first * (_PIXEL - share) + second * share

    def element(n: Expr, oy: Expr, ox: Expr, c: Expr) -> Expr:
        def along(row: Expr) -> Expr:
            left, right = (x[n, row, columns[ox, side], c].astype("int32") for side in (0, 1))
            return blend(left, right, columns[ox, 2])

        terms = along(rows[oy, 0]), along(rows[oy, 1]), rows[oy, 2]
        if source.dtype == "int16":  # Only a byte with 20 fractional bits fits in an int32.
            total = blend(*(term.astype("int64") for term in terms))
            return round_shift_wide(total, 2 * _FRACTION_BITS).astype(result.dtype)
        return primitive("round_shift", blend(*terms), 2 * _FRACTION_BITS).astype(result.dtype)

    y = te.compute(result.shape, element, "y")
    return Kernel("resize_bilinear", te.create_prim_func([x, rows, columns, y]), tables)


def _neighbours(positions: tuple[int, ...], size: int) -> Array:
    """For each position: the pixel before it, the pixel after it, and the weight of the second."""
    before, share = np.divmod(np.clip(positions, 0, (size - 1) * _PIXEL), _PIXEL)
    return np.stack([before, np.minimum(before + 1, size - 1), share], axis=1).astype(np.int32)
