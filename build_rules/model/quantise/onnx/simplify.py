"""Puts a float ONNX model in the form that is quantised. It computes the same, with fewer results to round."""

import tempfile
from collections.abc import Set
from copy import deepcopy
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import helper

from build_rules.base.errors import ToolError
from build_rules.model.convert import recurrent
from build_rules.model.convert.canonical import drop_unused_opsets
from build_rules.model.convert.onnx_file import make_weights_constant
from build_rules.model.convert.onnx_normal import normalised
from build_rules.model.quantise.onnx.view import View, attribute, result_of, squeezed

_PER_CHANNEL_OPSET = 13


def simplified(original: onnx.ModelProto) -> onnx.ModelProto:
    """Fold constants and batch normalisation, and make a Scan of each recurrent layer."""
    proto = normalised(recurrent.time_major(original))
    proto.ir_version = max(proto.ir_version, 7)
    make_weights_constant(proto)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    with tempfile.TemporaryDirectory() as folder:
        options.optimized_model_filepath = str(Path(folder, "simplified.onnx"))
        content = in_opset(proto, _PER_CHANNEL_OPSET).SerializeToString()
        onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
        result = onnx.load(options.optimized_model_filepath)
    drop_unused_opsets(result)
    _split_off_sums(result.graph)
    del result.graph.value_info[:]
    return recurrent.as_scans(onnx.shape_inference.infer_shapes(result))


def in_opset(model: onnx.ModelProto, version: int) -> onnx.ModelProto:
    """Return a copy in this operator set, or in the model's own if that is later."""
    if next(each.version for each in model.opset_import if each.domain in ("", "ai.onnx")) >= version:
        return deepcopy(model)
    try:
        result = onnx.version_converter.convert_version(model, version)
    except RuntimeError as error:
        fix = f"export it with operator set {version} or later"
        raise ToolError("the model's operator set is too old", details=[str(error)[-200:]], fix=fix) from error
    result.ir_version = max(result.ir_version, helper.find_min_ir_version_for([helper.make_opsetid("", version)]))
    return result


def _split_off_sums(graph: onnx.GraphProto) -> None:
    """Move a Gemm's bias to an Add, unless it is one constant for each channel. onnxruntime fuses any Add as a bias."""
    biases = {tensor.name for tensor in graph.initializer if set(tensor.dims[:-1]) <= {1}}
    for index, node in reversed(list(enumerate(graph.node))):
        if node.op_type == "Gemm" and set(node.input[2:]) - {"", *biases} and attribute(node, "beta", 1) == 1:
            total, product = node.output[0], f"{node.output[0]}/product"
            node.output[0] = product
            graph.node.insert(index + 1, helper.make_node("Add", [product, node.input.pop()], [total], total))


def plain_layers(view: View, kept: Set[str]) -> set[str]:
    """Make each layer with constant weights of its own a Conv or a Gemm with a bias, and return their results.

    A Gemm's weights then have the output channels first. `kept` has the results of the nodes that stay float.
    """
    results = [result_of(node) for node in view.graph.node if _has_own_weights(view, node)]
    return {
        _hoist_clamp(view, _make_plain(view, view.makers[name], kept), kept) for name in results if name not in kept
    }


def _has_own_weights(view: View, node: onnx.NodeProto) -> bool:
    """Weights that several layers read cannot be rewritten for one of them."""
    if node.op_type not in ("Conv", "Gemm", "MatMul") or node.domain or view.variables(node) != node.input[:1]:
        return False
    weights, bias = view.constant(node, 1), view.constant(node, 2)
    if node.op_type == "MatMul" and len(view.floats.get(node.input[0]) or ()) != 2 and node.input[0] not in view.fixed:
        return False  # Its result could not be given its shape again.
    return (
        weights is not None
        and (node.op_type == "Conv" or weights.ndim == 2)
        and (bias is None or set(bias.shape[:-1]) <= {1})
        and all(view.floats.get(name) is not None for name in (node.input[0], node.output[0]))
        and len(view.readers[node.input[1]]) == 1
        and weights.size > 0
    )


def _make_plain(view: View, node: onnx.NodeProto, kept: Set[str]) -> str:
    """The layer also takes over the gains and the shifts by channel that follow it. Return its new result."""
    is_conv, shape = node.op_type == "Conv", view.floats[node.output[0]] or ()
    weights, given = np.asarray(view.constant(node, 1), np.float64), view.constant(node, 2)
    weights = weights if is_conv or attribute(node, "transB") else weights.T
    gain = np.full(len(weights), attribute(node, "alpha", 1.0))
    bias = np.zeros(len(weights)) + (0 if given is None else given.ravel() * attribute(node, "beta", 1.0))
    old = [node]
    while (reader := view.only_reader(old[-1].output[0])) and result_of(reader) not in kept:
        terms = [squeezed(each) for each in view.terms(reader) or ()]
        if not terms or any(each.size != each.shape[1 if is_conv else -1] for each in terms):
            break
        gain, bias, old = gain * terms[0].ravel(), bias * terms[0].ravel() + terms[1].ravel(), [*old, reader]

    source, result = node.input[0], result_of(old[-1])
    view.set_constant(node.input[1], (weights * gain.reshape(-1, *[1] * (weights.ndim - 1))).astype(np.float32))
    constants = node.input[1], view.add_constant(f"{node.input[1]}/bias", bias.astype(np.float32))
    layer = helper.make_node("Conv" if is_conv else "Gemm", [source, *constants], [result], node.name)
    layer.attribute.extend(each for each in node.attribute if is_conv or each.name == "transA")
    layer.attribute.extend([] if is_conv else [helper.make_attribute("transB", 1)])
    if is_conv or len(shape) == 2:
        view.replace(old, [layer])
        return result

    def reshape(x: str, y: str, sizes: tuple[int, ...]) -> onnx.NodeProto:
        return helper.make_node("Reshape", [x, view.add_constant(f"{y}/shape", np.array(sizes, np.int64))], [y])

    layer.input[0], layer.output[0] = rows, products = f"{result}/rows", f"{result}/products"
    view.replace(
        old, [reshape(source, rows, (-1, weights.shape[1])), layer, reshape(products, result, (-1, *shape[1:]))]
    )
    return products


def _hoist_clamp(view: View, result: str, kept: Set[str]) -> str:
    """Put a Relu or a Clip straight after a layer, where it is free, not after the moves or pools that follow."""
    moves: list[onnx.NodeProto] = []
    while reader := view.only_reader(moves[-1].output[0] if moves else result):
        if result_of(reader) in kept or len(reader.output) > 1:
            break
        if moves and view.is_clamp(reader):
            names = [result, *(f"{node.input[0]}/clamped" for node in moves), reader.output[0]]
            nodes = [deepcopy(node) for node in (reader, *moves)]
            for node, source, target in zip(nodes, names, names[1:], strict=False):
                node.input[0], node.output[0] = source, target
            view.replace([*moves, reader], nodes)
            break
        if not (view.is_move(reader) or reader.op_type == "MaxPool"):
            break
        moves.append(reader)
    return result
