"""Replaces nodes of an ONNX graph with groups of other nodes."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from build_rules.model.samples.values import Array


class Replacement:
    """Collects the nodes that take the place of one node."""

    def __init__(
        self, node: onnx.NodeProto, types: Mapping[str, int], constants: Mapping[str, Any], role: str = "reference"
    ) -> None:
        """`role` is a word in the names of the new tensors."""
        self.node = node
        self.types = types  # The `TensorProto.DataType` of each tensor whose type is known.
        self.nodes: list[onnx.NodeProto] = []
        self._constants = constants
        self._stem = f"{next(filter(None, node.output), '')}/{role}"

    def input(self, position: int) -> str:
        """Return the name of one of the node's inputs, or "" if the node leaves it out."""
        return "".join(self.node.input[position : position + 1])

    def constant(self, position: int) -> Array | None:
        """Return the value of one of the node's inputs, if it is an initialiser."""
        tensor = self._constants.get(self.input(position))
        return None if tensor is None else numpy_helper.to_array(tensor)

    def add(self, operator: str, *operands: str | Array | np.generic, **attributes: Any) -> str:
        """Add a node, and return the name of its output. An operand is a tensor's name or a constant."""
        inputs = [
            each if isinstance(each, str) else self.add("Constant", value=numpy_helper.from_array(np.asarray(each)))
            for each in operands
        ]
        name = f"{self._stem}_{operator}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [name], **attributes))
        return name


def replace_nodes(
    graph: onnx.GraphProto,
    replace: Callable[[Replacement], None],
    outer_types: Mapping[str, int] = {},
    outer_constants: Mapping[str, Any] = {},
) -> None:
    """Call `replace` for each node, in subgraphs too. If it adds no node, the original stays."""
    constants = {**outer_constants, **{tensor.name: tensor for tensor in graph.initializer}}
    values = (*graph.input, *graph.value_info, *graph.output)
    types = {**outer_types, **{value.name: value.type.tensor_type.elem_type for value in values}}
    types |= {tensor.name: tensor.data_type for tensor in graph.initializer}
    replaced = onnx.GraphProto()
    for node in graph.node:
        for attribute in (each for each in node.attribute if each.HasField("g")):
            replace_nodes(attribute.g, replace, types, constants)
        replacement = Replacement(node, types, constants)
        replace(replacement)
        replaced.node.extend(replacement.nodes or [node])
    graph.ClearField("node")
    graph.MergeFrom(replaced)
