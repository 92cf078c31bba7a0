"""Lets the converter turn a loop's tensor lists into plain tensors, which need no Flex operators.

The converter must know the shape of a list's elements. A SavedModel's loops were traced with a symbolic batch size, and
keep it in a constant, whatever input shape they are later given.
"""

from typing import Any

import tensorflow as tf
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

# Which input of each operator is `element_shape`: see tensorflow/core/ops/list_ops.cc.
_SHAPE_INPUTS = {"TensorListReserve": 0, "EmptyTensorList": 0, "TensorListFromTensor": 1, "TensorListStack": 1}


def with_plain_loops(function: Any, batch: int) -> Any | None:
    """Return the function frozen, with `batch` as the first dimension of each list's elements, which is a guess.

    Keras 2's LSTMs lose the mark by which the converter fuses them, since the fused operator keeps its state between
    runs. Return None if there is nothing to change.
    """
    frozen = convert_variables_to_constants_v2(function, lower_control_flow=False)
    graph = frozen.graph.as_graph_def()
    bodies = [graph.node, *(each.node_def for each in graph.library.function)]
    marked = [each for each in graph.library.function if "api_implements" in each.attr]
    for each in marked:
        del each.attr["api_implements"]
    if not sum(_pin(nodes, batch) for nodes in bodies) and not marked:
        return None
    imported = tf.compat.v1.wrap_function(lambda: tf.import_graph_def(graph, name=""), [])
    find = imported.graph.get_tensor_by_name
    outputs = tf.nest.pack_sequence_as(function.structured_outputs, [find(each.name) for each in frozen.outputs])
    pruned = imported.prune([find(each.name) for each in frozen.inputs], outputs)
    specs = function.structured_input_signature[0]
    return tf.function(lambda *tensors: pruned(*tensors), input_signature=specs).get_concrete_function()


def _pin(nodes: Any, batch: int) -> int:
    constants = {node.name: node.attr["value"].tensor for node in nodes if node.op == "Const"}
    pinned = 0
    for node in (node for node in nodes if node.op in _SHAPE_INPUTS):
        if (name := node.input[_SHAPE_INPUTS[node.op]].partition(":")[0]) in constants:
            shape = tf.make_ndarray(constants[name]).copy()
            if shape.ndim == 1 and shape.size and shape[0] == -1 and (shape[1:] >= 0).all():
                shape[0] = batch
                constants[name].CopyFrom(tf.make_tensor_proto(shape))
                pinned += 1
    return pinned
