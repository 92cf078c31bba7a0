"""Runs MXNet's ONNX exporter, and mends the file that it writes."""

import json
from typing import Any

import mxnet as mx
import numpy as np
import onnx

from build_rules.base.errors import EdgeError

_WRITTEN_FOR = 13  # The exporter's nodes are those of this operator set, whichever set it declares.
_FIX = "end the symbol before that layer, with get_internals(), and compute the rest in the app"


def write_onnx(symbol: Any, parameters: dict[str, Any], shapes: dict[str, tuple[int, ...]], path: str) -> None:
    exporter = mx.onnx.mx2onnx._export_onnx.MXNetGraph
    known = {operator for operators in exporter.registry_.values() for operator in operators}
    nodes = json.loads(symbol.tojson())["nodes"]
    if lacking := [f'{node["op"]}: "{node["name"]}"' for node in nodes if node["op"] not in known]:
        raise EdgeError("MXNet cannot export some layers as ONNX", details=lacking, fix=_FIX)
    sizes = [shapes[name] for name in symbol.list_inputs() if name in shapes]
    types = [onnx.TensorProto.FLOAT] * len(sizes)
    onnx.checker.DEFAULT_CONTEXT.opset_imports = {"": _WRITTEN_FOR}  # The exporter checks its graph in this context.
    try:
        graph = exporter().create_onnx_graph_proto(symbol, parameters, sizes, types, dynamic=False)
    except NotImplementedError as error:
        raise EdgeError("MXNet cannot export a layer as ONNX", details=[str(error)], fix=_FIX) from error
    # The exporter lists the outputs in the order in which they are computed.
    names = list(exporter.get_outputs(symbol, parameters, sizes, "", types)[1])
    graph.output.sort(key=lambda value: names.index(value.name))
    for node in graph.node:
        _update(node, graph)
    onnx.save(onnx.helper.make_model(graph), path)


def _update(node: onnx.NodeProto, graph: onnx.GraphProto) -> None:
    """Make the changes of operator set 18. The file keeps a later set, whose AveragePool divides as MXNet's does."""
    if node.op_type == "Split" and len(node.input) == 1:
        node.attribute.append(onnx.helper.make_attribute("num_outputs", len(node.output)))
    for axes in [each for each in node.attribute if each.name == "axes" and node.op_type.startswith("Reduce")]:
        node.input.append(f"{node.output[0]}_axes")
        graph.initializer.append(onnx.numpy_helper.from_array(np.array(axes.ints, np.int64), node.input[-1]))
        node.attribute.remove(axes)
