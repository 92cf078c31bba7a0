"""Convolutions and dense layers, in integers or floats."""

from dataclasses import replace

from tvm import s_tir, te

from build_rules.backends.tvm.graph import Conv, Dense, Filters, Layer, Value, Window
from build_rules.backends.tvm.kernels.depthwise import depthwise_kernel
from build_rules.backends.tvm.kernels.geometry import Geometry
from build_rules.backends.tvm.kernels.kernel import Expr, Kernel
from build_rules.backends.tvm.kernels.loops import compute
from build_rules.backends.tvm.kernels.patches import Product
from build_rules.backends.tvm.kernels.sums import signed, sums_for
from build_rules.backends.tvm.kernels.tiling import Tiling, conv_tiling, depthwise_tiling
from build_rules.project.schema import Preference


def tilings(layer: Layer, isa: str, prefer: Preference) -> list[Tiling]:
    name, geometry = _shape(layer)
    integer = layer.inputs[0].dtype != "float32"
    default = depthwise_tiling(geometry) if name == "depthwise" else conv_tiling(geometry, integer, isa)
    others = (replace(default, pixels=pixels) for pixels in range(1, min(geometry.result[1], 5) + 1))
    return list(dict.fromkeys([default, *others]))


def kernel(layer: Layer, isa: str, tiling: Tiling) -> Kernel:
    assert isinstance(layer.operator, Conv | Dense)
    (source,), (result,) = layer.inputs, layer.outputs
    name, geometry = _shape(layer)
    filters = signed(layer.operator.filters)
    if name == "depthwise":
        return depthwise_kernel(geometry, filters.weights, source.dtype, sums_for(filters, source, result), tiling)
    return _tiled_kernel(name, geometry, filters, layer, tiling)


def _shape(layer: Layer) -> tuple[str, Geometry]:
    """The kind of a layer's kernel, and its sizes."""
    operator, source, result = layer.operator, layer.inputs[0], layer.outputs[0]
    assert isinstance(operator, Conv | Dense)
    channels, _, _, depth = operator.filters.weights.shape
    if isinstance(operator, Dense) or _is_pointwise(operator, source, result):
        pixels = (1, source.elements // depth)  # As one long row, they have only one partial tile.
        name = "dense" if isinstance(operator, Dense) else "pointwise"
        return name, Geometry(1, pixels, pixels, Window(), 1, depth, channels)

    row = 2 if operator.channels_first else 1
    return "depthwise" if operator.groups > 1 and depth == 1 else "conv", Geometry(
        batch=source.shape[0],
        source=(source.shape[row], source.shape[row + 1]),
        result=(result.shape[row], result.shape[row + 1]),
        window=operator.window,
        groups=operator.groups,
        depth=depth,
        channels=channels // operator.groups,
        channels_first=operator.channels_first,
    )


def _is_pointwise(operator: Conv, source: Value, result: Value) -> bool:
    pixel_for_pixel = operator.window == Window() and source.shape[:3] == result.shape[:3]
    return pixel_for_pixel and operator.groups == 1 and not operator.channels_first


def _tiled_kernel(name: str, geometry: Geometry, filters: Filters, layer: Layer, tiling: Tiling) -> Kernel:
    (source,), (result,) = layer.inputs, layer.outputs
    sums = sums_for(filters, source, result)
    product = Product(filters.weights, geometry, sums, tiling)
    x = te.placeholder(geometry.source_shape, source.dtype, "x")

    def read(n: Expr, oy: Expr, ox: Expr, g: Expr, ky: Expr, kx: Expr, ic: Expr) -> tuple[Expr, Expr]:
        row, column = geometry.position(0, oy, ky), geometry.position(1, ox, kx)
        return geometry.inside(row, column), x[geometry.stored(n, row, column, g, ic)]

    def finish(*axes: Expr) -> Expr:
        n, oy, ox, g, c = geometry.named(axes)
        return product.output(n, oy, ox, g, c, channel=g * geometry.channels + c)

    product.define(read, lambda oy, g: g)
    y = compute(geometry.result_shape, finish, "y", geometry.stored("n", "oy", "ox", "g", "oc"))
    schedule = s_tir.Schedule(te.create_prim_func([x, product.weights, *sums.placeholders, y]))
    product.schedule(schedule, geometry.named(tuple(schedule.get_loops(schedule.get_sblock("y")))))
    return Kernel(name, schedule.mod["main"], (product.packed, *sums.tables))
