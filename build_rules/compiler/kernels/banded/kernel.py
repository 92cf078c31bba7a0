"""The loops of a banded kernel."""

from collections.abc import Callable, Sequence

from tvm import tirx

from build_rules.compiler.graph import Filters, Layer
from build_rules.compiler.kernels.banded.bands import Span, banded_axis, overwriting_order
from build_rules.compiler.kernels.banded.finish import Strided, finish_for
from build_rules.compiler.kernels.banded.followers import Followers
from build_rules.compiler.kernels.banded.micro_kernel import MicroKernel
from build_rules.compiler.kernels.banded.nest import Nest, address, buffer, table
from build_rules.compiler.kernels.banded.staging import Staging
from build_rules.compiler.kernels.kernel import Expr, Kernel
from build_rules.compiler.kernels.lower import buffer_bytes
from build_rules.compiler.kernels.strides import runs_of
from build_rules.compiler.kernels.tiling import tiles

# Maps a result's image, row, column and channel to whether it is stored, and to its index in the layer's output.
Scatter = Callable[[Expr, Expr, Expr, Expr], tuple[Expr, Expr]]


def banded_kernel(
    name: str,
    micro: MicroKernel,
    filters: Filters,
    layer: Layer,
    followers: Sequence[Layer] = (),
    scatter: Scatter | None = None,
) -> Kernel:
    return _Builder(micro, filters, layer, Followers(layer, followers), scatter).kernel(name)


class _Builder:
    def __init__(
        self, micro: MicroKernel, filters: Filters, layer: Layer, followers: Followers, scatter: Scatter | None
    ) -> None:
        (source,), (result,) = layer.inputs, layer.outputs
        self._micro, self._followers, self._nest = micro, followers, Nest()
        self._scatter, self._growth = scatter, followers.result.element_bytes / source.element_bytes
        self._staging = Staging(micro, source, unroll=1 if micro.tiling.compact else 4)
        self._finish = finish_for(filters, micro, source, result, self._staging.zero)
        self._packed = micro.pack(filters)
        self._function = micro.c_function()
        self._contents = {"weights": self._packed, **self._finish.tables}
        self._tables = {name: table(name, content) for name, content in self._contents.items()}
        self._y = buffer("y", followers.result.dtype, result.elements)
        # One pixel larger than needed, because the finishing loop loads one sum ahead.
        self._sums = buffer("sums", micro.operands.sums, micro.sum_elements + micro.tiling.channels)
        self._workspace = [buffer("filter", "uint32", micro.workspace_words)] if micro.workspace_words else []
        self._bytes = [buffer("bytes", result.dtype, micro.rows * micro.columns)] if followers.layers or scatter else []

    def kernel(self, name: str) -> Kernel:
        micro, nest, followers = self._micro, self._nest, self._followers
        geometry, band = micro.geometry, micro.tiling.band
        order = None if self._scatter else overwriting_order(geometry, band, self._growth)
        backwards = order == "backwards"
        along = banded_axis(geometry)
        extent = geometry.result[along]
        bands = tiles(extent, band)

        with nest.loop("n", geometry.batch) as image, nest.loop("band", bands) as iteration:
            number = bands - 1 - iteration if backwards else iteration
            size = band if extent % band == 0 else tirx.min(extent - number * band, band)
            first, shape = ((0, number * band), (1, size)) if along else ((number * band, 0), (size, micro.columns))
            for span, rows, columns in self._spans():
                if self._staging.needs_clearing(rows, columns):
                    with nest.when(number == span.first // band + (span.count - 1 if backwards else 0)):
                        self._staging.clear(nest)
            with nest.loop("g", geometry.groups) as group:
                self._stage(image, group, number, first)
                self._multiply(image, group, first, shape)

        scratch = [self._staging.band, self._sums, *self._workspace, *self._bytes]
        inputs = [self._staging.source, *followers.inputs]
        return Kernel(
            "_".join([name, *followers.names]),
            nest.function([*inputs, *self._tables.values(), *followers.buffers, self._y, *scratch]),
            (*self._contents.values(), *followers.tables),
            workspace=tuple(map(buffer_bytes, scratch)),
            c_functions=tuple(nest.c_functions.values()),
            overwrites=(*[0] * bool(order), *(1 + at for at in followers.overwritable)),
        )

    def _spans(self) -> list[tuple[Span, Span, Span]]:
        """For each span of the banded axis: that span, and the rows and the columns that its bands cover."""
        micro = self._micro
        along, axes = banded_axis(micro.geometry), (micro.down, micro.across)
        (whole,) = axes[1 - along].spans(micro.geometry.result[1 - along])
        return [(span, whole, span) if along else (span, span, whole) for span in axes[along].spans(micro.tiling.band)]

    def _stage(self, image: Expr, group: Expr, number: Expr, first: tuple[Expr, Expr]) -> None:
        """Each span gets its own copy loop, so that no loop has to test for padding."""
        micro, spans = self._micro, self._spans()
        origin = micro.down.start(first[0]), micro.across.start(first[1])
        for span, rows, columns in spans:
            start = span.first // micro.tiling.band
            with self._nest.when(len(spans) == 1 or tirx.all(number >= start, number < start + span.count)):
                self._staging.copy(self._nest, image, group, origin, rows, columns)

    def _multiply(self, image: Expr, group: Expr, first: tuple[Expr, Expr], shape: tuple[Expr, Expr]) -> None:
        micro, nest = self._micro, self._nest
        geometry, block_size = micro.geometry, micro.tiling.channels
        rows, columns = shape
        count = rows * columns
        strides = geometry.named(tuple(run.stride for run in runs_of(geometry.result_shape)))
        start = sum(at * stride for at, stride in zip((image, *first, group), strides, strict=False))
        has_own_bias = self._contents["bias"].size > block_size
        with nest.loop("block", micro.blocks) as block:
            number = group * micro.blocks + block
            nest.call(
                self._function,
                address(self._staging.band),
                address(self._tables["weights"], number * self._packed.shape[1]),
                address(self._tables["bias"], number * block_size if has_own_bias else 0),
                address(self._sums),
                *map(address, self._workspace),
                rows,
                columns,
            )
            with nest.loop("c", min(block_size, geometry.channels)) as c:
                channel = block * block_size + c
                with nest.when(geometry.channels % block_size == 0 or channel < geometry.channels):
                    y = Strided(self._y, start + channel * strides[4], strides[2])
                    sums = Strided(self._sums, c, block_size)
                    target = Strided(self._bytes[0], 0, 1) if self._bytes else y
                    self._finish.emit(nest, count, sums, self._tables, number * block_size + c, target)
                    if self._scatter:
                        with nest.loop("oy", rows) as oy, nest.loop("ox", columns) as ox:
                            is_kept, index = self._scatter(image, first[0] + oy, first[1] + ox, channel)
                            with nest.when(is_kept):
                                nest.store(self._y, index, target.buffer[oy * columns + ox])
                    elif self._bytes:
                        with nest.loop("i", count) as i:
                            nest.store(self._y, y.at(i), self._followers.apply(nest, target.buffer[i], y.at(i)))
