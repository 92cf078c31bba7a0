"""Mends what exporters write and onnx's checker or onnxruntime refuses. Other models stay as they are."""

from contextlib import suppress

import onnx
import onnx.version_converter

from build_rules.base.errors import EdgeError
from build_rules.model.convert import onnx_ml, onnx_opsets
from build_rules.model.convert.onnx_limits import all_nodes
from build_rules.model.convert.onnx_ml.interface import use_tensors
from build_rules.model.convert.onnx_normal import normalised
from build_rules.model.convert.onnx_walk import Rewrite, declare_outputs, fixed_shape, rewrite

_HIDDEN = "doit_edge.newer"  # A domain whose nodes the version converter passes over.


def repaired(model: onnx.ModelProto, where: str) -> onnx.ModelProto:
    """The model's inputs have fixed shapes. The argument may be changed."""
    if any(node.domain == onnx_ml.DOMAIN for node in model.graph.node):
        onnx_opsets.set_opset(model, onnx_opsets.opset_of(model))
        use_tensors(model.graph)
        _accept_unknown_categories(model)
        _replace_output_shapes(model)
    model = _with_newer_operators(model)
    if any(node.op_type == "PRelu" for node in all_nodes(model)):
        _align_slopes(model, where)
    return model


def complete_outputs(model: onnx.ModelProto) -> None:
    """Give the outputs the shapes that onnx's own inference has not found."""
    if any(fixed_shape(value.type) is None for value in model.graph.output):
        declare_outputs(model.graph, rewrite(_normal_copy(model), lambda _: None))


def _accept_unknown_categories(model: onnx.ModelProto) -> None:
    """Generated code gives zeros for one. onnxruntime would stop, and on the build's own random samples too."""
    for node in (node for node in all_nodes(model) if (node.domain, node.op_type) == (onnx_ml.DOMAIN, "OneHotEncoder")):
        for each in (each for each in node.attribute if each.name == "zeros"):
            each.i = 1


def _replace_output_shapes(model: onnx.ModelProto) -> None:
    """skl2onnx declares one column for a regressor of several targets, and a column for each class of any SVC."""
    known = rewrite(_normal_copy(model), lambda _: None)
    for value in model.graph.output:
        if known.shape(value.name) is not None:
            value.type.CopyFrom(known.types[value.name])
        elif value.type.HasField("tensor_type") and not value.type.tensor_type.HasField("shape"):
            value.type.CopyFrom(onnx.helper.make_tensor_type_proto(value.type.tensor_type.elem_type, [None, None]))


def _normal_copy(model: onnx.ModelProto) -> onnx.ModelProto:
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    return normalised(copy)


def _with_newer_operators(model: onnx.ModelProto) -> onnx.ModelProto:
    """Raise the operator set until it has every operator. onnxruntime writes LayerNormalization into any set."""
    opset = onnx_opsets.opset_of(model)
    standard = {node.op_type for node in all_nodes(model) if not node.domain and isinstance(node.op_type, str)}
    newer = {name for name in standard if onnx.defs.has(name) and not onnx.defs.has(name, opset)}
    if not newer:
        return model
    versions = range(max(opset, onnx_opsets.CURRENT), onnx.defs.onnx_opset_version() + 1)
    needed = next(version for version in versions if all(onnx.defs.has(name, version) for name in newer))
    raised = onnx.ModelProto()
    raised.CopyFrom(model)
    raised.opset_import.add(domain=_HIDDEN, version=1)
    for node in (node for node in all_nodes(raised) if not node.domain and node.op_type in newer):
        node.domain = _HIDDEN
    onnx_opsets.update(raised)
    with suppress(RuntimeError, onnx.version_converter.ConvertError):
        raised = onnx.version_converter.convert_version(raised, needed)
        for node in (node for node in all_nodes(raised) if node.domain == _HIDDEN):
            node.domain = ""
        raised.opset_import.remove(onnx.helper.make_opsetid(_HIDDEN, 1))
        onnx_opsets.set_opset(raised, needed)
        return raised
    return model  # The checker names the operator.


def _align_slopes(model: onnx.ModelProto, where: str) -> None:
    """MXNet and Caffe2 write a PRelu's slopes as [C] beside NCHW, though ONNX aligns a vector with the last axis."""
    aligned, ambiguous = [], []

    def align(old: Rewrite) -> None:
        if (old.node.domain, old.node.op_type) != ("", "PRelu"):
            return
        image, slope = old.shape(0) or (), old.shape(1) or ()
        if len(image) < 3 or slope != image[1:2] or slope == (1,):
            return
        if slope == image[-1:]:
            ambiguous.append(old.input(1))
            return
        aligned.append(old.input(1))
        shape = (*slope, *[1] * (len(image) - 2))
        values = old.constant(1)
        old.change(
            "PRelu", old.input(0), old.reshape(old.input(1), *shape) if values is None else values.reshape(shape)
        )
        old.nodes[-1].name = old.node.name

    rewrite(model, align)
    if aligned and ambiguous:
        raise EdgeError(
            f'the PRelu slope "{ambiguous[0]}" fits both the channels and the last axis of its input',
            where=where,
            details=[f'ONNX would choose the last axis, but the slope "{aligned[0]}" can only be meant for channels'],
            fix="give each slope the shape [C, 1, 1], or use the framework's own file as the model's source",
        )
