"""Operators that combine the elements of a window, or those along some axes."""

from dataclasses import dataclass
from typing import Literal

from build_rules.compiler.graph.values import Clamp, Window

MOST_CLASSES = 4095  # Softmax sums its exponentials in 12 integer bits.
MOST_SQUARES = 8192  # Normalise sums the squares of bytes in 29 bits.


@dataclass(frozen=True)
class Pool:
    """Pooling of a channels-last image. The output may have another scale and zero point. An average is not dilated."""

    kind: Literal["average", "max"]
    window: Window
    clamp: Clamp
    # The padding that an average counts as zeros: above, left, below, right. It ignores any other padding.
    counted_padding: tuple[int, int, int, int] = (0, 0, 0, 0)


@dataclass(frozen=True)
class Reduce:
    """A reduction over any axes. The output may keep or drop them, and may have another scale and zero point."""

    kind: Literal["mean", "sum", "max", "min"]
    axes: tuple[int, ...]


@dataclass(frozen=True)
class Product:
    """The product of the elements along some axes. The output may keep or drop them."""

    axes: tuple[int, ...]


@dataclass(frozen=True)
class RunningSum:
    """Each element plus all that come before it along an axis."""

    axis: int
    exclusive: bool = False  # Whether the element itself is left out.
    backwards: bool = False


@dataclass(frozen=True)
class TopK:
    """The greatest elements along the last axis, in falling order, and their int32 positions. Ties keep order."""


@dataclass(frozen=True)
class ArgExtreme:
    """The first position along an axis of the greatest or least element, as int32 or int64."""

    kind: Literal["max", "min"]
    axis: int


@dataclass(frozen=True)
class Softmax:
    """Softmax of `beta * x` over the last axis. An 8-bit output may have any scale and zero point.

    As in TFLite, an int16 output has the scale 2^-15 if the input is int16, and 2^-16 if it is int8.
    """

    beta: float
    is_precise: bool = False  # If set, it is accurate to 16 bits instead of equal to TFLite, and takes any scales.


@dataclass(frozen=True)
class LogSoftmax:
    """The logarithm of softmax over the last axis. The output has the scale 1/16 and the zero point 127."""


@dataclass(frozen=True)
class Normalise:
    """Divides each row along the last axis by its Euclidean length. The output has the scale 1/128 and zero point 0."""
