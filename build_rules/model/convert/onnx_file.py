"""Reads an ONNX file, and writes a copy that has fixed shapes and holds all its weights."""

from pathlib import Path, PureWindowsPath

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx.external_data_helper import load_external_data_for_model

from build_rules.base import limits
from build_rules.base.errors import EdgeError
from build_rules.base.signature import Signature, Tensor
from build_rules.model.convert import onnx_repairs, recurrent
from build_rules.model.convert.canonical import strip_notes
from build_rules.model.convert.onnx_limits import constants, graphs, require_limits
from build_rules.model.shapes import by_input, missing_shape, pin_shape
from build_rules.model.sniff import damaged, refuse_placeholder, require_format

_QUANTISED_OPERATORS = ("QuantizeLinear", "DequantizeLinear", "QLinear", "QGemm")
_LAYOUT_CHANGES = {"Reshape", "Transpose", "Flatten", "Squeeze", "Unsqueeze", "Identity"}


def read(path: Path) -> onnx.ModelProto:
    require_format(path)
    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
    except DecodeError as error:
        if "depth" in str(error).lower():
            raise limits.NESTING.exceeded("its subgraphs or types nest", path.as_posix()) from None
        raise damaged(path, f"its {path.stat().st_size:,} bytes cannot be decoded as ONNX") from None
    if not model.graph.output or not model.opset_import:
        raise damaged(path, "it has no outputs, or no operator set")
    require_limits(model.graph, path.as_posix())
    return model


def external_data(path: Path) -> list[str]:
    """List the separate files in which a model keeps its weights. They become inputs of the build step."""
    tensors = (tensor for graph in graphs(read(path).graph, path.as_posix()) for tensor in constants(graph))
    entries = [entry for tensor in tensors for entry in tensor.external_data]
    names = sorted({entry.value for entry in entries if entry.key == "location"})
    for name in map(PureWindowsPath, names):  # A Windows path splits at both kinds of slash.
        if name.anchor or ".." in name.parts or not name.parts:
            what = f"refers to {name.as_posix()}, outside its own folder"
            raise EdgeError(what, where=path.as_posix(), fix="save the model again, with its data beside it")
    files = [path, *(path.parent / name for name in names)]
    size = sum(file.stat().st_size for file in files if file.is_file())
    limits.MODEL_BYTES.require(size, "with its data files, the model has", path.as_posix())
    return names


def input_shapes(path: Path) -> list[list[int | str]]:
    """A string stands for a symbolic dimension."""
    return [list(_shape(value)) for value in fed_inputs(read(path).graph)]


def prepare(source: Path, model: Path, shapes: dict[str, tuple[int, ...]], file: str) -> None:
    proto = read(source)
    inputs = fed_inputs(proto.graph)
    symbolic = False
    for value, declared in zip(inputs, by_input(shapes, [value.name for value in inputs], file), strict=True):
        if not value.type.tensor_type.HasField("shape"):
            if declared is None:
                raise missing_shape(f'the input "{value.name}" has no shape', file)
            value.type.tensor_type.shape.dim.extend(onnx.TensorShapeProto.Dimension() for _ in declared)
        symbolic |= any(isinstance(size, str) for size in _shape(value))
        pinned = pin_shape(value.name, _shape(value), declared, file)
        for dim, size in zip(value.type.tensor_type.shape.dim, pinned, strict=True):
            dim.dim_value = size
    if symbolic:
        # The shapes that the exporter recorded for other tensors use the symbols that were just replaced.
        del proto.graph.value_info[:]
        for output in proto.graph.output:
            for dim in output.type.tensor_type.shape.dim:
                if dim.dim_value <= 0:
                    dim.Clear()
    for name in (data_files := external_data(source)):
        if (source.parent / name).exists():
            refuse_placeholder(source.parent / name)
    try:
        load_external_data_for_model(proto, str(source.parent))
    except (onnx.checker.ValidationError, ValueError):
        raise damaged(source, f"its weights cannot all be read from {', '.join(data_files)}") from None
    try:
        proto = onnx_repairs.repaired(proto, source.as_posix())
        proto = onnx.shape_inference.infer_shapes(proto, data_prop=True)
        onnx_repairs.complete_outputs(proto)
        onnx.checker.check_model(proto)
    except UnicodeDecodeError:  # The checker's message quotes a name from the file.
        raise damaged(source, "a name in it is not UTF-8 text") from None
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError, ValueError) as error:
        details = str(error).strip().splitlines()[:3]
        raise EdgeError("this is not a valid ONNX model", where=source.as_posix(), details=details) from None
    require_limits(proto.graph, source.as_posix())  # Now that every tensor has its shape.
    strip_notes(proto)
    make_weights_constant(proto)
    model.write_bytes(recurrent.time_major(proto).SerializeToString(deterministic=True))


def make_weights_constant(proto: onnx.ModelProto) -> None:
    """Remove the weights from the list of inputs. onnxruntime treats listed weights as variable, and folds nothing."""
    if proto.ir_version >= 4:  # Before IR version 4, they must be listed.
        inputs = fed_inputs(proto.graph)
        del proto.graph.input[:]
        proto.graph.input.extend(inputs)


def signature(path: Path) -> Signature:
    """Describe a model whose shapes are static."""
    graph = read(path).graph
    if others := [value.name for value in (*graph.input, *graph.output) if not value.type.HasField("tensor_type")]:
        fix = "export the model with only tensors as its inputs and outputs"
        raise EdgeError(f'the input or output "{others[0]}" is not a tensor', where=path.as_posix(), fix=fix)
    try:
        return _signature(graph)
    except (LookupError, TypeError, ValueError):
        raise damaged(path, "a tensor has an unknown type, or data that does not match its shape") from None


def _signature(graph: onnx.GraphProto) -> Signature:
    known = named_constants(graph)
    # The scale and zero point of each tensor that enters or leaves the quantised part.
    scalings: dict[str, tuple[float, int]] = {}
    for node in graph.node:
        if node.op_type in ("QuantizeLinear", "DequantizeLinear") and all(name in known for name in node.input[1:]):
            scale, *zero_point = (onnx.numpy_helper.to_array(known[name]) for name in node.input[1:])
            if scale.size == 1:
                scaling = float(scale.item()), int(zero_point[0].item()) if zero_point else 0
                scalings |= {node.input[0]: scaling, node.output[0]: scaling}
    # Converters may put a change of layout between those nodes and the model's inputs or outputs.
    moves = [(node.input[0], node.output[0]) for node in graph.node if node.op_type in _LAYOUT_CHANGES]
    for near, far in [*moves, *((after, before) for before, after in reversed(moves))]:
        if near in scalings:
            scalings.setdefault(far, scalings[near])

    operators = tuple(node.op_type for node in graph.node)
    is_half = any(value.type.tensor_type.elem_type == onnx.TensorProto.FLOAT16 for value in fed_inputs(graph))
    floats = "float16" if is_half else "float32"
    precision = "int8" if any(name.startswith(_QUANTISED_OPERATORS) for name in operators) else floats
    return Signature(
        inputs=tuple(_describe(value, scalings) for value in fed_inputs(graph)),
        outputs=tuple(_describe(value, scalings) for value in graph.output),
        precision="dynamic" if any(name.startswith("DynamicQuantize") for name in operators) else precision,
        operators=operators,
        output_steps=tuple(scalings.get(value.name, (0.0, 0))[0] for value in graph.output),
    )


def named_constants(graph: onnx.GraphProto) -> dict[str, onnx.TensorProto]:
    """Return the initialisers and the values of Constant nodes. Such a node may hold plain numbers, not a tensor."""
    known = {tensor.name: tensor for tensor in graph.initializer}
    for node in (node for node in graph.node if node.op_type == "Constant"):
        kind, value = node.attribute[0].name, onnx.helper.get_attribute_value(node.attribute[0])
        if kind == "value":
            known[node.output[0]] = value
        elif kind.startswith(("value_float", "value_int")):
            known[node.output[0]] = onnx.numpy_helper.from_array(np.array(value))
    return known


def fed_inputs(graph: onnx.GraphProto) -> list[onnx.ValueInfoProto]:
    # Before IR version 4, the weights are listed among the inputs too.
    weights = {tensor.name for tensor in graph.initializer}
    return [value for value in graph.input if value.name not in weights]


def _describe(value: onnx.ValueInfoProto, scalings: dict[str, tuple[float, int]]) -> Tensor:
    dtype = onnx.helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type).name
    shape = tuple(size if isinstance(size, int) else 0 for size in _shape(value))
    is_quantised = dtype in ("int8", "uint8", "int16")
    return Tensor(value.name, dtype, shape, *(scalings.get(value.name, (0.0, 0)) if is_quantised else (0.0, 0)))


def _shape(value: onnx.ValueInfoProto) -> list[int | str]:
    return [dim.dim_value if dim.dim_value > 0 else dim.dim_param or "?" for dim in value.type.tensor_type.shape.dim]
