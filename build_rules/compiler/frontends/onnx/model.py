"""An ONNX graph in which every shape is known and every constant has been worked out."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import onnx

from build_rules.compiler.frontends.refusals import Malformed, Unsupported
from build_rules.compiler.graph import Array, Shape

BYTES = ("int8", "uint8")
QDQ = ("QuantizeLinear", "DequantizeLinear")
UNKNOWN = "unknown"  # The type of a tensor whose type or shape is known only at run time.


class Codes(NamedTuple):
    """The integers from which DequantizeLinear made a constant. Each element has its own scale and zero point."""

    integers: Array
    scales: Array
    zero_points: Array


@dataclass(frozen=True, eq=False)
class Tensor:
    name: str
    dtype: str
    shape: Shape
    data: Array | None = None
    codes: Codes | None = None

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def elements(self) -> int:
        return math.prod(self.shape)


@dataclass(frozen=True, eq=False)
class Node:
    operator: str  # What it computes. One QLinearConv of the file becomes several nodes, of which one is a Conv.
    written_as: str
    label: str
    inputs: tuple[Tensor | None, ...]
    outputs: tuple[Tensor, ...]
    attributes: dict[str, Any]
    opset: int
    proto: onnx.NodeProto

    @property
    def name(self) -> str:
        return f"{self.written_as} at {self.label}"

    @property
    def source(self) -> Tensor:
        return self.operand(0)

    @property
    def result(self) -> Tensor:
        return self.outputs[0]

    @property
    def variables(self) -> list[Tensor]:
        """The inputs that are not constant."""
        return [tensor for tensor in self.inputs if tensor and tensor.data is None]

    def optional(self, position: int) -> Tensor | None:
        return self.inputs[position] if position < len(self.inputs) else None

    def operand(self, position: int) -> Tensor:
        if (tensor := self.optional(position)) is None:
            raise Malformed(f"lacks input {position}")
        return tensor

    def setting(self, name: str, position: int, default: Any = None) -> Any:
        """Read a setting that early operator sets keep in an attribute, and later ones in a constant input."""
        if (tensor := self.optional(position)) is None:
            return self.attributes.get(name, default)
        if tensor.data is None:
            raise Unsupported(f'whose "{name}" is not constant')
        return tensor.data

    def axis(self, default: int) -> int:
        return int(self.attributes.get("axis", default)) % max(self.source.rank, 1)


@dataclass(frozen=True)
class Model:
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    nodes: tuple[Node, ...]  # Without those that are constant or unused.
    opset: int

    @cached_property
    def makers(self) -> dict[Tensor, Node]:
        return {tensor: node for node in self.nodes for tensor in node.outputs}

    def readers(self, tensor: Tensor) -> Sequence[Node]:
        return self._readers[tensor]

    def only_reader(self, tensor: Tensor) -> Node | None:
        readers = self.readers(tensor)
        return readers[0] if len(readers) == 1 and tensor not in self.outputs else None

    @cached_property
    def _readers(self) -> dict[Tensor, list[Node]]:
        readers = defaultdict(list)
        for node in self.nodes:
            for tensor in node.variables:
                readers[tensor].append(node)
        return readers
