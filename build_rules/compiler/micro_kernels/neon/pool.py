"""Pooling with the channels in the innermost loop, which the C compiler makes into NEON. See kernels/pool.py."""

from tvm import tirx

from build_rules.compiler.graph import Layer, Pool
from build_rules.compiler.integers import limits
from build_rules.compiler.isa import Isa
from build_rules.compiler.kernels.kernel import Kernel
from build_rules.compiler.kernels.nest import Nest, buffer
from build_rules.compiler.kernels.pool import covered, geometry_of, pooled, summed_from
from build_rules.compiler.kernels.tiling import tiles
from build_rules.compiler.micro_kernels.neon.patches import LANES


def kernel(operator: Pool, layer: Layer, isa: Isa) -> Kernel:
    (source,), (result,), geometry, nest = layer.inputs, layer.outputs, geometry_of(operator, layer), Nest()
    channels, is_max = geometry.groups, operator.kind == "max"
    size = 2 * LANES if channels >= 2 * LANES else LANES
    x, y = buffer("x", source.dtype, source.elements), buffer("y", result.dtype, result.elements)
    totals = buffer("totals", source.dtype if is_max else "int32", size)
    with (
        nest.loop("n", geometry.batch) as image,
        nest.loop("oy", geometry.result[0]) as oy,
        nest.loop("ox", geometry.result[1]) as ox,
        nest.loop("block", tiles(channels, size)) as block,
    ):
        first = tirx.min(block * size, channels - size)  # The last block may overlap the one before it.
        nest.allocate(totals)
        with nest.loop("c", size) as c:
            nest.store(totals, c, tirx.const(limits(source.dtype)[0] if is_max else 0, str(totals.dtype)))
        with nest.loop("ky", operator.window.size[0]) as ky, nest.loop("kx", operator.window.size[1]) as kx:
            row, column = (tirx.const(0) + geometry.position(*each) for each in ((0, oy, ky), (1, ox, kx)))
            start = ((image * geometry.source[0] + row) * geometry.source[1] + column) * channels + first
            with nest.when(geometry.inside(row, column)), nest.loop("c", size) as c:
                steps = x[start + c].astype("int32") - summed_from(operator, layer)
                nest.store(totals, c, tirx.max(totals[c], x[start + c]) if is_max else totals[c] + steps)
        start = ((image * geometry.result[0] + oy) * geometry.result[1] + ox) * channels + first
        count = covered(operator, geometry, oy, ox)
        with nest.loop("c", size) as c:
            nest.store(y, start + c, pooled(operator, layer, totals[c].astype("int32"), count))
    return Kernel(f"{operator.kind}_pool", nest.function([x, y]))
