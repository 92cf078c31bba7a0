"""A float model as the recipe sees it, whatever its format. `onnx/` and `tflite/` each make one.

The recipe simulates a quantised model by running the float nodes one at a time, and rounding their results. A tensor is
known by a name that is unique in its network. Its value is that of one sample, in the model's own shape.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

import numpy as np

from build_rules.model.samples.values import Array

Sample = Sequence[Array]  # One array for each input.
Run = Callable[[Sequence[Array]], Sequence[Array]]
Bits = Literal[8, 16]
MASKED = -5000  # Attention adds -10,000 or less to the positions that it must ignore.


@dataclass(frozen=True)
class Grid:
    """The real values that a tensor's integers stand for. With 16 bits the zero point is 0."""

    scale: float  # A float32.
    zero_point: int
    bits: Bits = 8

    def rounded(self, real: Array) -> Array:
        half, scale = 1 << self.bits - 1, np.float32(self.scale)
        steps = np.asarray(real / scale)
        np.rint(steps, out=steps)
        steps.clip(-half - self.zero_point, half - 1 - self.zero_point, out=steps)
        steps *= scale
        return steps


@dataclass(frozen=True)
class Scale:
    """Tensors that are stored as integers on one grid, which the recipe chooses."""

    name: str  # The layer's name in messages, and in the `int16` list. That also takes the names of `tensors`.
    operator: str
    tensors: tuple[str, ...]  # These are measured, and rounded. Usually there is one.
    # These have the grid too, but need no rounding: a result that only a fused activation reads, and what a reshape or
    # a maximum makes of a rounded tensor.
    heirs: tuple[str, ...] = ()
    # Grids that the format prescribes, as TFLite does for the result of a softmax.
    fixed: tuple[Grid, ...] = ()
    may_widen: bool = True
    is_masked: bool = False  # Whether only a softmax reads it, and values below `MASKED` stand for minus infinity.
    # Set if the deployed model takes or gives these integers. The recipe then decides the width, by `[quantise]`.
    port: Literal["", "input", "output"] = ""
    # The function, such as SiLU, through which every reader sees the values. It takes an array of any shape.
    seen_through: Callable[[Array], Array] | None = None


@dataclass(frozen=True, eq=False)
class Filters:
    """The constant weights of a convolution or a dense layer, which the node applies to its first input.

    The node's first output is the plain sum of products and bias. A fused activation is a node of its own.
    """

    weights: Array  # float32: output channels, the kernel's axes (none if dense), input channels of one group.
    bias: Array  # float32, one for each output channel. It is zeros if the layer has none.
    run_with: Callable[[Array, Array], Run]  # The node's `run`, with other float weights and bias in these shapes.
    groups: int = 1  # Each group has a contiguous run of the input channels, and of the output channels.
    strides: tuple[int, ...] = ()  # These three have one entry for each axis of the kernel.
    dilations: tuple[int, ...] = ()
    padding: tuple[tuple[int, int], ...] = ()
    # These view the input and the output as: any leading axes, the kernel's axes, channels.
    view_input: Callable[[Array], Array] = np.asarray
    view_output: Callable[[Array], Array] = np.asarray
    mean_input: Array | None = None  # By channel, if a normalisation that subtracted it is folded into the layer.


@dataclass(frozen=True, eq=False)
class Node:
    name: str  # Unique among the nodes.
    operator: str
    inputs: tuple[str, ...]  # Only those that are not constant.
    outputs: tuple[str, ...]
    run: Run  # In float, and with no state. It must not change its arguments, nor reuse the arrays that it returned.
    # Each element that a "move" gives is an element of its one input. A "join" concatenates its inputs.
    role: Literal["move", "join", "other"] = "other"
    macs: int = 0  # Its multiply-accumulates.
    filters: Filters | None = None  # The writer rounds any other constant itself.


@dataclass(frozen=True, eq=False)
class Weights:
    """What takes the place of a layer's `Filters`."""

    integers: Array  # int8, from -127 to 127, in the shape of `Filters.weights`.
    scales: Array  # float32, one for each output channel.
    # float32. A layer that had no bias needs one now. In units of the input's scale times `scales`, it fits int32.
    bias: Array

    @property
    def real(self) -> Array:
        return np.asarray(self.integers * self.scales.reshape(-1, *[1] * (self.integers.ndim - 1)), np.float32)


@dataclass(frozen=True)
class Choice:
    """All that the recipe decides. Each scale has a grid of both widths, for a writer that must convert a tensor."""

    narrow: Mapping[str, Grid]  # By the scale's name.
    wide: Mapping[str, Grid]
    widened: frozenset[str]
    weights: Mapping[str, Weights]  # By the node's name, for each node that has `filters`.

    def grid(self, scale: str) -> Grid:
        return (self.wide if scale in self.widened else self.narrow)[scale]


@dataclass(frozen=True)
class Network:
    inputs: tuple[str, ...]  # In the order of a sample's arrays.
    outputs: tuple[str, ...]  # The results by which the model is judged.
    nodes: tuple[Node, ...]  # In the order in which they run.
    scales: tuple[Scale, ...]  # In that order too. A tensor that is in none stays float, or is inside a table.
    # Writes two ordinary model files: the one for the user, and the one that the firmware is compiled from.
    write: Callable[[Choice, Path, Path], None]
    has_folded_normalisation: bool = False
    # Inputs that the deployed model takes as float32, with the integer type that `inputs = "auto"` would give them.
    better_inputs: tuple[tuple[str, str], ...] = ()

    @cached_property
    def scale_of(self) -> Mapping[str, Scale]:
        """By the name of a tensor."""
        return {tensor: scale for scale in self.scales for tensor in (*scale.tensors, *scale.heirs)}

    @cached_property
    def inner(self) -> frozenset[str]:
        """The tensors on which some layer with multiply-accumulates depends."""
        inner: set[str] = set()
        for node in reversed(self.nodes):
            if node.macs or node.filters or inner.intersection(node.outputs):
                inner.update(node.inputs)
        return frozenset(inner)
