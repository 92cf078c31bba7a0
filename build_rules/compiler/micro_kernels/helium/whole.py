"""The kernels that Helium replaces whole: adds that follow no convolution, and pools."""

from tvm import tirx

from build_rules.compiler.graph import Add, Layer, Pool
from build_rules.compiler.isa import Isa
from build_rules.compiler.kernels.banded.nest import Nest, address, buffer
from build_rules.compiler.kernels.kernel import CFunction, Expr, Kernel
from build_rules.compiler.kernels.pool import pooled, summed_from
from build_rules.compiler.kernels.table import KernelSpec
from build_rules.compiler.micro_kernels.helium.add import adding_function
from build_rules.compiler.micro_kernels.helium.listing import LANES

_INT8 = ("int8",)


def spec_for(layer: Layer) -> KernelSpec | None:
    match layer.operator:
        case Add() if adding_function(layer):
            return KernelSpec(Add, _INT8, _INT8, _add)
        case Pool() as pool if _suits(pool, layer):
            return KernelSpec(Pool, _INT8, _INT8, _pool)
    return None


def _add(operator: Add, layer: Layer, isa: Isa) -> Kernel:
    count, nest, function = layer.outputs[0].elements, Nest(), adding_function(layer)
    assert function
    buffers = [buffer(name, "int8", count) for name in "aby"]
    nest.call(function, *map(address, buffers), count)
    return Kernel("add", nest.function(buffers), c_functions=(function,), overwrites=(0, 1))


def _suits(pool: Pool, layer: Layer) -> bool:
    (source,), (result,) = layer.inputs, layer.outputs
    is_plain = pool.window.dilation == (1, 1) and not any(pool.counted_padding)
    is_plain = is_plain and (pool.kind == "average" or source.has_units_of(result))
    return is_plain and source.dtype == result.dtype == "int8" and source.shape[3] >= LANES


def _pool(pool: Pool, layer: Layer, isa: Isa) -> Kernel:
    """Each pixel of a window is added to a sum for each channel, or is compared with the output itself."""
    (source,), (result,), window, nest = layer.inputs, layer.outputs, pool.window, Nest()
    (batch, height, width, channels), is_average = source.shape, pool.kind == "average"
    x, y = buffer("x", "int8", source.elements), buffer("y", "int8", result.elements)
    sums = [buffer("sums", "int32", channels)] * is_average
    values = {"channels": channels, "is_average": is_average, "high": int(pool.clamp[1])}
    combine = CFunction.of("helium/pool", values, writes=(1,))
    fill = CFunction.of("helium/fill", {"zero": 0 if is_average else int(pool.clamp[0])}, writes=(0,))

    def inside(axis: int, output: Expr) -> tuple[Expr, Expr]:
        """The first row or column of a window that is in the image, and how many are."""
        start = output * window.stride[axis] - window.padding[axis]
        first = tirx.max(start, 0)
        return first, tirx.min(start + window.size[axis], source.shape[1 + axis]) - first

    with nest.loop("n", batch) as n, nest.loop("oy", result.shape[1]) as oy, nest.loop("ox", result.shape[2]) as ox:
        (top, rows), (left, columns) = inside(0, oy), inside(1, ox)
        start = ((n * result.shape[1] + oy) * result.shape[2] + ox) * channels
        totals = address(sums[0]) if is_average else address(y, start)
        nest.call(fill, totals, channels * (4 if is_average else 1))
        with nest.loop("ky", rows) as ky:
            nest.call(combine, address(x, ((n * height + top + ky) * width + left) * channels), totals, columns)
        if is_average:
            with nest.loop("c", channels) as c:
                total = sums[0][c] - summed_from(pool, layer) * rows * columns
                nest.store(y, start + c, pooled(pool, layer, total, rows * columns))
    workspace = (4 * channels,) * is_average
    return Kernel(f"{pool.kind}_pool", nest.function([x, y, *sums]), workspace=workspace, c_functions=(fill, combine))
