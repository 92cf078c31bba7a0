"""The operators that are computed as a graph of simpler ones."""

import onnx
import onnx.inliner
from onnx import helper, numpy_helper

from build_rules.compiler.frontends.onnx.model import Node
from build_rules.compiler.frontends.onnx.results import element_type
from build_rules.model.convert.recurrent import as_scans

RECURRENT = ("GRU", "LSTM", "RNN")
# TVM lacks these, or means another operator by the name. ONNX's schema of each has a function that defines it.
_DEFINED = ("Attention", "CenterCropPad", "GroupNormalization", "RotaryEmbedding", "SwiGLU")
COMPOUND = (*RECURRENT, *_DEFINED)


def expansion(node: Node) -> onnx.GraphProto | None:
    """A graph from the node's variables to its outputs, in the node's operator set. None if there is none."""
    model = _alone(node)
    if node.operator in RECURRENT:
        graph = as_scans(model).graph
    else:
        graph = onnx.inliner.inline_selected_functions(model, [("", node.operator)], inline_schema_functions=True).graph
    return None if any(each.op_type == node.operator for each in graph.node) else graph


def _alone(node: Node) -> onnx.ModelProto:
    proto = onnx.NodeProto.FromString(node.proto.SerializeToString())
    proto.input[:] = [f"x{at}" if tensor else "" for at, tensor in enumerate(node.inputs)]
    proto.output[:] = [name and f"y{at}" for at, name in enumerate(node.proto.output)]
    graph = helper.make_graph([proto], "alone", [], [])
    for name, x in zip(proto.input, node.inputs, strict=True):
        if x is not None:
            entry = helper.make_tensor_value_info(name, element_type(x.dtype), x.shape)
            (graph.input if x.data is None else graph.value_info).append(entry)
            graph.initializer.extend([] if x.data is None else [numpy_helper.from_array(x.data, name)])
    graph.output.extend(helper.make_empty_tensor_value_info(name) for name in proto.output if name)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", node.opset)], ir_version=8)
