"""How an image divides into bands: of whole rows or, if the output has only one row, of columns."""

from dataclasses import dataclass, replace
from itertools import groupby
from typing import Literal

from build_rules.compiler.kernels.geometry import Geometry


@dataclass(frozen=True)
class Span:
    """Along one axis, `count` neighbouring bands that have the same size and the same padding."""

    first: int  # The index of the first output.
    outputs: int  # How many outputs each band has.
    count: int
    inside: range  # The band's cells that lie in the image.


@dataclass(frozen=True)
class Axis:
    """The rows or the columns of a layer. A "cell" is one row or column of the staged band, and may be padding."""

    source: int
    result: int
    size: int
    stride: int
    dilation: int
    padding: int

    @classmethod
    def of(cls, geometry: Geometry, axis: int) -> "Axis":
        window = geometry.window
        pairs = geometry.source, geometry.result, window.size, window.stride, window.dilation, window.padding
        return cls(*(pair[axis] for pair in pairs))

    @property
    def skip(self) -> int:
        """The distance between cells in the source. A filter of size 1 skips inputs, which are not staged."""
        return self.stride if self.size == 1 else 1

    @property
    def step(self) -> int:
        """The distance between neighbouring outputs, in cells."""
        return self.stride // self.skip

    def cells(self, outputs: int) -> int:
        return (outputs - 1) * self.step + (self.size - 1) * self.dilation + 1

    def start(self, output: int) -> int:
        """Where in the source the first cell of a band lies."""
        return output * self.stride - self.padding

    def bands(self, size: int) -> list[Span]:
        """One Span for each band of `size` outputs."""
        found = []
        for first in range(0, self.result, size):
            outputs, start = min(size, self.result - first), self.start(first)
            end = min(self.cells(outputs), -((start - self.source) // self.skip))
            found.append(Span(first, outputs, 1, range(max(0, -(start // self.skip)), end)))
        return found

    def spans(self, size: int) -> list[Span]:
        alike = (list(group) for _, group in groupby(self.bands(size), lambda band: (band.outputs, band.inside)))
        return [replace(group[0], count=len(group)) for group in alike]


def banded_axis(geometry: Geometry) -> int:
    return 0 if geometry.result[0] > 1 else 1


def band_shape(geometry: Geometry, band: int) -> tuple[int, int]:
    """The rows and columns of outputs in a whole band."""
    return (band, geometry.result[1]) if banded_axis(geometry) == 0 else (1, band)


def overwriting_order(geometry: Geometry, band: int, growth: float) -> Literal["forwards", "backwards"] | None:
    """The order of bands in which the output may overwrite the input. Its elements are `growth` times as wide."""
    # Narrower outputs land at lower addresses. There they could meet another group's inputs, or an earlier band's.
    if (growth == 1 or (growth < 1 and geometry.groups == 1)) and _may_overwrite(geometry, band, backwards=False):
        return "forwards"
    return "backwards" if growth == 1 and _may_overwrite(geometry, band, backwards=True) else None


def _may_overwrite(geometry: Geometry, band: int, *, backwards: bool) -> bool:
    """Whether the output can start at the input's address, and overwrite only inputs that are already staged."""
    along = banded_axis(geometry)
    axis = Axis.of(geometry, along)
    later = range(band, axis.result, band)  # The first output of each band but the first.
    if not later:
        # One group at a time is staged. Its outputs land on its own inputs, or on those of earlier groups and images.
        shrinks = geometry.result[0] * geometry.result[1] * geometry.channels <= (
            geometry.source[0] * geometry.source[1] * geometry.depth
        )
        if geometry.groups == 1:
            return geometry.batch == 1 or shrinks
        return shrinks and (geometry.channels_first or geometry.channels == geometry.depth)
    if geometry.batch > 1 or geometry.groups > 1 or geometry.channels_first or (along and geometry.source[0] > 1):
        return False
    read = geometry.depth * (1 if along else geometry.source[1])
    written = geometry.channels * (1 if along else geometry.result[1])
    ends = later[0], later[-1]  # Both conditions are linear, so what holds at the ends holds between them.
    if backwards:
        reach = (axis.cells(band) - 1) * axis.skip + 1
        return all(first * written >= (axis.start(first - band) + reach) * read for first in ends)
    return all(first * written <= axis.start(first) * read for first in ends)
