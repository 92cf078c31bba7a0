"""Float ONNX models, and the float parts of quantised ones, through TVM's importer."""

import warnings
from collections.abc import Sequence

import onnx
from onnx import helper, numpy_helper
from tvm.relax.frontend.onnx import onnx_frontend

from build_rules.compiler.frontends.onnx.folding import element_type
from build_rules.compiler.frontends.onnx.importer import Importer
from build_rules.compiler.frontends.onnx.model import UNKNOWN, Model, Node, Tensor
from build_rules.compiler.frontends.refusals import Refusals
from build_rules.compiler.frontends.relax_graph import FLOAT_FIX, check_size, graph_from_relax, import_failure
from build_rules.compiler.graph import Graph, Value

# TVM imports these, but they need control flow, or shapes that are known only at run time.
_NOT_STATIC = {"Compress", "If", "Loop", "NonMaxSuppression", "NonZero", "Scan", "Unique"}


def float_graph(model: Model) -> Graph:
    refusals = Refusals()
    refuse_unsupported(model.nodes, refusals)
    refusals.raise_any(FLOAT_FIX)
    return import_nodes(model, [Value(tensor.name, tensor.dtype, tensor.shape) for tensor in model.inputs])


def refuse_unsupported(nodes: Sequence[Node], refusals: Refusals) -> None:
    known = set(onnx_frontend._get_convert_map()) - _NOT_STATIC
    for node in nodes:
        if node.operator not in known:
            refusals.add(node.written_as, node.label)
        elif node.result.dtype == UNKNOWN and all(tensor.dtype != UNKNOWN for tensor in node.variables):
            refusals.add(node.written_as, node.label, "whose shape is not known before the run")


def import_nodes(model: Model, inputs: Sequence[Value]) -> Graph:
    graph, names = _as_proto(model)
    importer = Importer({}, "float32")
    imported = importer._nodes
    try:
        with warnings.catch_warnings(action="ignore"):
            module = importer.from_onnx(graph, model.opset)
    except Exception as error:  # The importer fails with every kind of exception.
        pending = (node.name for node in model.nodes if names[node.result] not in imported)
        raise import_failure(next(pending, "the model"), error) from None

    for node in model.nodes:
        check_size(node.name, imported[names[node.result]], node.result.shape)

    outputs = [Value(tensor.name, tensor.dtype, tensor.shape) for tensor in model.outputs]
    return graph_from_relax(module, inputs, outputs, [(imported[names[n.result]], n.name) for n in model.nodes])


def _as_proto(model: Model) -> tuple[onnx.GraphProto, dict[Tensor, str]]:
    """Write the folded graph as ONNX again, with plain tensor names that TVM will not rewrite."""
    used = (tensor for node in model.nodes for tensor in (*node.inputs, *node.outputs) if tensor)
    names = {tensor: f"t{index}" for index, tensor in enumerate(dict.fromkeys((*model.inputs, *used, *model.outputs)))}
    graph = onnx.GraphProto()
    for node in model.nodes:
        results = iter(node.outputs)
        graph.node.append(node.proto)
        graph.node[-1].input[:] = [names[tensor] if tensor else "" for tensor in node.inputs]
        graph.node[-1].output[:] = [name and names[next(results)] for name in node.proto.output]
    graph.initializer.extend(numpy_helper.from_array(t.data, name) for t, name in names.items() if t.data is not None)
    for entries, tensors in ((graph.input, model.inputs), (graph.output, model.outputs)):
        entries.extend(helper.make_tensor_value_info(names[t], element_type(t.dtype), t.shape) for t in tensors)
    return graph, names
