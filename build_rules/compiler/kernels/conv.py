"""Convolutions and dense layers, in integers or floats."""

from dataclasses import astuple, replace

from tvm import s_tir, te

from build_rules.compiler.graph import Conv, Dense, Filters, Fused, Layer, Value, Window
from build_rules.compiler.isa import Isa
from build_rules.compiler.kernels.banded.bands import overwriting_order
from build_rules.compiler.kernels.banded.choice import Option, banded_options, banded_tilings, micro_kernel_for
from build_rules.compiler.kernels.banded.kernel import banded_kernel
from build_rules.compiler.kernels.banded.micro_kernel import MicroKernel
from build_rules.compiler.kernels.depthwise import depthwise_kernel
from build_rules.compiler.kernels.geometry import Geometry
from build_rules.compiler.kernels.kernel import Expr, Kernel
from build_rules.compiler.kernels.loops import compute
from build_rules.compiler.kernels.patches import Product
from build_rules.compiler.kernels.sums import sums_for
from build_rules.compiler.kernels.tiling import Tiling, conv_tiling, depthwise_tiling, largest_divisor
from build_rules.compiler.kernels.weights import signed
from build_rules.compiler.walk import unfused
from build_rules.project.schema import Preference

# A default schedule is banded unless that takes more scratch space than this, and more than the layer's own tensors.
_MODEST_SCRATCH_BYTES = 24 << 10
_MODEST_SCRATCH_BYTES_TO_SAVE_RAM = 2 << 10


def tilings(operator: Conv | Dense | Fused, layer: Layer, isa: Isa, prefer: Preference) -> list[Tiling]:
    """The candidate schedules, with the default first. Only a banded schedule can apply fused followers."""
    first, followers = unfused(layer)
    name, geometry, filters = shape_of(first)
    (source,), (result,) = first.inputs, first.outputs
    banded = banded_tilings(geometry, filters, first, isa, prefer)
    if followers:
        return banded
    plain = depthwise_tiling(geometry) if name == "depthwise" else conv_tiling(geometry, source, isa)
    if banded:
        scratch, modest = micro_kernel(first, isa, banded[0]).scratch_bytes, _MODEST_SCRATCH_BYTES
        if prefer == "ram":
            scratch = min(option.micro.scratch_bytes for option in every_banded(layer, isa, prefer))
            modest = _MODEST_SCRATCH_BYTES_TO_SAVE_RAM
        if scratch <= max(modest, source.bytes + result.bytes):
            return [*banded, plain]
    if prefer == "size":
        plain = replace(plain, channels=min(plain.channels, 4), unroll=1)
    widths = (1,) if name == "depthwise" else (plain.channels, plain.channels * 3 // 4, plain.channels // 2)
    others = (
        replace(plain, channels=channels, unroll=largest_divisor(plain.unroll, most))
        for channels in filter(None, widths)
        for most in (plain.unroll, 2)
    )
    return list(dict.fromkeys([plain, *banded, *others]))


def kernel(operator: Conv | Dense | Fused, layer: Layer, isa: Isa, tiling: Tiling) -> Kernel:
    first, followers = unfused(layer)
    (source,), (result,) = first.inputs, first.outputs
    name, geometry, filters = shape_of(first)
    if tiling.band:
        micro = micro_kernel_for(geometry, filters, first, isa, tiling)
        return banded_kernel(name, micro, filters, first, followers)
    if name == "depthwise":
        return depthwise_kernel(geometry, filters.weights, source.dtype, sums_for(filters, source, result), tiling)
    return _tiled_kernel(name, geometry, filters, layer, tiling)


def micro_kernel(layer: Layer, isa: Isa, tiling: Tiling) -> MicroKernel:
    """The micro-kernel of a banded schedule, for a layer that is not fused."""
    _, geometry, filters = shape_of(layer)
    return micro_kernel_for(geometry, filters, layer, isa, tiling)


def scratch_bytes(layer: Layer, micro: MicroKernel) -> int:
    """The scratch space that a banded schedule needs."""
    return micro.scratch_bytes + (micro.follower_bytes if isinstance(layer.operator, Fused) else 0)


def works_in_place(layer: Layer, micro: MicroKernel) -> bool:
    """Whether a banded schedule can write the layer's output over its first input."""
    growth = layer.outputs[0].element_bytes / layer.inputs[0].element_bytes
    return overwriting_order(micro.geometry, micro.tiling.band, growth) is not None


def every_banded(layer: Layer, isa: Isa, prefer: Preference, like: Tiling | None = None) -> list[Option]:
    """All the banded schedules of any layer, the fastest first, for a plan that must save RAM. See `banded_options`."""
    first, _ = unfused(layer)
    if not isinstance(first.operator, Conv | Dense):
        return []
    _, geometry, filters = shape_of(first)
    return banded_options(geometry, filters, first, isa, prefer, like)


def shape_of(layer: Layer) -> tuple[str, Geometry, Filters]:
    """The kind of a layer's kernel, its sizes and its filters."""
    operator, source, result = layer.operator, layer.inputs[0], layer.outputs[0]
    assert isinstance(operator, Conv | Dense)
    filters = signed(operator.filters)
    channels, _, _, depth = filters.weights.shape
    if isinstance(operator, Dense) or _is_pointwise(operator, source, result):
        pixels = (1, source.elements // depth)  # Treated as one long row, the pixels leave only one partial tile.
        name = "dense" if isinstance(operator, Dense) else "pointwise"
        return name, Geometry(1, pixels, pixels, Window(), 1, depth, channels), filters

    geometry = replace(Geometry.of(operator, source, result), channels_first=operator.channels_first)
    if geometry.source[1] == geometry.result[1] == geometry.window.size[1] == 1 and not geometry.window.padding[1]:
        # Tiles lie along rows, so treat a single column as a single row. The bytes are the same.
        window = Window(*(pair[::-1] for pair in astuple(geometry.window)))
        geometry = replace(geometry, source=geometry.source[::-1], result=geometry.result[::-1], window=window)
        filters = replace(filters, weights=filters.weights.swapaxes(1, 2))
    return "depthwise" if geometry.is_depthwise else "conv", geometry, filters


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
    return Kernel(name, schedule.mod["main"], (product.packed, *sums.tables), c_functions=sums.c_functions)
