"""The loops and the weights of convolutions and dense layers."""

from itertools import product

import numpy as np
from tvm import tirx

from build_rules.compiler.graph import Array, Conv, Dense, Filters, Layer, Value
from build_rules.compiler.integers import Multiplier, as_int8
from build_rules.compiler.isa import Isa
from build_rules.compiler.kernels.conv import shape_of
from build_rules.compiler.kernels.kernel import CFunction, Expr, Kernel
from build_rules.compiler.kernels.nest import Buffer, Nest, address, buffer, table
from build_rules.compiler.kernels.tiling import Tiling, largest_divisor, round_up, tiles
from build_rules.compiler.kernels.weights import centred_weights, padded
from build_rules.compiler.micro_kernels.neon.finish import finishing_function, scales_of
from build_rules.compiler.micro_kernels.neon.patches import LANES, TAPS_AT_ONCE, Patches, best_patches
from build_rules.project.schema import Preference

_MOST_PIXELS = {8: 6, 16: 4}  # By the filters of a tile. The other registers hold operands and products.
_MOST_DEPTHWISE_PIXELS = 5


def tilings(operator: Conv | Dense, layer: Layer, isa: Isa, prefer: Preference) -> list[Tiling]:
    _, geometry, _ = shape_of(layer)
    height, width = geometry.result
    if geometry.is_depthwise:
        found = [Tiling(pixels, LANES) for pixels in range(1, min(width, _MOST_DEPTHWISE_PIXELS) + 1)]
    else:
        steps = tiles(_patches(layer, Tiling(1, LANES)).runs[1], TAPS_AT_ONCE)
        found = [
            Tiling(pixels, channels, unroll)
            for channels, most in _MOST_PIXELS.items()
            for pixels, unroll in product(range(1, min(height * width, most) + 1), (largest_divisor(steps, 4), 1))
            if channels <= max(geometry.channels, LANES)
        ]
    return sorted(dict.fromkeys(found), key=lambda tiling: _patches(layer, tiling).cycles)


def _patches(layer: Layer, tiling: Tiling) -> Patches:
    return best_patches(shape_of(layer)[1], tiling, flips=layer.inputs[0].dtype == "uint8")


def kernel(operator: Conv | Dense, layer: Layer, isa: Isa, tiling: Tiling) -> Kernel:
    (source,), (result,), (name, geometry, filters) = layer.inputs, layer.outputs, shape_of(layer)
    patches, nest = _patches(layer, tiling), Nest()
    multipliers = [Multiplier.of(factor) for factor in filters.factors]
    finish = finishing_function(
        multipliers, filters.clamp, result, min(patches.filters, LANES), once=filters.rounds_once
    )
    packed, rows_of_scales = _tables(patches, filters, multipliers, source)
    micro = _micro_kernel(patches, packed, finish)
    nest.need(finish)

    x, y = buffer("x", source.dtype, source.elements), buffer("y", result.dtype, result.elements)
    weights, scales = table("weights", packed), table("scales", rows_of_scales)
    (height, width), (down, across, chunks) = geometry.result, patches.counts
    with (
        nest.loop("n", geometry.batch) as image,
        nest.loop("g", patches.groups) as group,
        nest.loop("down", down) as i,
        nest.loop("across", across) as j,
        nest.loop("chunk", chunks) as chunk,
    ):
        row, column = i * patches.rows, j * patches.columns
        top, left = geometry.position(0, row, 0), geometry.position(1, column, 0)
        block = chunk * patches.chunk
        first = tirx.max(block * tiling.channels - patches.overlap, 0)  # The chunk's first filter.
        lowest = group * geometry.depth  # The first channel that is staged.
        if geometry.is_depthwise and patches.is_staged:
            lowest = tirx.min(first, patches.filters - patches.depth)
        depth = geometry.groups * geometry.depth
        inputs, start = x, ((image * geometry.source[0] + top) * geometry.source[1] + left) * depth + lowest
        if patches.is_staged:
            inputs, start = _stage(nest, patches, source, x, start, (top, left)), 0
        number, pixel = group * patches.blocks + block, (image * height + row) * width + column
        nest.call(
            micro,
            address(inputs, start + first - lowest if geometry.is_depthwise else start),
            address(weights, number * packed[0].size),
            address(scales, number * rows_of_scales[0].size),
            address(y, (pixel * patches.groups + group) * patches.filters + first),
            tirx.min(height - row, patches.rows),
            tirx.min(width - column, patches.columns),
            tirx.min(patches.blocks - block, patches.chunk),
            tirx.max(patches.overlap - block * tiling.channels, 0),
        )
    function = nest.function([x, weights, scales, y])
    return Kernel(name, function, (packed, rows_of_scales), c_functions=tuple(nest.c_functions.values()))


def _stage(nest: Nest, patches: Patches, source: Value, x: Buffer, start: Expr, corner: tuple[Expr, Expr]) -> Buffer:
    """Copy a patch's inputs. `corner` is its first row and column, which may be padding, and `start` their index."""
    geometry, (rows, columns), depth = patches.geometry, patches.cells, patches.depth
    (top, left), (height, width), source_depth = corner, geometry.source, geometry.groups * geometry.depth
    repeats = geometry.channels if geometry.is_depthwise else 1
    staged = buffer("staged", "int8", patches.input_bytes + LANES)
    nest.allocate(staged)

    def pad(at: Expr, count: Expr) -> None:
        with nest.loop("i", count) as i:
            nest.store(staged, at + i, tirx.const(as_int8(source.zero_point, source), "int8"))

    def copy(to: Expr, origin: Expr, count: Expr) -> None:
        with nest.loop("i", count) as i, nest.loop("repeat", repeats) as repeat:
            element = x[origin + i].astype("int32") - 128 if patches.flips else x[origin + i]
            nest.store(staged, to + i * repeats + repeat, element.astype("int8"))

    first, end = (tirx.min(tirx.max(edge - left, 0), columns) for edge in (0, width))
    with nest.loop("row", rows) as row:
        at, line = row * columns * depth, top + row * patches.skip
        origin = start + (row * patches.skip * width + first) * source_depth
        is_inside = tirx.all(tirx.const(True), line >= 0, line < height)
        with nest.when(tirx.Not(is_inside)):
            pad(at, columns * depth)
        with nest.when(is_inside):
            pad(at, first * depth)
            if depth == source_depth * repeats:
                copy(at + first * depth, origin, (end - first) * source_depth)
            else:
                with nest.loop("column", end - first) as column:
                    copy(at + (first + column) * depth, origin + column * source_depth, depth)
            pad(at + end * depth, (columns - end) * depth)
    # The last pixel is read as a whole vector. Lowering would cut off any bytes that nothing writes.
    pad(patches.input_bytes, LANES)
    return staged


def _tables(patches: Patches, filters: Filters, multipliers: list[Multiplier], source: Value) -> tuple[Array, Array]:
    """The weights and the `Scales` of each block."""
    weights, size = centred_weights(filters), patches.tiling.channels
    bias = filters.bias - as_int8(source.zero_point, source) * weights.sum(axis=(1, 2, 3), dtype=np.int64)

    def by_vector(rows: Array) -> Array:
        """Rearrange [filter, column] into [block, vector of the block, column, lane]."""
        groups = padded(rows.reshape(patches.groups, patches.filters, -1), 1, size)
        firsts = np.maximum(np.arange(patches.blocks) * size - patches.overlap, 0)
        return groups[:, firsts[:, None] + np.arange(size)].reshape(-1, size // LANES, LANES, rows.shape[1]).mT

    scales = np.ascontiguousarray(by_vector(scales_of(bias, multipliers, once=filters.rounds_once)))
    if patches.geometry.is_depthwise:
        return np.ascontiguousarray(by_vector(_narrowed(weights.reshape(len(weights), -1), 1))), scales
    runs = padded(weights.reshape(len(weights), -1, patches.runs[1]), 2, TAPS_AT_ONCE)
    vectors = by_vector(_narrowed(runs.reshape(len(weights), -1), 2))
    together = 2 // vectors.itemsize  # The taps of one filter that lie side by side.
    steps = vectors.reshape(*vectors.shape[:2], -1, TAPS_AT_ONCE // together, together, LANES)
    return np.ascontiguousarray(steps.transpose(0, 2, 1, 3, 5, 4)), scales


def _narrowed(taps: Array, distance: int) -> Array:
    """[filter, tap] as int8, if the products of two taps so far apart always fit in an int16. Else it stays int16."""
    pairs = padded(taps, 1, 2 * distance).reshape(-1, 2, distance)
    fits = taps.min() >= -128 and taps.max() <= 127 and not (pairs == -128).all(axis=1).any()
    return taps.astype(np.int8) if fits else taps


def _micro_kernel(patches: Patches, packed: Array, finish: CFunction) -> CFunction:
    window, tiling = patches.geometry.window, patches.tiling
    values = {
        "weights": str(packed.dtype),
        "block_weights": packed[0].size,
        "dtype": finish.values["dtype"],
        "finish": finish.name,
        "pixels": tiling.pixels,
        "vectors": tiling.channels // LANES,
        "step": window.stride[1] * patches.depth,
        "row_step": patches.row_bytes(window.stride[0]),
        "tap_step": window.dilation[1] * patches.depth,
        "tap_row_step": patches.row_bytes(window.dilation[0]),
        "size": window.size,
        "y_step": patches.groups * patches.filters,
    }
    if patches.geometry.is_depthwise:
        return CFunction.of("neon/depthwise", values, writes=(3,))
    values |= {
        "unroll": tiling.unroll,
        "runs": patches.runs[0],
        "run": round_up(patches.runs[1], TAPS_AT_ONCE),
        "width": patches.columns if patches.rows > 1 else 0,
    }
    return CFunction.of("neon/conv", values, writes=(3,))
