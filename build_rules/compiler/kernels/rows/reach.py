"""The records that say how a layer divides into parts."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

from build_rules.compiler.graph import Layer, Shape, Value


@dataclass(frozen=True)
class Reach:
    """Row y of a layer reads `size` rows of an input, from row `y * stride - top`. Those outside it are padding."""

    rows: int  # Of the input.
    size: int = 1
    stride: int = 1
    top: int = 0

    def start(self, row: int) -> int:
        return row * self.stride - self.top

    def of(self, rows: range) -> range:
        """The rows of the input that these rows of the layer read."""
        first = min(max(self.start(rows.start), 0), self.rows)
        return range(first, max(first, min(self.start(rows[-1]) + self.size, self.rows)))

    def padding(self, rows: range) -> int:
        """How many rows of padding come before those."""
        return self.of(rows).start - self.start(rows.start)


@dataclass(frozen=True, eq=False)
class ByRows:
    """A layer that can run in parts. Two parts of one length that have the same padding must be interchangeable."""

    layer: Layer
    rows: int
    inputs: tuple[tuple[Value, Reach | None], ...]  # Those of each part. Without a Reach, every part reads all of it.
    part: Callable[[range], Layer]
    # If this is set, the layer pools a whole image, and `rows` counts its input's. Each part has the totals as a second
    # output, and the last part writes all of the first.
    totals: Value | None = None


def row_axis(shape: Shape) -> int | None:
    """The last axis does not count: it holds channels."""
    return next((axis for axis, size in enumerate(shape[:-1]) if size > 1), None)


def with_rows(value: Value, axis: int, count: int) -> Value:
    """A tensor like `value` that has this many rows. A part gets those of a constant by their address too."""
    shape, row_bytes = (*value.shape[:axis], count, *value.shape[axis + 1 :]), value.bytes // value.shape[axis]
    return replace(value, shape=shape, data=None, alignment=math.gcd(value.alignment, row_bytes))
