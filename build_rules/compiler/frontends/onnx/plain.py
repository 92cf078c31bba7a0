"""The nodes of an ONNX model that work on floats or plain integers. TVM's importer translates each run of them."""

import io
import warnings
from collections.abc import Mapping, Sequence
from contextlib import redirect_stdout
from typing import Any

import onnx
from onnx import helper, numpy_helper
from tvm.relax.frontend.onnx import onnx_frontend

from build_rules.base.errors import EdgeError
from build_rules.compiler.frontends.onnx.compound import RECURRENT
from build_rules.compiler.frontends.onnx.dft import FOURIER
from build_rules.compiler.frontends.onnx.importer import CONVERTERS, Importer
from build_rules.compiler.frontends.onnx.model import CONTROL, UNKNOWN, Node, Tensor
from build_rules.compiler.frontends.onnx.results import element_type
from build_rules.compiler.frontends.onnx.trees import TREE_OPERATORS
from build_rules.compiler.frontends.refusals import Unsupported
from build_rules.compiler.frontends.relax_graph import check_size, graph_from_relax, import_failure
from build_rules.compiler.graph import Graph, Value
from build_rules.model.c_interface.model_files import C_TYPES

# TVM imports these, but their shapes are known only at run time, or they would follow an index out of their tensor.
_LEFT_OUT = {"Compress", "MaxRoiPool", "MaxUnpool", "NonMaxSuppression", "NonZero", "Unique"}
_IMPORTED = {*onnx_frontend._get_convert_map(), *CONVERTERS} - _LEFT_OUT


def check(node: Node) -> None:
    """Refuse a node that the importer lacks, or whose tensors C cannot hold."""
    if node.operator not in (*_IMPORTED, *RECURRENT, *CONTROL, *TREE_OPERATORS, *FOURIER):
        raise Unsupported
    if any(tensor.dtype == UNKNOWN for tensor in node.variables):  # The fault lies with the node that gives it.
        return
    if node.operator in RECURRENT:
        raise Unsupported("that is not float32, or has computed weights, or sequences of different lengths")
    if node.operator in FOURIER:
        raise Unsupported("that is not float32, or whose length, step or axis is computed")
    for tensor in (*node.variables, *node.outputs):
        if tensor.dtype == UNKNOWN:
            raise Unsupported("whose shape is not known before the run")
        if tensor.dtype not in C_TYPES:
            raise Unsupported(f"that computes in {tensor.dtype}")


def imported(nodes: Sequence[Node], inputs: Mapping[Tensor, Value], outputs: Sequence[Tensor]) -> Graph:
    module, results = _import(nodes, list(inputs), outputs)
    names = [(results[node.result], node.name) for node in nodes]
    return graph_from_relax(module, list(inputs.values()), [tensor.as_value() for tensor in outputs], names)


def faults(nodes: Sequence[Node]) -> list[tuple[Node, str]]:
    """Try each node by itself, since TVM stops at its first failure and does not say where that was."""
    found, sound = [], set[object]()
    for node in nodes:
        inputs = {tensor: tensor.as_value() for tensor in node.variables}
        kind = node.operator, repr(node.attributes), *(x and (x.dtype, x.rank, x.data is None) for x in node.inputs)
        try:
            if kind in sound:  # TVM's passes take far longer than its importer, so they see one node of each kind.
                _import([node], list(inputs), node.outputs)
            else:
                imported([node], inputs, node.outputs)
            sound.add(kind)
        except EdgeError as error:
            found.append((node, f"in this form ({[error.what, *error.details][-1][:100]})"))
    return found


def _import(
    nodes: Sequence[Node], inputs: Sequence[Tensor], outputs: Sequence[Tensor]
) -> tuple[Any, dict[Tensor, Any]]:
    """Return a Relax module, and the expression of each node's results."""
    graph, names = _as_proto(nodes, inputs, outputs)
    importer = Importer(nodes)
    expressions = importer._nodes
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stdout(io.StringIO()):
            module = importer.from_onnx(graph, nodes[0].opset)
    except Exception as error:  # The importer fails with every kind of exception.
        importer.bb._end_block()  # TVM would warn of the open block.
        raise import_failure("the model", error) from None
    results = {tensor: expressions[names[tensor]] for node in nodes for tensor in node.outputs}
    used = {*outputs, *(tensor for node in nodes for tensor in node.variables)}
    for node in nodes:
        for tensor in filter(used.__contains__, node.outputs):
            check_size(node.name, results[tensor], tensor.shape)
    return module, results


def _as_proto(
    nodes: Sequence[Node], inputs: Sequence[Tensor], outputs: Sequence[Tensor]
) -> tuple[onnx.GraphProto, dict[Tensor, str]]:
    """Write the nodes as ONNX again, with plain tensor names that TVM will not rewrite. A node's name is its index."""
    used = (tensor for node in nodes for tensor in (*node.inputs, *node.outputs) if tensor)
    names = {tensor: f"t{index}" for index, tensor in enumerate(dict.fromkeys((*inputs, *used)))}
    graph = onnx.GraphProto()
    for index, node in enumerate(nodes):
        results = iter(node.outputs)
        graph.node.append(node.proto)
        graph.node[-1].name = str(index)
        graph.node[-1].input[:] = [names[tensor] if tensor else "" for tensor in node.inputs]
        graph.node[-1].output[:] = [name and names[next(results)] for name in node.proto.output]
    graph.initializer.extend(numpy_helper.from_array(t.data, name) for t, name in names.items() if t.data is not None)
    for entries, tensors in ((graph.input, inputs), (graph.output, outputs)):
        entries.extend(helper.make_tensor_value_info(names[t], element_type(t.dtype), t.shape) for t in tensors)
    return graph, names
