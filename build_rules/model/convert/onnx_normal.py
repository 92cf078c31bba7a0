"""Puts an ONNX model in the one form that the compiler reads. The reference runs the model as it was."""

import re
from typing import NamedTuple

import numpy as np
import onnx
import onnx.inliner
from onnx import TensorProto, helper, numpy_helper

from build_rules.model.convert import onnx_contrib, onnx_opsets
from build_rules.model.convert.onnx_limits import all_nodes, constants, graphs
from build_rules.model.convert.onnx_ml import table
from build_rules.model.convert.onnx_walk import Rewrite, declare_outputs, rewrite, subgraphs

_RULES = onnx_contrib.RULES | table.RULES
_ORIGIN = "doit_edge.origin"


class Origin(NamedTuple):
    position: int  # In the main graph. A node from a branch has the position of its If.
    operator: str
    name: str


def normalised(model: onnx.ModelProto) -> onnx.ModelProto:
    """Return a model that computes the same, or `model` itself if it is in this form. Its inputs have fixed shapes.

    The operator set is at least 13, local functions are inlined, and weights are dense and not float16. An If whose
    condition follows from constants and shapes is replaced by its branch. Of the domain ai.onnx.ml there remains only
    TreeEnsembleRegressor, as a plain sum. A node that cannot be rewritten stays, for the compiler to refuse by name.
    """
    is_current = any(not each.domain and each.version >= onnx_opsets.CURRENT for each in model.opset_import)
    if is_current and not (model.functions or _has_packed_weights(model) or any(map(_has_rule, all_nodes(model)))):
        return model
    result = onnx.ModelProto()
    result.CopyFrom(model)
    for index, node in enumerate(result.graph.node):
        if origin(node) is None:
            _mark(node, index)
    if result.functions:
        result = onnx.inliner.inline_local_functions(result, convert_version=True)
    for each in (*result.opset_import, *all_nodes(result)):
        each.domain = "" if each.domain == "ai.onnx" else each.domain
    onnx_opsets.set_opset(result, onnx_opsets.opset_of(result))
    if _has_packed_weights(result):
        _expand_weights(result)
    onnx_opsets.update(result)
    if any(map(_has_rule, all_nodes(result))):
        declare_outputs(result.graph, rewrite(result, _apply_rule))
    return result


def origin(node: onnx.NodeProto) -> Origin | None:
    """Return the file's node from which `normalised` made this one, so that a message can name it."""
    for entry in node.metadata_props:
        if entry.key == _ORIGIN and (parts := re.fullmatch(r"(\d{1,9}) (\S+) (.*)", str(entry.value), re.DOTALL)):
            return Origin(int(parts[1]), parts[2], parts[3])
    return None


def _mark(node: onnx.NodeProto, position: int) -> None:
    name = node.name or next(filter(None, node.output), "")
    node.metadata_props.add(key=_ORIGIN, value=f"{position} {node.op_type} {name}")


def _has_rule(node: onnx.NodeProto) -> bool:
    return node.op_type == "If" or (node.domain, node.op_type) in _RULES


def _apply_rule(old: Rewrite) -> None:
    if old.node.op_type == "If" and not old.node.domain:
        _take_branch(old)
    elif rule := _RULES.get((old.node.domain, old.node.op_type)):
        try:
            rule(old)
        except (LookupError, TypeError, ValueError):  # Its attributes do not fit each other, or its input.
            old.nodes.clear()


def _take_branch(old: Rewrite) -> None:
    if (condition := old.constant(0)) is None or condition.size != 1:
        return
    branch = old.attribute("then_branch" if condition.item() else "else_branch")
    nodes = [*(helper.make_node("Constant", [], [each.name], value=each) for each in branch.initializer), *branch.node]
    # The branch of another If may use the same names.
    names = {name: f"{old.node.output[0]}/{name}" for node in nodes for name in node.output if name}
    for node in nodes:
        if place := origin(old.node):
            _mark(node, place.position)
        node.ClearField("name")
        _rename(node, names)
    old.nodes += nodes
    for value, name in zip(branch.output, old.node.output, strict=True):
        old.nodes.append(helper.make_node("Identity", [names.get(value.name, value.name)], [name]))
    old.again = True


def _rename(node: onnx.NodeProto, names: dict[str, str]) -> None:
    for side in (node.input, node.output):
        side[:] = [names.get(name, name) for name in side]
    for body in subgraphs(node):
        for value in (*body.input, *body.initializer, *body.value_info, *body.output):
            value.name = names.get(value.name, value.name)
        for inner in body.node:
            _rename(inner, names)


def _has_packed_weights(model: onnx.ModelProto) -> bool:
    is_sparse = any(each.HasField("sparse_tensor") for node in all_nodes(model) for each in node.attribute)
    return is_sparse or any(graph.sparse_initializer for graph in graphs(model.graph, "")) or _can_widen(model)


def _can_widen(model: onnx.ModelProto) -> bool:
    """Whether the model has float16 weights, and no float16 input or output, whose type would have to stay."""
    ports = [*model.graph.input, *model.graph.output]
    halves = {t.name for g in graphs(model.graph, "") for t in constants(g) if t.data_type == TensorProto.FLOAT16}
    return bool(halves) and all(x.name in halves or x.type.tensor_type.elem_type != TensorProto.FLOAT16 for x in ports)


def _expand_weights(model: onnx.ModelProto) -> None:
    for graph in graphs(model.graph, ""):
        graph.initializer.extend(map(_dense, graph.sparse_initializer))
        graph.ClearField("sparse_initializer")
    for each in (each for node in all_nodes(model) for each in node.attribute if each.name == "sparse_value"):
        each.CopyFrom(helper.make_attribute("value", _dense(each.sparse_tensor)))
    if not _can_widen(model):
        return
    for graph in graphs(model.graph, ""):
        for tensor in (each for each in constants(graph) if each.data_type == TensorProto.FLOAT16):
            tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor).astype(np.float32), tensor.name))
        for value in (*graph.input, *graph.value_info, *graph.output):
            if value.type.tensor_type.elem_type == TensorProto.FLOAT16:
                value.type.tensor_type.elem_type = TensorProto.FLOAT
    for each in (each for node in all_nodes(model) for each in node.attribute):
        if each.name in ("to", "dtype", "output_dtype") and each.i == TensorProto.FLOAT16:
            each.i = TensorProto.FLOAT


def _dense(sparse: onnx.SparseTensorProto) -> onnx.TensorProto:
    values, indices = numpy_helper.to_array(sparse.values), numpy_helper.to_array(sparse.indices)
    dense = np.zeros(sparse.dims, values.dtype)
    dense.flat[np.ravel_multi_index(tuple(indices.T), dense.shape) if indices.ndim == 2 else indices] = values
    return numpy_helper.from_array(dense, sparse.values.name)
