"""Walk an ONNX graph once, to give each tensor its shape and to compute whatever does not depend on the inputs."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from build_rules.base import limits
from build_rules.base.errors import EdgeError
from build_rules.compiler.frontends.onnx import file
from build_rules.compiler.frontends.onnx.model import UNKNOWN, Codes, Model, Node, Tensor
from build_rules.compiler.frontends.onnx.qoperator import as_qdq, is_quantising
from build_rules.compiler.frontends.refusals import Malformed, check_indices, damaged, first_line, printable
from build_rules.compiler.graph import Array, Shape

# Weights keep their integers through these operators, on the way from their DequantizeLinear to their layer.
_KEEP_CODES = ("Flatten", "Identity", "Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze")
_NEVER_CONSTANT = ("Bernoulli", "If", "Loop", "Multinomial", "Random", "Scan", "Sequence", "SplitToSequence")
_MAY_GROW = ("ConstantOfShape", "Expand", "OneHot", "Pad", "Range", "Resize", "Tile", "Add", "Div", "Mul", "Sub")
_LONGEST_SETTING = 64  # Shape inference reads constants such as pads and sizes, but never weights.


def fold(proto: onnx.ModelProto) -> Model:
    graph, opset = proto.graph, file.opset_of(proto)
    try:
        tensors = {entry.name: _constant(entry.name, numpy_helper.to_array(entry)) for entry in graph.initializer}
    except (KeyError, TypeError, ValueError) as error:
        raise damaged("ONNX", f"a constant cannot be read: {first_line(error)}") from None
    fed = {entry.name: file.fixed_input(entry) for entry in graph.input if entry.name not in tensors}
    tensors |= {name: Tensor(value.name, value.dtype, value.shape) for name, value in fed.items()}

    nodes = []
    for label, written in file.labelled_nodes(proto):
        written_as = written.op_type if is_quantising(written) else file.operator_of(written)
        try:
            parts, version = as_qdq(written, tensors) if is_quantising(written) else ([written], opset)
            for part in parts:
                inputs = tuple(tensors[name] if name else None for name in part.input)
                operator, attributes = file.operator_of(part), file.attributes_of(part)
                node = Node(operator, written_as, label, inputs, (), attributes, version, part)
                _check_indices(node)
                nodes.append(replace(node, outputs=tuple(_results(node))))
                tensors |= {tensor.name: tensor for tensor in nodes[-1].outputs}
        except EdgeError:
            raise
        except Exception as error:  # ONNX's inference and evaluation fail with every kind of exception.
            raise damaged("ONNX", f"{written_as} at {label}: {first_line(error)}") from None

    outputs = tuple(_as_declared(tensors[entry.name], entry) for entry in graph.output)
    return Model(tuple(tensors[name] for name in fed), outputs, _needed(nodes, outputs), opset)


def _constant(name: str, data: Array, codes: Codes | None = None) -> Tensor:
    return Tensor(name, data.dtype.name, data.shape, data, codes)


def _check_indices(node: Node) -> None:
    if not node.operator.startswith(("Gather", "Scatter")) or not node.source.rank:
        return
    if (indices := node.operand(1)).data is None:
        return
    if node.operator.endswith("ND"):  # The last axis of the indices holds one index for each of several axes.
        lengths = np.array(node.source.shape[node.attributes.get("batch_dims", 0) :][: indices.shape[-1]])
    else:
        lengths = np.array(node.source.shape[node.axis(0)])
    check_indices(node.name, indices.data, lengths, may_be_negative=True)


def _as_declared(tensor: Tensor, entry: onnx.ValueInfoProto) -> Tensor:
    value = file.declared(entry)
    same_size = min(value.shape, default=0) < 1 or value.elements == tensor.elements
    if tensor.dtype != UNKNOWN and not (value.dtype == tensor.dtype and same_size):
        found = replace(value, dtype=tensor.dtype, shape=tensor.shape)
        raise damaged("ONNX", f'the output "{printable(value.name)}" is declared as {value}, but comes to {found}')
    return tensor


def _needed(nodes: Sequence[Node], outputs: Sequence[Tensor]) -> tuple[Node, ...]:
    wanted = {tensor for tensor in outputs if tensor.data is None}
    kept = []
    for node in reversed(nodes):
        if wanted.intersection(node.outputs):
            kept.append(node)
            wanted.update(node.variables)
    return tuple(reversed(kept))


def _results(node: Node) -> Iterator[Tensor]:
    names = [name for name in node.proto.output if name]
    is_opaque = not file.is_standard(node.proto) or node.operator.startswith(_NEVER_CONSTANT)
    if is_opaque or any(tensor.dtype == UNKNOWN for tensor in node.variables):
        yield from (Tensor(name, UNKNOWN, ()) for name in names)
    elif node.operator == "QuantizeLinear":
        yield _quantised(node, names[0])
    elif node.operator == "DequantizeLinear":
        yield _dequantised(node, names[0])
    elif node.operator == "Shape":
        extents = node.source.shape[node.attributes.get("start") : node.attributes.get("end")]
        yield _constant(names[0], np.array(extents, np.int64))
    elif node.operator == "Size":
        yield _constant(names[0], np.array(node.source.elements, np.int64))
    elif node.operator == "CastLike" and node.source.data is not None:
        yield _constant(names[0], node.source.data.astype(node.operand(1).dtype))
    elif node.variables:
        yield from _inferred(node, names)
    else:
        if node.operator in _MAY_GROW:
            list(_inferred(node, names))  # This refuses a huge result before it is computed.
        codes = node.source.codes if node.operator in _KEEP_CODES else None
        moved = codes and Codes(*(_evaluate(node, names, array)[0] for array in codes))
        yield from (_constant(name, data, moved) for name, data in zip(names, _evaluate(node, names), strict=True))


def _evaluate(node: Node, names: list[str], first_input: Array | None = None) -> list[Array]:
    feeds = {name: tensor.data for name, tensor in zip(node.proto.input, node.inputs, strict=True) if tensor}
    if first_input is not None:
        feeds[node.proto.input[0]] = first_input
    # The evaluator uses the given operator set for a graph, but ignores it for a single node.
    inputs, outputs = ([helper.make_empty_tensor_value_info(name) for name in group] for group in (feeds, names))
    evaluator = ReferenceEvaluator(helper.make_graph([node.proto], "fold", inputs, outputs), opsets={"": node.opset})
    with warnings.catch_warnings(action="ignore"):
        return [np.asarray(result) for result in evaluator.run(None, feeds)]


def element_type(dtype: str) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def _inferred(node: Node, names: list[str]) -> Iterator[Tensor]:
    given = {name: tensor for name, tensor in zip(node.proto.input, node.inputs, strict=True) if tensor}
    types = {name: helper.make_tensor_type_proto(element_type(t.dtype), t.shape) for name, t in given.items()}
    small = {name: t.data for name, t in given.items() if t.data is not None and t.elements <= _LONGEST_SETTING}
    # With ceil_mode, onnxruntime and PyTorch drop a window that starts in the padding. ONNX has said so since set 22.
    opset = max(node.opset, 22) if node.attributes.get("ceil_mode") else node.opset
    found = onnx.shape_inference.infer_node_outputs(
        onnx.defs.get_schema(node.operator, opset),
        node.proto,
        types,
        {name: numpy_helper.from_array(data) for name, data in small.items()},
        opset_imports=[helper.make_opsetid("", opset)],
    )
    for name in names:
        tensor = found.get(name, onnx.TypeProto()).tensor_type
        if tensor.HasField("shape") and all(dim.HasField("dim_value") for dim in tensor.shape.dim):
            shape = tuple(dim.dim_value for dim in tensor.shape.dim)
            if min(shape, default=0) < 0:
                raise Malformed(f"gives the shape {list(shape)}")
            limits.require_shape(shape, str(name))
            yield Tensor(name, helper.tensor_dtype_to_np_dtype(tensor.elem_type).name, shape)
        else:
            yield Tensor(name, UNKNOWN, ())


def _quantised(node: Node, name: str) -> Tensor:
    source, zero_point = node.source, node.optional(2)
    wanted = helper.tensor_dtype_to_np_dtype(node.attributes.get("output_dtype") or onnx.TensorProto.UINT8).name
    dtype = zero_point.dtype if zero_point else wanted
    if source.data is None or node.variables or "int" not in dtype:
        return Tensor(name, dtype, source.shape)
    bits = int(dtype.split("int")[1])
    low = 0 if dtype.startswith("u") else -(2 ** (bits - 1))
    scales, zero_points = _for_each_element(node, source.shape)
    with np.errstate(all="ignore"):
        steps = np.nan_to_num(np.rint(source.data.astype(np.float32) / scales)) + zero_points
    return _constant(name, np.asarray(np.clip(steps, low, low + 2**bits - 1)).astype(dtype))


def _dequantised(node: Node, name: str) -> Tensor:
    source, dtype = node.source, node.operand(1).dtype
    if source.data is None or node.variables or "int" not in source.dtype:
        return Tensor(name, dtype, source.shape)
    codes = Codes(source.data.astype(np.int64), *_for_each_element(node, source.shape))
    return _constant(name, np.asarray((codes.integers - codes.zero_points) * codes.scales).astype(dtype), codes)


def _for_each_element(node: Node, shape: Shape) -> tuple[Array, Array]:
    """Return each element's scale and zero point. The file has one for the tensor, each channel or each block."""

    def spread(values: Array) -> Array:
        if values.size == 1:
            return np.broadcast_to(values.reshape(()), shape)
        axis = node.axis(1)
        if block := node.attributes.get("block_size"):
            return np.asarray(values.take(np.arange(shape[axis]) // block, axis))
        return np.broadcast_to(values.reshape(-1, *[1] * (len(shape) - axis - 1)), shape)

    scales = np.asarray(node.setting("scale", 1), np.float32)
    if not np.isfinite(scales).all():
        raise Malformed("has a scale that is not finite")
    return spread(scales), spread(np.asarray(node.setting("zero_point", 2, 0)).astype(np.int64))
