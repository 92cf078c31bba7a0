"""Operators that add up products: convolutions, dense layers and their relatives."""

from dataclasses import dataclass

from build_rules.compiler.graph.values import Array, Clamp, Precision, Window


@dataclass(frozen=True, eq=False)
class Filters:
    """The weights and bias of a convolution or dense layer, and how its sums are rescaled and clamped."""

    weights: Array  # [output channel, row, column, input channel of the group]: float32, int8 or uint8.
    bias: Array  # An int64 bias selects TFLite Micro's rescaling of 64-bit sums.
    clamp: Clamp
    # For integers, the factor from a sum to the output: one for each channel, or one for all. For a float layer with
    # int8 weights, these are the weights' scales.
    factors: tuple[float, ...] = ()
    zero_points: tuple[int, ...] = (0,)  # Of integer weights: one for each output channel, or one for all.
    rounds_once: bool = False  # If set, round once, with halves away from zero. TFLite Micro rounds twice.


@dataclass(frozen=True)
class Conv:
    """A convolution. It is depthwise when each input channel is a group of its own."""

    filters: Filters
    window: Window
    groups: int = 1
    channels_first: bool = False


@dataclass(frozen=True)
class TransposeConv:
    """A transposed convolution of a channels-last, quantised image, in one group and without dilation.

    Tap k of the filter takes input row i to output row `i * stride + k - padding`, and likewise for columns.
    """

    filters: Filters
    window: Window


@dataclass(frozen=True)
class Dense:
    """A matrix product of each row of the input with filters of size 1 by 1."""

    filters: Filters


@dataclass(frozen=True)
class MatMul:
    """The product of two quantised stacks of matrices, [..., rows, depth] and [..., depth, columns].

    The leading axes broadcast. Unlike in Dense, the second input need not be constant.
    """

    transposed: tuple[bool, bool] = (False, False)  # Whether each input has its last two axes the other way round.
    rounds_once: bool = False  # As in Filters.
    precision: Precision = "float64"


@dataclass(frozen=True, eq=False)
class TimeFilter:
    """The second half of an SVDF. Its inputs are new features [batch, feature] and the memory [batch, feature, time].

    Its outputs are a weighted sum over the next memory for each unit, and that memory, which ends with the features.
    """

    weights: Array  # [unit, feature of the unit, time], in the memory's dtype.
    bias: Array
    clamp: Clamp
    factor: float = 1.0  # For integers, from a sum to the output.


Filtering = Conv | TransposeConv | Dense  # The operators that have `filters`.
