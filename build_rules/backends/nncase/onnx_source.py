"""Rewrites the parts of an ONNX model that nncase's importer would misread."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from build_rules.backends.nncase import kpu
from build_rules.backends.nncase.source import NORMALISER, Normaliser, Source
from build_rules.base.errors import EdgeError
from build_rules.model.convert import onnx_file
from build_rules.model.convert.onnx_edit import Replacement, replace_nodes


def prepare(exported: Path, folder: Path, normaliser: Normaliser | None = None) -> Source:
    """`exported` is from `onnx:M`, which has inlined the weights and pinned the shapes. nncase needs both."""
    model = onnx_file.read(exported)
    graph = model.graph
    if normaliser:
        _prepend(graph, normaliser)
    replace_nodes(graph, _expand_mish)
    model = onnx.shape_inference.infer_shapes(model, data_prop=True)

    # After this the model may be invalid for its operator set, so no ONNX tool can be used on it.
    graph = model.graph
    constants = onnx_file.named_constants(graph)
    for node in graph.node:
        node.name = node.name or node.output[0]
        if node.op_type.startswith("Reduce"):
            _axes_to_attribute(node, constants)
    shapes = {
        value.name: [axis.dim_value for axis in value.type.tensor_type.shape.dim]
        for value in (*graph.input, *graph.value_info, *graph.output)
    }
    replace_nodes(graph, partial(_simplify_pooling, graph, shapes))
    names = {node.name: _module_of(node) for node in graph.node}
    for node in graph.node:
        if node.op_type == "Conv" and node.input[1] in constants:
            _make_dense(graph, node, constants[node.input[1]])
    path = folder / "model.onnx"
    path.write_bytes(model.SerializeToString(deterministic=True))
    return Source(path, names=names)


def _module_of(node: onnx.NodeProto) -> str | None:
    """Return a node's PyTorch module. The exporter only numbers the nodes, but names weights after their module."""
    return next((name.removesuffix(".weight") for name in node.input if name.endswith(".weight")), None)


def _expand_mish(replacement: Replacement) -> None:
    if (node := replacement.node).op_type == "Mish":
        (x,), (y,) = node.input, node.output
        replacement.nodes.append(helper.make_node("Softplus", [x], [f"{y}/softplus"]))
        replacement.nodes.append(helper.make_node("Tanh", [f"{y}/softplus"], [f"{y}/tanh"]))
        replacement.nodes.append(helper.make_node("Mul", [x, f"{y}/tanh"], [y], node.name))


def _simplify_pooling(graph: onnx.GraphProto, shapes: Mapping[str, list[int]], replacement: Replacement) -> None:
    """Turn `ceil_mode` and `count_include_pad` into padding. src/importer/onnx/ops/pool.cpp ignores both."""
    node = replacement.node
    given = {each.name: each for each in node.attribute} if node.op_type in ("MaxPool", "AveragePool") else {}
    ceil, counts_padding = (name in given and given[name].i for name in ("ceil_mode", "count_include_pad"))
    if not (ceil or counts_padding) or ("auto_pad" in given and given["auto_pad"].s != b"NOTSET"):
        return
    source, result = shapes.get(node.input[0], []), shapes.get(node.output[0], [])
    if len(source) != 4 or len(result) != 4:
        return
    pads = np.reshape(given["pads"].ints if "pads" in given else [0] * 4, (2, 2))
    padded = source[2:] + pads.sum(axis=0)
    if counts_padding and pads.any():
        name, (before, after) = f"{node.output[0]}/padded", pads.tolist()
        widths, shape = [0, 0, *before, 0, 0, *after], source[:2] + padded.tolist()
        replacement.nodes.append(helper.make_node("Pad", [node.input[0]], [name], name, pads=widths))
        graph.value_info.append(helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape))
        node.input[0], pads[:] = name, 0
    strides = np.array(given["strides"].ints if "strides" in given else [1, 1])
    pads[1] += np.maximum((np.array(result[2:]) - 1) * strides + list(given["kernel_shape"].ints) - padded, 0)
    plain = helper.make_node(node.op_type, node.input, node.output, node.name, pads=pads.ravel().tolist())
    plain.attribute.extend(given[name] for name in ("kernel_shape", "strides", "dilations") if name in given)
    replacement.nodes.append(plain)


def _axes_to_attribute(node: onnx.NodeProto, constants: Mapping[str, onnx.TensorProto]) -> None:
    """Move the axes to an attribute. Without one, src/importer/onnx/ops/reduce.cpp reduces every axis."""
    axes = []
    if name := "".join(node.input[1:]):
        if name not in constants:
            what = f'the axes of the {node.op_type} "{node.name}" are computed, and nncase would ignore them'
            raise EdgeError(what, fix="give the axes as constants, or export at opset 12")
        axes = numpy_helper.to_array(constants[name]).ravel().tolist()
    del node.input[1:]
    if axes:
        node.attribute.append(helper.make_attribute("axes", axes))
    elif any(each.name == "noop_with_empty_axes" and each.i for each in node.attribute):
        node.op_type = "Identity"
        del node.attribute[:]


def _make_dense(graph: onnx.GraphProto, node: onnx.NodeProto, weights: onnx.TensorProto) -> None:
    """Turn a depthwise layer that nncase would mistake for a dense one into a dense layer, by adding zero weights."""
    group = next((each for each in node.attribute if each.name == "group"), None)
    if group is None or not kpu.mistakes_for_dense(group.i, tuple(weights.dims)):
        return
    sparse = numpy_helper.to_array(weights)
    filters = np.arange(len(sparse))
    dense = np.zeros((len(sparse), group.i, *sparse.shape[2:]), sparse.dtype)
    dense[filters, filters * group.i // len(sparse)] = sparse[:, 0]
    node.input[1], group.i = f"{node.output[0]}/dense", 1
    graph.initializer.append(numpy_helper.from_array(dense, node.input[1]))


def _prepend(graph: onnx.GraphProto, normaliser: Normaliser) -> None:
    (picture,) = onnx_file.fed_inputs(graph)
    channels, pixels = len(normaliser.gains), f"{NORMALISER}/pixels"
    weights = {
        f"{NORMALISER}/gains": np.reshape(normaliser.gains, (channels, 1, 1, 1)),
        f"{NORMALISER}/offsets": np.array(normaliser.offsets),
    }
    graph.initializer.extend(numpy_helper.from_array(array.astype(np.float32), name) for name, array in weights.items())

    def convolution(x: str, y: str) -> onnx.NodeProto:
        return helper.make_node("Conv", [x, *weights], [y], NORMALISER, group=channels, kernel_shape=[1, 1])

    if normaliser.layout == "NCHW":
        front = [convolution(pixels, picture.name)]
    else:
        planes, normalised = f"{NORMALISER}/planes", f"{NORMALISER}/normalised"
        front = [
            helper.make_node("Transpose", [pixels], [planes], perm=[0, 3, 1, 2]),
            convolution(planes, normalised),
            helper.make_node("Transpose", [normalised], [picture.name], perm=[0, 2, 3, 1]),
        ]
    for node in reversed(front):
        graph.node.insert(0, node)
    graph.value_info.append(picture)
    picture.name = pixels
    for name in weights:  # Before IR version 4, shape inference sees only the weights that are declared.
        graph.value_info.append(helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, weights[name].shape))
