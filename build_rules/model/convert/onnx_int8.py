"""Quantises an ONNX model with onnxruntime."""

from collections.abc import Sequence
from pathlib import Path
from unittest import mock

import numpy as np
import onnx
import onnxruntime
from onnxruntime import SessionOptions, quantization
from onnxruntime.quantization import registry

from build_rules.base.errors import ToolError
from build_rules.model.convert import onnx_int8_scans, recurrent
from build_rules.model.convert.canonical import drop_unused_opsets, strip_notes
from build_rules.model.convert.onnx_file import fed_inputs, make_weights_constant
from build_rules.model.convert.onnx_limits import graphs
from build_rules.model.convert.onnx_normal import normalised
from build_rules.model.convert.onnx_walk import operands
from build_rules.model.samples.values import Array

_PER_CHANNEL_OPSET = 13
# By default onnxruntime leaves these in float. They have integer kernels, which are faster and need less RAM.
_ALSO_QUANTISED = (
    *("Celu", "Elu", "Gelu", "HardSigmoid", "HardSwish", "Mish", "PRelu", "Selu", "Softplus", "Softsign", "Tanh"),
    *("Div", "GlobalMaxPool", "Max", "Min", "ReduceMax", "ReduceMean", "ReduceMin", "ReduceSum", "Sub"),
)
_MOVES = ("Concat", "Flatten", "Gather", "Identity", "Reshape", "Slice", "Split", "Squeeze", "Transpose", "Unsqueeze")
_INDEX_TYPES = (onnx.TensorProto.INT32, onnx.TensorProto.INT64)
_MOST_RATIO = 4  # Between two divisors. Each doubling of it costs the channel with the smaller divisor one bit.


def quantise(source: Path, samples: Sequence[Array], model: Path) -> None:
    """Write the QDQ form, with int8 activations and a scale for each channel of the weights."""
    original = onnx.load(source)
    scaled = {node.output[0] for node in original.graph.node if node.op_type == "Scaler"}
    floats = recurrent.as_scans(_simplified(original))
    onnx_int8_scans.prepare_scans(floats.graph)
    body_ranges = onnx_int8_scans.measure_bodies(floats, samples)
    operators = sorted({*registry.QLinearOpsRegistry, *registry.QDQRegistry, *_ALSO_QUANTISED})
    names = [value.name for value in fed_inputs(floats.graph)]
    rows = (dict(zip(names, map(np.asarray, row), strict=True)) for row in zip(*samples, strict=True))

    class Samples(quantization.CalibrationDataReader):  # type: ignore[misc]
        def get_next(self) -> dict[str, Array] | None:
            return next(rows, None)

    # quantize_static makes its own session, and has no argument for the number of threads.
    with mock.patch.object(onnxruntime, "SessionOptions", _one_thread):
        quantization.quantize_static(
            floats,
            model,
            Samples(),
            quant_format=quantization.QuantFormat.QDQ,
            op_types_to_quantize=operators,
            nodes_to_exclude=_kept_in_float(floats.graph, scaled),
            per_channel=True,
            activation_type=quantization.QuantType.QInt8,
            weight_type=quantization.QuantType.QInt8,
            # Quantise an operator even if its input is still float, so that no pooling or reshaping stays in float.
            extra_options={"ForceQuantizeNoInputCheck": True},
        )
    proto = onnx.load(model)
    _sort_nodes(proto.graph)
    onnx_int8_scans.quantise_bodies(proto, body_ranges, operators)
    strip_notes(proto)
    model.write_bytes(proto.SerializeToString(deterministic=True))


def _kept_in_float(graph: onnx.GraphProto, scaled: set[str]) -> list[str]:
    """Name the divisions that 8 bits would ruin, the subtraction before each, and the readers of exact inputs.

    Such divisions usually standardise features of very different sizes, which cannot share one scale before that.
    So does scikit-learn's Scaler, which has become a subtraction and a product. `scaled` names its results.
    """
    constants = {tensor.name: tensor for tensor in graph.initializer}
    subtractions = {node.output[0]: node for node in graph.node if node.op_type == "Sub"}
    kept = []
    for node in (node for node in graph.node if node.op_type == "Div"):
        if node.input[1] not in constants:
            kept.append(node)
        elif (sizes := np.abs(onnx.numpy_helper.to_array(constants[node.input[1]]))).max() > _MOST_RATIO * sizes.min():
            kept += filter(None, [node, subtractions.get(node.input[0])])
    products = [node for node in graph.node if scaled.intersection(node.output)]
    scalers = [*products, *(subtractions[node.input[0]] for node in products if node.input[0] in subtractions)]
    kept += [*scalers, *_readers_of_exact_inputs(graph, scalers)]
    for node in kept:
        node.name = node.name or node.output[0]
    return [node.name for node in kept]


def _readers_of_exact_inputs(graph: onnx.GraphProto, scalers: Sequence[onnx.NodeProto]) -> list[onnx.NodeProto]:
    """Find the float inputs that rounding would ruin: those with categories or NaN, and those that `scalers` read."""
    moved = {value.name for value in graph.input if value.type.tensor_type.elem_type == onnx.TensorProto.FLOAT}
    moves = []
    for node in graph.node:
        if node.op_type in _MOVES and moved.intersection(node.input):
            moves.append(node)
            moved.update(node.output)

    def is_exact(node: onnx.NodeProto) -> bool:
        to_integers = node.op_type == "Cast" and any(x.name == "to" and x.i in _INDEX_TYPES for x in node.attribute)
        return to_integers or node.op_type in ("Equal", "IsNaN") or node in scalers

    exact = moved.intersection(name for node in filter(is_exact, graph.node) for name in node.input)
    for node in reversed(moves):
        if exact.intersection(node.output):
            exact |= moved.intersection(node.input)
    return [node for node in graph.node if exact.intersection(node.input)]


def _sort_nodes(graph: onnx.GraphProto) -> None:
    """The quantiser sorts the nodes without regard to what their subgraphs read."""
    waiting, ordered = list(graph.node), onnx.GraphProto()
    unwritten = {name for node in waiting for name in node.output}
    while waiting:
        ready = next(at for at, node in enumerate(waiting) if unwritten.isdisjoint(operands(node)))
        ordered.node.append(waiting.pop(ready))
        unwritten.difference_update(ordered.node[-1].output)
    graph.ClearField("node")
    graph.MergeFrom(ordered)


def with_integer_interface(source: Path, model: Path) -> None:
    """Drop the QuantizeLinear after each input and the DequantizeLinear before each output."""
    proto = onnx.load(source)
    graph = proto.graph
    for value in fed_inputs(graph):
        readers = [node for node in graph.node if value.name in operands(node)]
        if [node.op_type for node in readers] == ["QuantizeLinear"]:
            _bypass(graph, readers[0], value, readers[0].output[0])
    for value in graph.output:
        producers = [node for node in graph.node if value.name in node.output and node.op_type == "DequantizeLinear"]
        if producers and any(value.name in operands(node) for node in graph.node):
            # Other layers still read the float values, under a new name.
            _rename(graph, value.name, f"{value.name}_real")
            graph.node.append(onnx.helper.make_node("Identity", [producers[0].input[0]], [value.name]))
            _bypass(graph, graph.node[-1], value, producers[0].input[0])
        elif producers:
            _bypass(graph, producers[0], value, producers[0].input[0])
    interface = {value.name for value in (*graph.input, *graph.output)}
    kept = [value for value in graph.value_info if value.name not in interface]
    del graph.value_info[:]
    graph.value_info.extend(kept)
    model.write_bytes(proto.SerializeToString(deterministic=True))


def _bypass(graph: onnx.GraphProto, node: onnx.NodeProto, value: onnx.ValueInfoProto, integers: str) -> None:
    graph.node.remove(node)
    _rename(graph, integers, value.name)
    value.type.tensor_type.elem_type = onnx.TensorProto.INT8


def _rename(graph: onnx.GraphProto, old: str, new: str) -> None:
    for names in (names for each in graphs(graph, "") for node in each.node for names in (node.input, node.output)):
        names[:] = [new if name == old else name for name in names]


def _simplified(original: onnx.ModelProto) -> onnx.ModelProto:
    """Fold constants and batch normalisation, and move to an operator set that has a scale for each channel."""
    proto = normalised(recurrent.time_major(original))
    proto.ir_version = max(proto.ir_version, 7)
    make_weights_constant(proto)
    if next(each.version for each in proto.opset_import if each.domain in ("", "ai.onnx")) < _PER_CHANNEL_OPSET:
        try:
            proto = onnx.version_converter.convert_version(proto, _PER_CHANNEL_OPSET)
        except RuntimeError as error:
            fix = f"export it with operator set {_PER_CHANNEL_OPSET} or later"
            raise ToolError("the model's operator set is too old", details=[str(error)[-200:]], fix=fix) from error
    options = _one_thread()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = "_simplified.onnx"
    onnxruntime.InferenceSession(proto.SerializeToString(), options, providers=["CPUExecutionProvider"])
    simplified = onnx.load(options.optimized_model_filepath)
    drop_unused_opsets(simplified)
    _split_off_sums(simplified.graph)
    # The quantiser takes a bias only as a vector.
    biases = {node.input[2] for node in simplified.graph.node if node.op_type == "Gemm" and len(node.input) > 2}
    for tensor in simplified.graph.initializer:
        if tensor.name in biases and len(tensor.dims) == 2 and tensor.dims[0] == 1:
            del tensor.dims[0]
    del simplified.graph.value_info[:]
    return onnx.shape_inference.infer_shapes(simplified)


def _split_off_sums(graph: onnx.GraphProto) -> None:
    """Move a Gemm's computed bias to an Add.

    onnxruntime fuses any Add as a bias, but only constants can be quantised.
    """
    constants = {tensor.name for tensor in graph.initializer}
    for index, node in reversed(list(enumerate(graph.node))):
        is_scaled = any(each.name == "beta" and each.f != 1 for each in node.attribute)
        if node.op_type == "Gemm" and set(node.input[2:]) - {"", *constants} and not is_scaled:
            total, product = node.output[0], f"{node.output[0]}/product"
            node.output[0] = product
            graph.node.insert(index + 1, onnx.helper.make_node("Add", [product, node.input.pop()], [total], total))


def _one_thread() -> SessionOptions:
    options = SessionOptions()
    options.intra_op_num_threads = 1
    return options
