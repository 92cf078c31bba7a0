"""Layers, the operators that hold other layers, and the graph itself."""

from dataclasses import dataclass

from build_rules.compiler.graph.elementwise import (
    Absolute,
    Add,
    AddMany,
    Compare,
    Convert,
    Curve,
    Divide,
    Extreme,
    Interpolate,
    InverseRoot,
    Lookup,
    Multiply,
    Prelu,
    Rectify,
    SCurve,
    SquaredDifference,
    Subtract,
)
from build_rules.compiler.graph.movement import (
    BatchToSpace,
    Concatenate,
    Copy,
    Pad,
    Reshape,
    ResizeBilinear,
    ResizeNearest,
    Slice,
    Slide,
    SpaceToBatch,
    Transpose,
    Update,
)
from build_rules.compiler.graph.products import Filtering, MatMul, TimeFilter
from build_rules.compiler.graph.reductions import (
    ArgExtreme,
    LogSoftmax,
    Normalise,
    Pool,
    Product,
    Reduce,
    RunningSum,
    Softmax,
    TopK,
)
from build_rules.compiler.graph.special import Detect, Imported, LstmCell, Signal, Spectrum, Trees
from build_rules.compiler.graph.values import Array, Value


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
    """Layers that run in a loop and make a few rows each, so that the tensors between them never exist whole.

    Only passes/chains.py makes this, and kernels/rows/ splits it into calls of ordinary kernels.
    """

    layers: tuple["Layer", ...]


@dataclass(frozen=True)
class PoolRows:
    """Adds some rows to a Pool or Reduce of a whole image. The outputs are that layer's, and its int32 totals."""

    whole: "Layer"
    starts: bool  # Whether these are the first rows.
    ends: bool


# Each element of the output depends only on the same element of each input. Those of two operands broadcast them.
OfOneElement = Lookup | Interpolate | Curve | SCurve | Rectify | Absolute | InverseRoot | Convert | AddMany | Series
Broadcasting = Add | Subtract | Multiply | Divide | SquaredDifference | Compare | Extreme | Prelu

Operator = (
    (Filtering | Pool | Reduce | Product | RunningSum | ArgExtreme | TopK)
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


def view_layer(source: Value, view: Value) -> Layer:
    """A Reshape that stands for no node of the model's file."""
    return Layer("reshape", Reshape(), (source,), (view,))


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
