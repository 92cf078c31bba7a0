"""Gives a classifier outputs that C can hold: a row of scores for a map, and a class's index for its name."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from build_rules.model.convert.onnx_ml import DOMAIN

_MOVES = ("ArrayFeatureExtractor", "Cast", "Concat", "Flatten", "Gather", "Identity", "Reshape", "Squeeze", "Unsqueeze")


def use_tensors(graph: onnx.GraphProto) -> None:
    """Change a graph that has nodes of ai.onnx.ml."""
    makers = {name: node for node in graph.node for name in node.output}
    del graph.value_info[:]
    for value in graph.output:
        if value.type.tensor_type.elem_type == TensorProto.STRING:
            if _number_labels(value.name, makers, {tensor.name: tensor for tensor in graph.initializer}):
                value.type.tensor_type.elem_type = TensorProto.INT64
        elif value.type.HasField("sequence_type"):
            node = makers.get(value.name)
            while node and node.op_type == "Identity":
                node = makers.get(node.input[0])
            if node and (node.domain, node.op_type) == (DOMAIN, "ZipMap"):
                node.CopyFrom(helper.make_node("Identity", node.input, node.output, node.name))
                value.type.CopyFrom(helper.make_tensor_type_proto(TensorProto.FLOAT, None))


def listed_classes(graph: onnx.GraphProto) -> list[int]:
    """Return the values that a classifier's first output can have, after `use_tensors`. Empty if no list has them."""
    makers = {name: node for node in graph.node for name in node.output}
    name = graph.output[0].name
    while (node := makers.get(name)) and node.op_type in _MOVES:
        name = node.input[0]
    if node:
        return sorted(number for each in node.attribute if each.name.startswith("classlabels") for number in each.ints)
    tables = (numpy_helper.to_array(tensor) for tensor in graph.initializer if tensor.name == name)
    return [int(number) for table in tables for number in np.unique(table)]


def _number_labels(name: str, makers: dict[str, onnx.NodeProto], weights: dict[str, TensorProto]) -> bool:
    """Follow a tensor of strings back to the list of classes, and number that. Return whether there is such a list."""
    if name in weights:
        tensor = weights[name]
        if tensor.data_type == TensorProto.STRING:
            numbers = np.arange(len(tensor.string_data), dtype=np.int64).reshape(tensor.dims)
            tensor.CopyFrom(numpy_helper.from_array(numbers, name))
        return True
    if (node := makers.get(name)) is None:
        return False
    for each in node.attribute:
        if each.name == "classlabels_strings":
            numbered = "classlabels_int64s" if node.op_type == "TreeEnsembleClassifier" else "classlabels_ints"
            each.CopyFrom(helper.make_attribute(numbered, list(range(len(each.strings)))))
            return True
    if node.op_type not in _MOVES or not _number_labels(node.input[0], makers, weights):
        return False
    for each in (each for each in node.attribute if each.name == "to"):
        each.i = TensorProto.INT64
    return True
