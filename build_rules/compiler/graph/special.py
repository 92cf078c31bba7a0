"""Operators that belong to no family."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from build_rules.compiler.graph.values import Array, Clamp

SpectrumPart = Literal["real", "imaginary", "magnitude", "power"]


@dataclass(frozen=True, eq=False)
class Trees:
    """An ensemble of decision trees. Each row of the output is `base`, plus the leaf that its input reaches in each.

    A reference to a node is the index of a branch, or `~index` of a leaf. The branches are listed tree by tree, each
    before its children, and every root is a branch. `base` is added last.
    """

    roots: Array  # [tree]: a reference.
    features: Array  # [branch]: which element of the input's row it tests.
    thresholds: Array  # [branch]: an element at or below this goes to the first child.
    nan_goes_first: Array  # [branch]
    children: Array  # [branch, 2]: references.
    leaves: Array  # [leaf, width]: float32.
    columns: Array  # [tree]: the first element of the output's row to which its leaves are added.
    base: Array


@dataclass(frozen=True)
class Detect:
    """Decodes the boxes of an SSD, and keeps the best of those that overlap.

    The inputs are offsets [1, box, 4 or more], scores [1, box, column] and anchors [box, 4], both as y, x, height and
    width. The outputs are each result's corners, class and score, and the number of detections. Unused rows are 0.
    """

    classes: int  # They are the last columns of the scores.
    divisors: tuple[float, ...]  # Of the four offsets.
    least_score: float
    most_overlap: float  # As intersection over union.
    detections: int  # The most that are kept.
    # If this is not 0, boxes compete only within each class, and each class keeps up to this many. Otherwise they
    # compete by their best scores, and each detection fills `rows_each` rows with its best classes.
    per_class: int
    rows_each: int


@dataclass(frozen=True, eq=False)
class Spectrum:
    """The Fourier transform of frames of a real signal. The output is [frame, bin, part], up to bin `length // 2`.

    The inputs are the samples, in any shape, and the int32 index of each frame's first sample, [frame, 1].
    """

    length: int  # A frame is padded with zeros to this.
    taken: int  # The samples in a frame.
    window: Array | None  # A factor for each of them.
    parts: tuple[SpectrumPart, ...]
    beyond: Literal["zeros", "mirror"] | None = None  # What lies beyond the ends of the samples, if a frame goes there.


@dataclass(frozen=True, eq=False)
class Signal:
    """One of TFLite Micro's Signal operators, which its template in c/templates/signal/operators/ defines.

    It ignores scales. If it has state, that is its last inputs, and the next state is its last outputs.
    """

    kind: str  # The template's name.
    settings: Mapping[str, int]


@dataclass(frozen=True)
class LstmCell:
    """One time step of an LSTM. Its outputs are the next cell and the LSTM's output.

    Its inputs are int16: the gates' sums over the input, their sums over the last output, and the cell. The sums are
    [batch, gate, unit] with a scale of 2^-12, and the gates are input, forget, cell, output. The cell's scale is a
    power of two.
    """

    clamp: Clamp  # Of the cell.


@dataclass(frozen=True, eq=False)
class Imported:
    """Operators that TVM has defined and fused: a PrimFunc of the layer's inputs, then its outputs."""

    name: str
    function: Any
