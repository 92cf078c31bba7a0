"""The loops of a banded kernel."""

from collections.abc import Callable, Sequence

from build_rules.backends.tvm.graph import Filters, Layer
from build_rules.backends.tvm.kernels.banded.bands import Span, banded_axis, may_overwrite
from build_rules.backends.tvm.kernels.banded.engine import Engine
from build_rules.backends.tvm.kernels.banded.finish import FloatFinish, IntegerFinish, Strided
from build_rules.backends.tvm.kernels.banded.nest import Nest, address, buffer, table
from build_rules.backends.tvm.kernels.banded.staging import Staging
from build_rules.backends.tvm.kernels.followers import Followers
from build_rules.backends.tvm.kernels.kernel import Expr, Kernel
from build_rules.backends.tvm.kernels.strides import runs_of
from build_rules.backends.tvm.lower import buffer_bytes

# From an output's image, row, column and channel to whether the layer keeps it, and its index there.
Scatter = Callable[[Expr, Expr, Expr, Expr], tuple[Expr, Expr]]


def banded_kernel(
    name: str,
    engine: Engine,
    filters: Filters,
    layer: Layer,
    followers: Sequence[Layer] = (),
    scatter: Scatter | None = None,
) -> Kernel:
    return _Builder(engine, filters, layer, Followers(layer, followers), scatter).kernel(name)


class _Builder:
    def __init__(
        self, engine: Engine, filters: Filters, layer: Layer, followers: Followers, scatter: Scatter | None
    ) -> None:
        (source,), (result,) = layer.inputs, layer.outputs
        self._engine, self._followers, self._nest = engine, followers, Nest()
        self._scatter = scatter
        self._staging = Staging(engine, source, unroll=1 if engine.tiling.compact else 4)
        is_float = source.dtype == "float32"
        self._finish = (
            FloatFinish(filters, engine)
            if is_float
            else IntegerFinish(filters, engine, source, result, self._staging.zero)
        )
        self._packed = engine.pack(filters)
        self._micro = engine.micro()
        self._contents = {"weights": self._packed, **self._finish.tables}
        self._tables = {name: table(name, content) for name, content in self._contents.items()}
        self._y = buffer("y", followers.result.dtype, result.elements)
        # One pixel more, because the loop that finishes them loads a sum ahead.
        self._sums = buffer("sums", "float32" if is_float else "int32", engine.sum_elements + engine.tiling.channels)
        self._workspace = [buffer("filter", "uint32", engine.workspace_words)] if engine.workspace_words else []
        self._bytes = (
            [buffer("bytes", result.dtype, engine.rows * engine.columns)] if followers.layers or scatter else []
        )

    def kernel(self, name: str) -> Kernel:
        engine, nest, followers = self._engine, self._nest, self._followers
        geometry, band = engine.geometry, engine.tiling.band
        forwards = not self._scatter and may_overwrite(geometry, band, backwards=False)
        backwards = not self._scatter and not forwards and may_overwrite(geometry, band, backwards=True)
        along = banded_axis(geometry)
        spans = (engine.down, engine.across)[along].spans(band)
        (whole,) = (engine.across, engine.down)[along].spans(geometry.result[1 - along])

        with nest.loop("n", geometry.batch) as image:
            for span in reversed(spans) if backwards else spans:
                rows, columns = (whole, span) if along else (span, whole)
                if self._staging.needs_clearing(rows, columns):
                    self._staging.clear(nest)
                with nest.loop("band", span.count) as turn, nest.loop("g", geometry.groups) as group:
                    first = span.first + (span.count - 1 - turn if backwards else turn) * band
                    self._band(image, group, (0, first) if along else (first, 0), rows, columns)

        scratch = [self._staging.band, self._sums, *self._workspace, *self._bytes]
        inputs = [self._staging.source, *followers.inputs]
        return Kernel(
            "_".join([name, *followers.names]),
            nest.function([*inputs, *self._tables.values(), *followers.buffers, self._y, *scratch]),
            (*self._contents.values(), *followers.tables),
            workspace=tuple(map(buffer_bytes, scratch)),
            micros=tuple(nest.micros.values()),
            overwrites=tuple(range(0 if forwards or backwards else 1, len(inputs))),
        )

    def _band(self, image: Expr, group: Expr, first: tuple[Expr, Expr], rows: Span, columns: Span) -> None:
        engine, nest = self._engine, self._nest
        geometry, block_size = engine.geometry, engine.tiling.channels
        count = rows.outputs * columns.outputs
        origin = engine.down.start(first[0]), engine.across.start(first[1])
        self._staging.copy(nest, image, group, origin, rows, columns)

        strides = geometry.named(tuple(run.stride for run in runs_of(geometry.result_shape)))
        start = sum(at * stride for at, stride in zip((image, *first, group), strides, strict=False))
        with nest.loop("block", engine.blocks) as block:
            number = group * engine.blocks + block
            nest.call(
                self._micro,
                address(self._staging.band),
                address(self._tables["weights"], number * self._packed.shape[1]),
                address(self._tables["bias"], number * block_size),
                address(self._sums),
                *map(address, self._workspace),
                rows.outputs,
                columns.outputs,
            )
            with nest.loop("c", min(block_size, geometry.channels)) as c:
                channel = block * block_size + c
                with nest.when(geometry.channels % block_size == 0 or channel < geometry.channels):
                    y = Strided(self._y, start + channel * strides[4], strides[2])
                    sums = Strided(self._sums, c, block_size)
                    target = Strided(self._bytes[0], 0, 1) if self._bytes else y
                    self._finish.emit(nest, count, sums, self._tables, number * block_size + c, target)
                    if self._scatter:
                        with nest.loop("oy", rows.outputs) as oy, nest.loop("ox", columns.outputs) as ox:
                            is_kept, index = self._scatter(image, first[0] + oy, first[1] + ox, channel)
                            with nest.when(is_kept):
                                nest.store(self._y, index, target.buffer[oy * columns.outputs + ox])
                    elif self._bytes:
                        with nest.loop("i", count) as i:
                            nest.store(self._y, y.at(i), self._followers.apply(target.buffer[i], y.at(i)))
