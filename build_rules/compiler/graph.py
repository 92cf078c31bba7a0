"""A model as a list of layers, independent of the file format that it came from.

Each tensor has its own dtype. A quantised one is int8, uint8 or int16. An axis is never negative. Any input may be a
constant. The front end checks scales, and passes/check.py checks shapes; the kernels trust both.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Shape = tuple[int, ...]
Clamp = tuple[float, float]  # The lowest and highest output. For a quantised output these are stored integers.
Precision = Literal["float32", "float64"]  # The precision in which a layer's factor is computed from its scales.
SpectrumPart = Literal["real", "imaginary", "magnitude", "power"]

UNCLAMPED: Clamp = (-math.inf, math.inf)
MOST_CLASSES = 4095  # Softmax sums its exponentials in 12 integer bits.
MOST_ADDENDS = 31  # Each takes up to 26 bits of an int32.
MOST_SQUARES = 8192  # Normalise sums the squares of bytes in 29 bits.


@dataclass(frozen=True, eq=False)
class Value:
    """A tensor, which is a constant if it has `data`. A quantised q stands for `scale * (q - zero_point)`."""

    name: str
    dtype: str
    shape: Shape
    scale: float = 0.0
    zero_point: int = 0
    data: Array | None = None
    removed: tuple[int, ...] = ()  # The positions along the model's last axis that passes/dead_filters.py has left out.
    alignment: int = 16  # Its address is a multiple of this. Only some rows of a larger tensor can have less.

    @property
    def elements(self) -> int:
        return math.prod(self.shape)

    @property
    def element_bytes(self) -> int:
        return np.dtype(self.dtype).itemsize

    @property
    def bytes(self) -> int:
        return self.elements * self.element_bytes

    def has_units_of(self, other: "Value") -> bool:
        """Whether dtype and zero point are equal, and the scales agree to a quarter of a quantisation step."""
        alike = (self.dtype, self.zero_point) == (other.dtype, other.zero_point)
        return alike and math.isclose(self.scale, other.scale, rel_tol=2**-10)

    def __str__(self) -> str:
        return f"{self.dtype}[{', '.join(map(str, self.shape))}]"


@dataclass(frozen=True)
class Window:
    """How a filter slides over an image. Each pair is (vertical, horizontal)."""

    size: tuple[int, int] = (1, 1)
    stride: tuple[int, int] = (1, 1)
    dilation: tuple[int, int] = (1, 1)
    padding: tuple[int, int] = (0, 0)  # Above and to the left. The output's size implies the rest.

    def reach(self, axis: int, outputs: int) -> int:
        """How many rows or columns of the padded image are spanned by this many outputs."""
        return (outputs - 1) * self.stride[axis] + (self.size[axis] - 1) * self.dilation[axis] + 1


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
class Convert:
    """The same real numbers in the output's type, scale and zero point."""

    to_even: bool = False  # Whether a float half way between two outputs goes to the even one, or away from zero.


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
class LstmCell:
    """One time step of an LSTM. Its outputs are the next cell and the LSTM's output.

    Its inputs are int16: the gates' sums over the input, their sums over the last output, and the cell. The sums are
    [batch, gate, unit] with a scale of 2^-12, and the gates are input, forget, cell, output. The cell's scale is a
    power of two.
    """

    clamp: Clamp  # Of the cell.


@dataclass(frozen=True, eq=False)
class TimeFilter:
    """The second half of an SVDF. Its inputs are new features [batch, feature] and the memory [batch, feature, time].

    Its outputs are a weighted sum over the next memory for each unit, and that memory, which ends with the features.
    """

    weights: Array  # [unit, feature of the unit, time], in the memory's dtype.
    bias: Array
    clamp: Clamp
    factor: float = 1.0  # For integers, from a sum to the output.


@dataclass(frozen=True)
class Scan:
    """A loop that runs `layers` a fixed number of times. frontends/control.py builds this operator and the next two.

    Their layers may read the inputs and outputs of the enclosing layer, state, and constants. An output other than a
    stack of `results` is a "variable": a Copy may set it any number of times, before the enclosing layer and in it.
    """

    layers: tuple["Layer", ...]
    steps: int
    items: tuple[Value, ...] = ()  # For each of the first inputs: the part along its first axis that one step reads.
    results: tuple[Value, ...] = ()  # Likewise the parts of the first outputs. A Reshape cannot write one.
    backwards: bool = False  # Whether the steps go from the last part to the first.


@dataclass(frozen=True)
class While:
    """Runs `test`, and then `layers` if the one bool in `condition` is true. It repeats both until that is false."""

    test: tuple["Layer", ...]
    condition: Value
    layers: tuple["Layer", ...]


@dataclass(frozen=True)
class If:
    """Runs `then` if the one bool in `condition` is true, and `otherwise` if not. Each must set all the outputs."""

    condition: Value
    then: tuple["Layer", ...]
    otherwise: tuple["Layer", ...]


@dataclass(frozen=True)
class Fused:
    """A convolution or dense layer, and its "followers": element-wise layers whose first input is the previous output.

    The inputs are the first layer's input, and then each further input of a follower that comes from outside.
    Only passes/fusion.py makes this.
    """

    first: "Layer"
    followers: tuple["Layer", ...]


@dataclass(frozen=True)
class Series:
    """Element-wise layers in one loop. It is like Fused, but has only followers."""

    layers: tuple["Layer", ...]


@dataclass(frozen=True)
class Chain:
    """Layers that take turns to make a few rows each, so that the tensors between them never exist whole.

    Only passes/chains.py makes this, and kernels/rows/ splits it into calls of ordinary kernels.
    """

    layers: tuple["Layer", ...]


@dataclass(frozen=True)
class Slide:
    """A copy of some rows in a chain, to a place that may overlap them."""

    distance: int  # How many bytes higher they then lie. It may be negative.


@dataclass(frozen=True)
class PoolRows:
    """Adds some rows to a Pool or Reduce of a whole image. The outputs are that layer's, and its int32 totals."""

    whole: "Layer"
    starts: bool  # Whether these are the first rows.
    ends: bool


@dataclass(frozen=True, eq=False)
class Imported:
    """Operators that TVM has defined and fused: a PrimFunc of the layer's inputs, then its outputs."""

    name: str
    function: Any


# Each element of the output depends only on the same element of each input. Those of two operands broadcast them.
OfOneElement = Lookup | Interpolate | Curve | SCurve | Rectify | Absolute | InverseRoot | Convert | AddMany | Series
Broadcasting = Add | Subtract | Multiply | Divide | SquaredDifference | Compare | Extreme | Prelu

Operator = (
    (Conv | TransposeConv | Dense | Pool | Reduce | Product | RunningSum | ArgExtreme | TopK)
    | (Softmax | LogSoftmax | Normalise | Detect | TimeFilter | Spectrum | Signal)
    | (OfOneElement | Broadcasting)
    | (Pad | Slice | Transpose | Concatenate | SpaceToBatch | BatchToSpace | ResizeNearest | ResizeBilinear | Reshape)
    | (Copy | Update | LstmCell | MatMul | Trees | Scan | While | If | Fused | Imported)
    | (Chain | Slide | PoolRows)
)


@dataclass(frozen=True)
class Layer:
    name: str  # As the model's author would know it. It may hold any text.
    operator: Operator
    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]


@dataclass(frozen=True, eq=False)
class State:
    """A tensor that lasts from one run to the next."""

    value: Value
    initial: Array


@dataclass(frozen=True)
class Graph:
    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]
    layers: tuple[Layer, ...]  # In the order in which they run.
    state: tuple[State, ...] = ()
