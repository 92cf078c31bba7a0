"""Operators that compute each element of the output from one element of each input."""

from dataclasses import dataclass
from typing import ClassVar, Literal

from build_rules.compiler.graph.values import Array, Clamp, Precision

MOST_ADDENDS = 31  # Each takes up to 26 bits of an int32.


@dataclass(frozen=True)
class Add:
    """The sum of two tensors. Like every operator of two operands, it broadcasts them as NumPy does."""

    clamp: Clamp


@dataclass(frozen=True)
class AddMany:
    """The sum of up to MOST_ADDENDS tensors of one shape."""


@dataclass(frozen=True)
class Subtract:
    """The first input minus the second."""

    clamp: Clamp


@dataclass(frozen=True)
class Multiply:
    """The product of two tensors, element by element."""

    clamp: Clamp
    precision: Precision = "float64"


@dataclass(frozen=True)
class Divide:
    """The first input over the second. A division by zero saturates, and 0 / 0 is 0."""

    clamp: Clamp


@dataclass(frozen=True)
class SquaredDifference:
    """The square of the first input minus the second."""


@dataclass(frozen=True)
class Compare:
    """Compares two quantised tensors, to about a 256th of the greater of 1 and their scales. It gives bools."""

    kind: Literal["eq", "ne", "lt", "le", "gt", "ge"]


@dataclass(frozen=True)
class Extreme:
    """The greater or lesser of two tensors, which have the output's type, scale and zero point."""

    kind: Literal["max", "min"]


@dataclass(frozen=True)
class Prelu:
    """The first input, times the second wherever the first is negative."""

    precision: Precision = "float64"


@dataclass(frozen=True, eq=False)
class Lookup:
    """Any function of one 8-bit element."""

    name: str  # Of the function, as a lower-case C name such as "tanh".
    table: Array  # The 256 results in the output's type, ordered from the lowest input to the highest.


@dataclass(frozen=True, eq=False)
class Interpolate:
    """Any smooth function of one int16 element."""

    name: str  # As in Lookup.
    table: Array  # The int16 results for every 128th input from the lowest, and one more: 513 in all.


@dataclass(frozen=True, eq=False)
class Curve:
    """Any function of one int16 element, as straight lines between knots that lie closer together where it bends.

    The upper byte of the input selects one of 256 segments. A segment of level n has 2^n evenly spaced knots.
    """

    name: str  # As in Lookup.
    segments: Array  # uint16, from the lowest input: `index of its first knot << 4 | level`.
    knots: Array  # int32: the results plus a half, before clamping. One more follows the last segment's.

    FRACTION_BITS: ClassVar[int] = 13  # Of the knots.


@dataclass(frozen=True)
class SCurve:
    """A function of one int16 element, whose result has the scale 2^-15."""

    kind: Literal["logistic", "tanh"]


@dataclass(frozen=True)
class Rectify:
    """An int16 element times one factor if it is negative, and times another if not."""

    below: float  # From quantisation steps of the input to those of the output. It may be negative.
    above: float
    clamp: Clamp


@dataclass(frozen=True)
class Absolute:
    """The magnitude of an int16 element."""

    factor: float  # As in Rectify.


@dataclass(frozen=True)
class InverseRoot:
    """1 / sqrt(x). An input at or below zero gives the highest output."""


@dataclass(frozen=True)
class Convert:
    """The same real numbers in the output's type, scale and zero point."""

    to_even: bool = False  # Whether a float half way between two outputs goes to the even one, or away from zero.
