"""The kernels that only a chain has."""

import math

from tvm import tirx

from build_rules.compiler.graph import Layer, Pool, PoolRows, Reduce, Slide
from build_rules.compiler.isa import Isa
from build_rules.compiler.kernels.kernel import Kernel
from build_rules.compiler.kernels.nest import Nest, buffer
from build_rules.compiler.kernels.pool import pooled, summed_from
from build_rules.compiler.kernels.reductions import reduced_result

_COMBINE = {"max": (tirx.max, -(2**15)), "min": (tirx.min, 2**15 - 1)}


def slide(operator: Slide, layer: Layer, isa: Isa) -> Kernel:
    """A C library's memmove may copy a byte at a time."""
    word, nest = math.gcd(4, operator.distance, layer.inputs[0].bytes), Nest()
    x, y = (buffer(name, f"uint{8 * word}", layer.inputs[0].bytes // word) for name in "xy")
    for batch in nest.batches("i", int(x.shape[0]), 4):
        indices = [int(x.shape[0]) - 1 - i for i in batch] if operator.distance > 0 else batch
        for i, value in [(i, nest.let("word", x[i])) for i in indices]:
            nest.store(y, i, value)
    return Kernel("slide", nest.function([x, y]), overwrites=(0,))


def pool_rows(operator: PoolRows, layer: Layer, isa: Isa) -> Kernel:
    whole, pool, (source,), (result, _) = operator.whole, operator.whole.operator, layer.inputs, layer.outputs
    assert isinstance(pool, Pool | Reduce)
    channels, pixels = result.elements, whole.inputs[0].elements // result.elements
    x, y = buffer("x", source.dtype, source.elements), buffer("y", result.dtype, channels)
    totals, nest = buffer("totals", "int32", channels), Nest()
    combine, neutral = _COMBINE.get(pool.kind, (tirx.Add, 0))
    with nest.loop("c", channels) as c:
        if operator.starts:
            nest.store(totals, c, tirx.const(neutral, "int32"))
        with nest.loop("i", source.elements // channels) as i:
            nest.store(totals, c, combine(totals[c], x[i * channels + c].astype("int32")))
        if operator.ends and isinstance(pool, Pool):
            nest.store(y, c, pooled(pool, whole, totals[c] - summed_from(pool, whole) * pixels, pixels))
        elif operator.ends and isinstance(pool, Reduce):
            nest.store(y, c, reduced_result(pool, whole, totals[c]))
    return Kernel(f"{pool.kind}_of_rows", nest.function([x, y, totals]))
