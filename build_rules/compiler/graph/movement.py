"""Operators that move, repeat or resample elements."""

from dataclasses import dataclass

from build_rules.compiler.graph.values import Shape


@dataclass(frozen=True)
class Pad:
    """The input, padded with one value. Like Slice, Transpose and ResizeNearest, it does not rescale."""

    before: Shape  # Along each axis. The output's shape implies the rest.
    value: int  # As it is stored, not as a real number.


@dataclass(frozen=True)
class Slice:
    """Along each axis of the input, `count` elements from `start`, `step` apart. A step may be negative or 0.

    The output may have any shape of that many elements. A split is one Slice for each part.
    """

    start: Shape
    step: Shape
    count: Shape


@dataclass(frozen=True)
class Transpose:
    """Axis i of the output is axis `order[i]` of the input."""

    order: tuple[int, ...]


@dataclass(frozen=True)
class Concatenate:
    """The inputs one after another along an axis of the output, each brought to its type, scale and zero point.

    An input may lack that axis, and then counts as one element long.
    """

    axis: int


@dataclass(frozen=True)
class SpaceToBatch:
    """Pads a channels-last image with real zeros, and cuts it into blocks. Each position in a block becomes an image.

    The output's first axis counts the rows of a block, then its columns, and then the input's images.
    """

    block: tuple[int, int]
    padding: tuple[int, int]  # As in Window.


@dataclass(frozen=True)
class BatchToSpace:
    """The inverse of SpaceToBatch."""

    block: tuple[int, int]
    cropping: tuple[int, int]


@dataclass(frozen=True)
class ResizeNearest:
    """Resizes a channels-last image. `rows` and `columns` give the source of each output row and column."""

    rows: tuple[int, ...]
    columns: tuple[int, ...]


@dataclass(frozen=True)
class ResizeBilinear:
    """Resizes a channels-last image, and keeps its scale. `rows` and `columns` say where each output lies in the input.

    Positions are in 1,024ths of a pixel, from the centre of the first pixel. A position beyond an edge takes that
    edge's value.
    """

    rows: tuple[int, ...]
    columns: tuple[int, ...]


@dataclass(frozen=True)
class Reshape:
    """The same bytes under another shape. It costs no code and no memory."""


@dataclass(frozen=True)
class Copy:
    """A copy of the input's bytes. A constant of one element is repeated to fill the output.

    Only this operator and Update may write to state or to a variable.
    """


@dataclass(frozen=True)
class Update:
    """Writes the first input over a part of the output, which is a variable. The rest keeps its value.

    The second input says where the part starts along the leading axes. A start is clamped, so that the part fits.
    """


@dataclass(frozen=True)
class Slide:
    """A copy of some rows in a chain, to an address where they may overlap the originals."""

    distance: int  # How many bytes higher they then lie. It may be negative.
