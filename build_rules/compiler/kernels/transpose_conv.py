"""Integer transposed convolution. Source: TransposeConv in kernels/internal/reference/integer_ops/transpose_conv.h.

The reference scatters into an int32 copy of the output. Here each output gathers instead. With a stride of s, it meets
every s-th tap of the filter, from one that depends on its position modulo s: its phase. So each phase is a plain
convolution with a smaller filter.
"""

from dataclasses import replace
from typing import TypeVar

import numpy as np
from tvm import s_tir, te, tirx

from build_rules.compiler.graph import Array, Filters, Layer, TransposeConv, Window
from build_rules.compiler.isa import Isa
from build_rules.compiler.kernels.banded.choice import banded_tilings, micro_kernel_for
from build_rules.compiler.kernels.banded.kernel import banded_kernel
from build_rules.compiler.kernels.geometry import Geometry
from build_rules.compiler.kernels.kernel import Expr, Kernel
from build_rules.compiler.kernels.patches import Product
from build_rules.compiler.kernels.sums import sums_for
from build_rules.compiler.kernels.tiling import Tiling, conv_tiling, tiles
from build_rules.compiler.kernels.weights import signed
from build_rules.project.schema import Preference

T = TypeVar("T")


def tilings(operator: TransposeConv, layer: Layer, isa: Isa, prefer: Preference) -> list[Tiling]:
    return banded_tilings(*_as_conv(operator, layer), layer, isa, prefer)


def kernel(operator: TransposeConv, layer: Layer, isa: Isa, tiling: Tiling | None = None) -> Kernel:
    if tiling is None:
        return _without_micro_kernels(operator, layer, isa)
    geometry, filters = _as_conv(operator, layer)
    _, height, width, channels = layer.outputs[0].shape
    (down, across), (above, left) = operator.window.stride, operator.window.padding

    def scatter(n: Expr, oy: Expr, ox: Expr, channel: Expr) -> tuple[Expr, Expr]:
        row = oy * down + channel // across % down - above % down
        column = ox * across + channel % across - left % across
        is_kept = tirx.all(*(tirx.const(True) & test for test in (row >= 0, row < height, column >= 0, column < width)))
        return is_kept, ((n * height + row) * width + column) * channels + channel // (down * across)

    micro = micro_kernel_for(geometry, filters, layer, isa, tiling)
    return banded_kernel("transpose_conv", micro, filters, layer, scatter=scatter)


def _as_conv(operator: TransposeConv, layer: Layer) -> tuple[Geometry, Filters]:
    """One convolution for all the phases. Its channels are [channel, phase of the row, phase of the column]."""
    (source,), (result,) = layer.inputs, layer.outputs
    filters, (down, across), (above, left) = signed(operator.filters), operator.window.stride, operator.window.padding
    banks = _by_phase(filters, replace(operator.window, padding=(0, 0)))
    phases, channels, height, width, depth = banks.shape

    def for_each_phase(values: tuple[T, ...]) -> tuple[T, ...]:
        return values if len(values) == 1 else tuple(value for value in values for _ in range(phases))

    geometry = Geometry(
        batch=source.shape[0],
        source=(source.shape[1], source.shape[2]),
        result=(tiles(result.shape[1] + above % down, down), tiles(result.shape[2] + left % across, across)),
        window=Window((height, width), padding=(height - 1 - above // down, width - 1 - left // across)),
        groups=1,
        depth=depth,
        channels=channels * phases,
    )
    return geometry, replace(
        filters,
        weights=banks.swapaxes(0, 1)[:, :, ::-1, ::-1].reshape(-1, height, width, depth),
        bias=filters.bias.repeat(phases),
        factors=for_each_phase(filters.factors),
        zero_points=for_each_phase(filters.zero_points),
    )


def _without_micro_kernels(operator: TransposeConv, layer: Layer, isa: Isa) -> Kernel:
    (source,), (result,) = layer.inputs, layer.outputs
    filters, window = signed(operator.filters), operator.window
    (down, across), (above, left) = window.stride, window.padding
    geometry = Geometry(  # Each phase of a row is treated as a group.
        batch=source.shape[0],
        source=(source.shape[1], source.shape[2]),
        result=(result.shape[1], tiles(result.shape[2], across)),
        window=Window((tiles(window.size[0], down), tiles(window.size[1], across))),
        groups=across,
        depth=source.shape[3],
        channels=result.shape[3],
    )
    sums = sums_for(filters, source, result)
    product = Product(_by_phase(filters, window), geometry, sums, conv_tiling(geometry, source, isa))
    x = te.placeholder(source.shape, source.dtype, "x")

    def read(n: Expr, oy: Expr, ox: Expr, phase: Expr, ky: Expr, kx: Expr, ic: Expr) -> tuple[Expr, Expr]:
        row, column = (oy + above) // down - ky, ox + (phase + left) // across - kx
        return geometry.inside(row, column), x[n, row, column, ic]

    product.define(read, lambda oy, phase: oy % down * across + phase)
    is_ragged = result.shape[2] % across != 0

    def finish(n: Expr, oy: Expr, ox: Expr, phase: Expr, oc: Expr) -> Expr:
        return product.output(n, oy, ox, phase, oc, channel=oc)

    whole = y = te.compute(geometry.result_shape, finish, "row" if is_ragged else "y")
    if is_ragged:  # The last phases of a row do not exist. Compute the row in scratch space, and copy the rest.
        y = te.compute(result.shape, lambda n, oy, ox, oc: whole[n, oy, ox // across, ox % across, oc], "y")

    schedule = s_tir.Schedule(te.create_prim_func([x, product.weights, *sums.placeholders, y]))
    if is_ragged:
        rows = schedule.get_loops(schedule.get_sblock("y"))[1]
        schedule.compute_at(schedule.get_sblock("row"), rows, preserve_unit_loops=True)
    product.schedule(schedule, schedule.get_loops(schedule.get_sblock(whole.name))[-5:])
    return Kernel("transpose_conv", schedule.mod["main"], (product.packed, *sums.tables), c_functions=sums.c_functions)


def _by_phase(filters: Filters, window: Window) -> Array:
    """A bank of filters for each phase of row and column. Those that lack a tap have a weight of zero there."""
    (down, across), (above, left), (height, width) = window.stride, window.padding, window.size
    channels, _, _, depth = filters.weights.shape
    whole = np.empty((channels, height + -height % down, width + -width % across, depth), np.int8)
    whole[:] = np.reshape(filters.zero_points, (-1, 1, 1, 1))
    whole[:, :height, :width] = filters.weights
    return np.stack(
        [whole[:, (y + above) % down :: down, (x + left) % across :: across] for y, x in np.ndindex(down, across)]
    )
