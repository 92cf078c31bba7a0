"""What one ONNX node gives: the types and shapes of its outputs, and their values if its inputs are constant."""

import warnings
from collections.abc import Iterator

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from build_rules.base import limits
from build_rules.compiler.frontends.onnx import file
from build_rules.compiler.frontends.onnx.model import UNKNOWN, Codes, Node, Tensor
from build_rules.compiler.frontends.onnx.trees import TREE_OPERATORS
from build_rules.compiler.frontends.refusals import Malformed, check_indices
from build_rules.compiler.graph import Array, Shape

# Weights keep their integers through these operators, on the way from their DequantizeLinear to their layer.
_KEEP_CODES = ("Flatten", "Identity", "Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze")
_NEVER_CONSTANT = ("Bernoulli", "If", "Loop", "Multinomial", "Random", "Scan", "Sequence", "SplitToSequence")
_MAY_GROW = ("ConstantOfShape", "Expand", "OneHot", "Pad", "Range", "Resize", "Tile", "Add", "Div", "Mul", "Sub")
_LONGEST_SETTING = 64  # Shape inference reads constants such as pads and sizes, but never weights.


def constant(name: str, data: Array, codes: Codes | None = None) -> Tensor:
    return Tensor(name, data.dtype.name, data.shape, data, codes)


def _check_indices(node: Node) -> None:
    if not node.operator.startswith(("Gather", "Scatter")) or not node.source.rank:
        return
    if (indices := node.operand(1)).data is None:
        return
    check_indices(node.name, indices.data, node.indexed_lengths(), may_be_negative=True)


def results_of(node: Node) -> Iterator[Tensor]:
    _check_indices(node)
    names = [name for name in node.proto.output if name]
    is_opaque = not file.is_standard(node.proto) or node.operator.startswith(_NEVER_CONSTANT)
    if node.operator in TREE_OPERATORS and node.source.rank == 2 and node.attributes.get("n_targets", 0) > 0:
        shape = node.source.shape[0], node.attributes["n_targets"]
        limits.require_shape(shape, str(names[0]))
        yield Tensor(names[0], "float32", shape)
    elif is_opaque or any(tensor.dtype == UNKNOWN for tensor in node.variables):
        yield from (Tensor(name, UNKNOWN, ()) for name in names)
    elif node.operator == "QuantizeLinear":
        yield _quantised(node, names[0])
    elif node.operator == "DequantizeLinear":
        yield _dequantised(node, names[0])
    elif node.operator == "Shape":
        extents = node.source.shape[node.attributes.get("start") : node.attributes.get("end")]
        yield constant(names[0], np.array(extents, np.int64))
    elif node.operator == "Size":
        yield constant(names[0], np.array(node.source.elements, np.int64))
    elif node.operator == "CastLike" and node.source.data is not None:
        yield constant(names[0], node.source.data.astype(node.operand(1).dtype))
    elif node.variables:
        yield from _inferred(node, names)
    else:
        if node.operator in _MAY_GROW:
            list(_inferred(node, names))  # This refuses a huge result before it is computed.
        codes = node.source.codes if node.operator in _KEEP_CODES else None
        moved = codes and Codes(*(evaluate(node, names, array)[0] for array in codes))
        yield from (constant(name, data, moved) for name, data in zip(names, evaluate(node, names), strict=True))


def evaluate(node: Node, names: list[str], first_input: Array | None = None) -> list[Array]:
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
    schema, opsets = onnx.defs.get_schema(node.operator, opset), [helper.make_opsetid("", opset)]
    settings = {name: numpy_helper.from_array(data, name) for name, data in small.items()}
    if schema.has_type_and_shape_inference_function:
        found = onnx.shape_inference.infer_node_outputs(schema, node.proto, types, settings, opset_imports=opsets)
    else:  # ONNX defines it by other operators, and follows those only within a model.
        inputs = [helper.make_value_info(*entry) for entry in types.items()]
        model = helper.make_model(helper.make_graph([node.proto], "infer", inputs, []), opset_imports=opsets)
        found = {entry.name: entry.type for entry in onnx.shape_inference.infer_shapes(model).graph.value_info}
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
    scales, zero_points = for_each_element(node, source.shape)
    with np.errstate(all="ignore"):
        steps = np.nan_to_num(np.rint(source.data.astype(np.float32) / scales)) + zero_points
    return constant(name, np.asarray(np.clip(steps, low, low + 2**bits - 1)).astype(dtype))


def _dequantised(node: Node, name: str) -> Tensor:
    source, dtype = node.source, node.operand(1).dtype
    if source.data is None or node.variables or "int" not in source.dtype:
        return Tensor(name, dtype, source.shape)
    codes = Codes(source.data.astype(np.int64), *for_each_element(node, source.shape))
    return constant(name, np.asarray((codes.integers - codes.zero_points) * codes.scales).astype(dtype), codes)


def for_each_element(node: Node, shape: Shape) -> tuple[Array, Array]:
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
