"""The loops of a banded kernel."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

from tvm import tirx

from build_rules.compiler.graph import Add, Array, Filters, Layer
from build_rules.compiler.kernels.banded.bands import Span, banded_axis, overwriting_order
from build_rules.compiler.kernels.banded.finish import Strided, finish_for
from build_rules.compiler.kernels.banded.micro_kernel import MicroKernel
from build_rules.compiler.kernels.banded.staging import Staging
from build_rules.compiler.kernels.banded.vector import VectorKernel, VectorStaging
from build_rules.compiler.kernels.followers import Followers
from build_rules.compiler.kernels.kernel import Expr, Kernel
from build_rules.compiler.kernels.lower import buffer_bytes
from build_rules.compiler.kernels.nest import Buffer, Nest, address, buffer, table
from build_rules.compiler.kernels.strides import runs_of
from build_rules.compiler.kernels.tiling import tiles

# Maps a result's image, row, column and channel to whether it is stored, and to its index in the layer's output.
Scatter = Callable[[Expr, Expr, Expr, Expr], tuple[Expr, Expr]]
Pair = tuple[Expr, Expr]  # Along rows, and along columns.


def banded_kernel(
    name: str,
    micro: MicroKernel,
    filters: Filters,
    layer: Layer,
    followers: Sequence[Layer] = (),
    scatter: Scatter | None = None,
) -> Kernel:
    kind = _VectorBuilder if isinstance(micro, VectorKernel) else _SumsBuilder
    return kind(micro, filters, layer, Followers(layer, followers), scatter).kernel(name)


class _Builder(ABC):
    """The loops over images, bands and groups."""

    _staging_kind = Staging

    def __init__(
        self, micro: MicroKernel, filters: Filters, layer: Layer, followers: Followers, scatter: Scatter | None
    ) -> None:
        (source,), (result,), geometry = layer.inputs, layer.outputs, micro.geometry
        self._micro, self._followers, self._nest = micro, followers, Nest()
        self._scatter, self._growth = scatter, followers.result.element_bytes / source.element_bytes
        self._staging = self._staging_kind(micro, source, unroll=1 if micro.tiling.compact else 4)
        self._strides = geometry.named(tuple(run.stride for run in runs_of(geometry.result_shape)))
        self._y = buffer("y", followers.result.dtype, result.elements)
        self._workspace = [buffer("filter", "uint32", micro.workspace_words)] if micro.workspace_words else []
        self._packed = micro.pack(filters)
        tables, self._scratch = self._prepare(filters, layer)
        self._contents = {"weights": self._packed, **tables}
        self._tables = {name: table(name, content) for name, content in self._contents.items()}

    @abstractmethod
    def _prepare(self, filters: Filters, layer: Layer) -> tuple[dict[str, Array], list[Buffer]]:
        """Return the tables after the weights, and the scratch space after the band."""

    @abstractmethod
    def _multiply(self, image: Expr, group: Expr, first: Pair, shape: Pair, start: Expr) -> None:
        """Make one group's outputs from the staged band. `start` is the index in the result of the first."""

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
                start = sum(at * by for at, by in zip((image, *first, group), self._strides, strict=False))
                self._multiply(image, group, first, shape, start)

        scratch = [self._staging.band, *self._scratch]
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

    def _stage(self, image: Expr, group: Expr, number: Expr, first: Pair) -> None:
        """Each span gets its own copy loop, so that no loop has to test for padding."""
        micro, spans = self._micro, self._spans()
        origin = micro.down.start(first[0]), micro.across.start(first[1])
        for span, rows, columns in spans:
            start = span.first // micro.tiling.band
            with self._nest.when(len(spans) == 1 or tirx.all(number >= start, number < start + span.count)):
                self._staging.copy(self._nest, image, group, origin, rows, columns)


class _SumsBuilder(_Builder):
    """For a micro-kernel that writes sums. They are finished one filter at a time."""

    def _prepare(self, filters: Filters, layer: Layer) -> tuple[dict[str, Array], list[Buffer]]:
        (source,), (result,), micro = layer.inputs, layer.outputs, self._micro
        self._finish = finish_for(filters, micro, source, result, self._staging.zero - micro.centre)
        self._function = micro.c_function()
        # One pixel larger than needed, because the finishing loop loads one sum ahead.
        self._sums = buffer("sums", micro.operands.sums, micro.sum_elements + micro.tiling.channels)
        is_buffered = self._followers.layers or self._scatter
        self._bytes = [buffer("bytes", result.dtype, micro.rows * micro.columns)] if is_buffered else []
        return self._finish.tables, [self._sums, *self._workspace, *self._bytes]

    def _multiply(self, image: Expr, group: Expr, first: Pair, shape: Pair, start: Expr) -> None:
        micro, nest = self._micro, self._nest
        geometry, block_size = micro.geometry, micro.tiling.channels
        rows, columns = shape
        count, strides = rows * columns, self._strides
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


class _VectorBuilder(_Builder):
    """For a micro-kernel that writes outputs."""

    _staging_kind = VectorStaging
    _micro: VectorKernel

    def _prepare(self, filters: Filters, layer: Layer) -> tuple[dict[str, Array], list[Buffer]]:
        micro, self._dtype = self._micro, layer.outputs[0].dtype
        is_buffered = self._followers.layers or self._scatter or not micro.stores_directly
        size = micro.rows * micro.columns * micro.written_channels
        self._bytes = [buffer("bytes", self._dtype.removeprefix("u"), size)] if is_buffered else []
        return {}, [*self._workspace, *self._bytes]

    def _multiply(self, image: Expr, group: Expr, first: Pair, shape: Pair, start: Expr) -> None:
        micro, nest = self._micro, self._nest
        y = Strided(self._bytes[0], 0, micro.written_channels) if self._bytes else None
        y = y or Strided(self._y, start, self._strides[2])
        with nest.loop("block", micro.blocks) as block:
            nest.call(
                micro.c_function(y.stride),
                address(self._staging.band),
                address(self._tables["weights"], (group * micro.blocks + block) * self._packed.shape[1]),
                address(y.buffer, y.start + block * micro.tiling.channels),
                *map(address, self._workspace),
                *shape,
            )
        if self._bytes and not self._add(start, shape[0] * shape[1]):
            self._store(image, first, shape, start)

    def _add(self, start: Expr, pixels: Expr) -> bool:
        """If the only follower is an Add that the micro-kernel has a function for, call that."""
        micro, layers, residuals = self._micro, self._followers.layers, self._followers.inputs
        if len(layers) != 1 or not isinstance(layers[0].operator, Add) or not (residuals and micro.stores_directly):
            return False
        if not (function := micro.adding_function(layers[0])):
            return False
        channels, is_one_run = micro.geometry.channels, micro.geometry.groups == 1
        with self._nest.loop("pixel", 1 if is_one_run else pixels) as pixel:
            at = start + pixel * self._strides[2]
            addresses = address(self._bytes[0], pixel * channels), address(residuals[0], at), address(self._y, at)
            self._nest.call(function, *addresses, pixels * channels if is_one_run else channels)
        return True

    def _store(self, image: Expr, first: Pair, shape: Pair, start: Expr) -> None:
        """Move the outputs from the buffer to the result, through the followers."""
        micro, nest, strides, (rows, columns) = self._micro, self._nest, self._strides, shape
        with nest.loop("oy", rows) as oy, nest.loop("ox", columns) as ox:
            pixel, is_plain = oy * columns + ox, not (self._followers.layers or self._scatter or micro.tiling.compact)
            for batch in nest.batches("c", micro.geometry.channels, 4 if is_plain else 1):
                for c in batch:
                    output = self._bytes[0][pixel * micro.written_channels + c]
                    output = (output.astype("int32") + 128).astype("uint8") if self._dtype == "uint8" else output
                    is_kept, index = True, start + pixel * strides[2] + c * strides[4]
                    if self._scatter:
                        is_kept, index = self._scatter(image, first[0] + oy, first[1] + ox, c)
                    with nest.when(is_kept):
                        nest.store(self._y, index, self._followers.apply(nest, output, index))
