"""An ONNX graph in which every shape is known and every constant has been worked out."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import onnx

from build_rules.compiler.frontends.refusals import Malformed, Unsupported
from build_rules.compiler.graph import Array, Shape, Value

QUANTISED = ("int8", "uint8", "int16", "uint16")
CONTROL = ("If", "Loop", "Scan")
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

    def as_value(self) -> Value:
        """A new value, without a scale."""
        return Value("", self.dtype, self.shape, data=self.data)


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
    bodies: tuple["Model", ...] = ()  # Of a Scan, a Loop or an If.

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
        """The inputs that are not constant, and what the bodies read from outside."""
        own = (tensor for tensor in self.inputs if tensor and tensor.data is None)
        return [*own, *(tensor for body in self.bodies for tensor in body.outer)]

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

    def indexed_lengths(self) -> Array:
        """For a gather or a scatter, the length of the axis that each index refers to. It broadcasts to the indices."""
        if self.operator.endswith("ND"):  # The last axis of the indices holds one index for each of several axes.
            return np.array(self.source.shape[self.attributes.get("batch_dims", 0) :][: self.operand(1).shape[-1]])
        return np.array(self.source.shape[self.axis(0)])


@dataclass(frozen=True)
class Model:
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    nodes: tuple[Node, ...]  # Without those that are constant or unused.

    @classmethod
    def of(cls, inputs: Sequence[Tensor], outputs: Sequence[Tensor], nodes: Sequence[Node]) -> "Model":
        """Keep only the nodes that the outputs need."""
        wanted, kept = {tensor for tensor in outputs if tensor.data is None}, []
        for node in reversed(nodes):
            if wanted.intersection(node.outputs):
                kept.append(node)
                wanted.update(node.variables)
        return cls(tuple(inputs), tuple(outputs), tuple(reversed(kept)))

    @cached_property
    def outer(self) -> list[Tensor]:
        """The computed tensors that a body takes from the graphs around it."""
        read = dict.fromkeys((*(tensor for node in self.nodes for tensor in node.variables), *self.outputs))
        return [x for x in read if x.data is None and x not in self.makers and x not in self.inputs]

    def every_node(self) -> Iterator[Node]:
        """The nodes, and those in their bodies."""
        for node in self.nodes:
            yield node
            for body in node.bodies:
                yield from body.every_node()

    def is_used(self, tensor: Tensor) -> bool:
        return bool(self.readers(tensor)) or tensor in self.outputs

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
