"""What the quantiser needs to know of one ONNX graph: its constants, its float tensors, and who reads them."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from copy import deepcopy
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from build_rules.model.convert.onnx_walk import Shape, fixed_shape, names_read, operands
from build_rules.model.samples.values import Array

# Each element of their results is an element of the first input.
MOVES = (
    *("DepthToSpace", "Flatten", "Gather", "Identity", "Reshape", "Slice", "SpaceToDepth", "Split", "Squeeze"),
    *("Transpose", "Unsqueeze"),
)
CLAMPS = ("Clip", "Relu")
Terms = tuple[Array, Array]  # A gain and a shift.


class View:
    def __init__(self, graph: onnx.GraphProto, floats: Mapping[str, Shape | None]) -> None:
        """`floats` has the shape, if it is known, of each float32 tensor that is not constant."""
        self.graph, self.floats = graph, dict(floats)
        self.outputs = {value.name for value in graph.output}
        declared = (*graph.input, *graph.value_info, *graph.output)
        self.fixed = {x.name for x in declared if fixed_shape(x.type) is not None}  # No sample changes their shapes.
        self._constants = {tensor.name: tensor for tensor in graph.initializer}
        self._index()

    def _index(self) -> None:
        self.makers = {name: node for node in self.graph.node for name in node.output if name}
        self.readers: dict[str, list[onnx.NodeProto]] = defaultdict(list)
        for node in self.graph.node:
            for name in operands(node):
                self.readers[name].append(node)

    def constant(self, node: onnx.NodeProto, position: int) -> Array | None:
        tensor = self._constants.get("".join(node.input[position : position + 1]))
        return None if tensor is None else numpy_helper.to_array(tensor)

    def constants_of(self, node: onnx.NodeProto) -> list[onnx.TensorProto]:
        return [self._constants[name] for name in sorted(operands(node)) if name in self._constants]

    def variables(self, node: onnx.NodeProto) -> list[str]:
        return [name for name in node.input if name and name not in self._constants]

    def only_reader(self, name: str) -> onnx.NodeProto | None:
        return self.readers[name][0] if len(self.readers[name]) == 1 and name not in self.outputs else None

    def is_move(self, node: onnx.NodeProto) -> bool:
        return node.op_type in MOVES and not node.domain and self.variables(node) == node.input[:1]

    def is_clamp(self, node: onnx.NodeProto) -> bool:
        return node.op_type in CLAMPS and not node.domain and self.variables(node) == node.input[:1]

    def terms(self, node: onnx.NodeProto) -> Terms | None:
        """If a node computes `gain * x + shift` with finite constants, return those two in the rank of `x`."""
        if node.op_type not in ("Add", "BatchNormalization", "Div", "Mul", "Sub") or len(self.variables(node)) != 1:
            return None
        (source,), shape = self.variables(node), self.floats.get(node.output[0])
        if shape is None or shape != self.floats.get(source) or any(node.output[1:]):
            return None
        arrays = [x.astype(np.float64) for at in range(len(node.input)) if (x := self.constant(node, at)) is not None]
        terms: tuple[Any, Any]
        match node.op_type, source == node.input[0]:
            case "BatchNormalization", True:
                gamma, beta, mean, variance = (array.reshape(-1, *[1] * (len(shape) - 2)) for array in arrays)
                gain = gamma / np.sqrt(variance + attribute(node, "epsilon", 1e-5))
                terms = gain, beta - mean * gain
            case ("Add", _) | ("Sub", False):
                terms = (1 if node.op_type == "Add" else -1), arrays[0]
            case "Sub", True:
                terms = 1, -arrays[0]
            case ("Mul", _) | ("Div", True):
                terms = (arrays[0] if node.op_type == "Mul" else 1 / arrays[0]), 0
            case _:
                return None
        gain, shift, _ = np.broadcast_arrays(*terms, np.empty((1,) * len(shape)))
        return (gain, shift) if np.isfinite(gain + shift).all() else None

    def add_constant(self, name: str, array: Array) -> str:
        while name in self._constants or name in self.makers:
            name += "'"
        self.graph.initializer.append(numpy_helper.from_array(np.asarray(array), name))
        self._constants[name] = self.graph.initializer[-1]
        return name

    def set_constant(self, name: str, array: Array) -> None:
        self._constants[name].CopyFrom(numpy_helper.from_array(array, name))

    def replace(self, old: Sequence[onnx.NodeProto], new: Sequence[onnx.NodeProto]) -> None:
        """Put new nodes where the first of the old ones is. The graph's other nodes stay the same objects."""
        gone = {result_of(node) for node in old}
        positions = [at for at, node in enumerate(self.graph.node) if result_of(node) in gone]
        copies = [deepcopy(node) for node in new]
        for at in reversed(positions):
            del self.graph.node[at]
        for node in reversed(copies):
            self.graph.node.insert(positions[0], node)
        self._index()


def attribute(node: onnx.NodeProto, name: str, default: Any = None) -> Any:
    value = next((helper.get_attribute_value(each) for each in node.attribute if each.name == name), default)
    return value.decode() if isinstance(value, bytes) else value


def result_of(node: onnx.NodeProto) -> str:
    """Return the name of a node's first output. Unlike the node's own name, that is never empty nor shared."""
    return next(filter(None, node.output), "")


def squeezed(array: Array) -> Array:
    """Return the smallest array that broadcasts to this one."""
    for axis in range(array.ndim):
        if (array == (first := array.take([0], axis))).all():
            array = first
    return array


def drop_unused_constants(graph: onnx.GraphProto) -> None:
    read = names_read(graph)
    for at in reversed([at for at, tensor in enumerate(graph.initializer) if tensor.name not in read]):
        del graph.initializer[at]
