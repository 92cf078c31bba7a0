"""Decode, check and normalise an ONNX file. Float and quantised models both start here."""

from collections.abc import Iterator
from typing import Any

import onnx
from google.protobuf.message import DecodeError

from build_rules.base.errors import EdgeError
from build_rules.base.text import printable
from build_rules.compiler.frontends.refusals import damaged, first_line, node_label
from build_rules.compiler.graph import Value
from build_rules.model.convert.onnx_file import fed_inputs
from build_rules.model.convert.onnx_limits import all_nodes
from build_rules.model.convert.onnx_normal import normalised, origin

_STANDARD_DOMAINS = ("", "ai.onnx")


def read_onnx(content: bytes) -> onnx.ModelProto:
    try:
        model = onnx.load_model_from_string(content)
    except DecodeError:
        raise damaged("ONNX", "its protobuf cannot be decoded") from None
    if not model.graph.output or not model.opset_import:
        raise damaged("ONNX", "it has no output or no operator set")
    if any(tensor.data_location == onnx.TensorProto.EXTERNAL for tensor in model.graph.initializer):
        raise EdgeError("the model keeps its weights in other files", fix="save it with save_as_external_data=False")
    # Before operator set 22, ONNX's shape inference disagrees with onnxruntime and PyTorch on a pool with ceil_mode.
    # results.py checks the shapes in any case.
    has_ceil_mode = any(each.name == "ceil_mode" and each.i for node in all_nodes(model) for each in node.attribute)
    try:
        onnx.checker.check_model(model)
        for entry in fed_inputs(model.graph):
            fixed_input(entry)
        # Shapes are checked only now, because a branch that is never taken may contradict them.
        model = normalised(model)
        onnx.checker.check_model(model, full_check=not has_ceil_mode)
    except EdgeError:
        raise
    except Exception as error:  # ONNX's checker and converters fail with every kind of exception.
        raise damaged("ONNX", first_line(error)) from None
    return model


def is_standard(node: onnx.NodeProto) -> bool:
    return node.domain in _STANDARD_DOMAINS


def operator_of(node: onnx.NodeProto) -> str:
    name = _text(node.op_type)
    is_known = is_standard(node) or (node.domain == "ai.onnx.ml" and onnx.defs.has(name, node.domain))
    return name if is_known else f'custom operator "{_text(node.domain)}.{name}"'


def labelled_nodes(graph: onnx.GraphProto) -> Iterator[tuple[str, str, onnx.NodeProto]]:
    """Each node, after the operator and the label of the file's node that it stands for."""
    for index, node in enumerate(graph.node):
        position, operator, name = origin(node) or (index, node.op_type, node.name or next(iter(node.output), ""))
        yield (
            operator_of(node) if operator == node.op_type else _text(operator),
            node_label(position, _text(name)),
            node,
        )


def attributes_of(node: onnx.NodeProto) -> dict[str, Any]:
    values = {attribute.name: onnx.helper.get_attribute_value(attribute) for attribute in node.attribute}
    return {name: _text(value) if isinstance(value, bytes) else value for name, value in values.items()}


def declared(entry: onnx.ValueInfoProto) -> Value:
    """Return an input or output as the file describes it, with -1 for a symbolic dimension."""
    tensor = entry.type.tensor_type
    name = entry.name if isinstance(entry.name, str) else _text(entry.name)
    if tensor.elem_type not in onnx.helper.get_all_tensor_dtypes():
        raise EdgeError(f'"{_text(name)}" is not a tensor', fix="export the model with tensors as inputs and outputs")
    shape = tuple(dim.dim_value if dim.HasField("dim_value") else -1 for dim in tensor.shape.dim)
    return Value(name, onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type).name, shape)


def fixed_input(entry: onnx.ValueInfoProto) -> Value:
    value = declared(entry)
    if min(value.shape, default=1) < 1:
        raise EdgeError(
            f'the input "{_text(value.name)}" has a dimension that is not fixed',
            fix="set shape under [input] in the model's TOML file",
        )
    return value


def _text(field: str | bytes) -> str:
    """Protobuf gives bytes for a string that is not UTF-8."""
    return printable(field if isinstance(field, str) else field.decode(errors="replace"))
