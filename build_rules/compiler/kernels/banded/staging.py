"""Copy a band of the input into scratch space, in the form that a micro-kernel wants."""

import math
from collections.abc import Iterator
from itertools import pairwise

from tvm import tirx

from build_rules.compiler.graph import Value
from build_rules.compiler.kernels.banded.bands import Span
from build_rules.compiler.kernels.banded.micro_kernel import MicroKernel
from build_rules.compiler.kernels.kernel import Expr
from build_rules.compiler.kernels.nest import Nest, buffer
from build_rules.compiler.kernels.strides import runs_of


class Staging:
    def __init__(self, micro: MicroKernel, source: Value, unroll: int) -> None:
        self._micro, self._unroll = micro, unroll
        geometry = micro.geometry
        self._strides = geometry.named(tuple(run.stride for run in runs_of(geometry.source_shape)))
        self._is_float = source.dtype == "float32"
        # Flipping a byte's top bit converts between int8 and uint8, and shifts its value by 128.
        self._flips = source.element_bytes == 1 and (source.dtype == "uint8") != micro.unsigned
        self.zero = source.zero_point + (128 if micro.unsigned else -128) * self._flips  # The staged zero point.
        if micro.by_words:
            self.source = buffer("x", "uint32", source.elements // 4)
            self.band = buffer("staged", "uint32", micro.staged_elements // 2)
        else:
            self.source = buffer("x", "uint8" if micro.unsigned else source.dtype, source.elements)
            self.band = buffer("staged", micro.staged_type, micro.staged_elements)

    def clear(self, nest: Nest) -> None:
        """Fill the band with padding. Copies never write the padding, so one fill serves all the bands of a span."""
        zero = (self.zero - self._micro.centre) * 0x10001 % 2**32 if self._micro.by_words else self.zero
        value = tirx.const(zero * 0x10001 if self._micro.lanes == 2 else zero, str(self.band.dtype))
        for batch in nest.batches("i", int(self.band.shape[0]), math.gcd(int(self.band.shape[0]), self._unroll)):
            for index in batch:
                nest.store(self.band, index, value)

    def needs_clearing(self, rows: Span, columns: Span) -> bool:
        """Whether the band has padding, or pixels that only fill a tile. Other gaps are multiplied by zero weights."""
        micro = self._micro
        whole = (len(rows.inside), len(columns.inside))
        in_tiles = micro.lanes * micro.lane_width(columns.outputs)
        return whole != (micro.down.cells(rows.outputs), micro.across.cells(in_tiles))

    def copy(self, nest: Nest, image: Expr, group: Expr, origin: tuple[Expr, Expr], rows: Span, columns: Span) -> None:
        """`origin` is the row and column in the source of the band's first cell."""
        micro = self._micro
        by_image, by_row, by_column, by_group, _ = self._strides
        segments = list(self._segments(columns))
        if not rows.inside or not segments:
            return
        with nest.loop("row", len(rows.inside)) as copied:
            row = copied + rows.inside.start
            start = image * by_image + (origin[0] + row * micro.down.skip) * by_row + group * by_group
            for cells, lanes in segments:
                sources = [
                    None
                    if shift is None
                    else start + (origin[1] + (cells.start + shift) * micro.across.skip) * by_column
                    for shift in lanes
                ]
                self._copy_cells(nest, len(cells), sources, row * micro.pitch + cells.start * micro.depth)

    def _segments(self, columns: Span) -> Iterator[tuple[range, list[int | None]]]:
        """Split a staged row into ranges of cells. With each, give each lane's offset in cells, or None for padding."""
        micro, inside = self._micro, columns.inside
        width = micro.lane_width(columns.outputs)
        cells, shifts = micro.across.cells(width), [lane * width * micro.across.step for lane in range(micro.lanes)]
        edges = {min(max(edge - shift, 0), cells) for edge in (inside.start, inside.stop) for shift in shifts}
        for first, end in pairwise(sorted(edges)):
            if any(first + shift in inside for shift in shifts):
                yield range(first, end), [shift if first + shift in inside else None for shift in shifts]

    def _copy_cells(self, nest: Nest, cells: int, sources: list[Expr | None], target: Expr) -> None:
        micro, depth = self._micro, self._micro.geometry.depth
        by_cell, by_channel = self._strides[2] * micro.across.skip, self._strides[4]
        if depth == 1:
            self._copy_run(nest, cells, sources, by_cell, target, micro.depth)
        elif depth == micro.depth and by_cell == depth * by_channel:
            self._copy_run(nest, cells * depth, sources, by_channel, target, 1)
        else:
            with nest.loop("column", cells) as cell:
                moved = [None if source is None else source + cell * by_cell for source in sources]
                self._copy_run(nest, depth, moved, by_channel, target + cell * micro.depth, 1)

    def _copy_run(
        self, nest: Nest, count: int, sources: list[Expr | None], stride: int, target: Expr, gap: int
    ) -> None:
        """Each batch does all its loads before its stores, so that no store waits for the load just before it."""
        if self._micro.by_words:
            (source,) = sources
            assert source is not None  # Only a second lane can be padding.
            for batch in nest.batches("i", count // 4, min(self._unroll, 2)):
                words = [nest.let("word", self._flipped(self.source[source // 4 + i], 0x80808080)) for i in batch]
                for i, word in zip(batch, words, strict=True):
                    for half in (0, 1):
                        shifted = word >> tirx.const(8, "uint32") if half else word
                        both = (shifted & tirx.const(0x00FF00FF, "uint32")) - tirx.const(
                            self._micro.centre * 0x10001, "uint32"
                        )
                        nest.store(self.band, target // 2 + 2 * i + half, both)
            return
        for batch in nest.batches("i", count, count if count < 2 * self._unroll else self._unroll):
            loaded = [[self._load(nest, source, i * stride) for source in sources] for i in batch]
            for i, (value, *second) in zip(batch, loaded, strict=True):
                both = value + second[0] * 0x10000 if second else value
                nest.store(self.band, target + i * gap, both.astype(self._micro.staged_type))

    def _load(self, nest: Nest, source: Expr | None, offset: Expr) -> Expr:
        if source is None:
            return tirx.const(self.zero, "int32")
        element = self.source[source + offset]
        if self._is_float:
            return nest.let("value", element)
        value = nest.let("value", element.astype("int32"))
        return self._flipped(value, 0x80) if self._micro.unsigned else value - 128 * self._flips

    def _flipped(self, value: Expr, top_bits: int) -> Expr:
        return value ^ tirx.const(top_bits, str(value.ty.dtype)) if self._flips else value
