"""Quantises the bodies of an ONNX model's Scans, which onnxruntime's quantiser does not enter."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from onnxruntime.quantization import CalibrationMethod, QuantType
from onnxruntime.quantization.calibrate import TensorsData
from onnxruntime.quantization.qdq_quantizer import QDQQuantizer

from build_rules.model.convert.interpreters import onnx_reference
from build_rules.model.convert.loop_precision import BodyNode, Role, kept_in_float, useful_limits
from build_rules.model.convert.onnx_walk import names_read, operands
from build_rules.model.samples.values import Array

_ROLES: dict[str, Role] = {
    **dict.fromkeys(("Add", "Sub", "Mul", "Where"), "arithmetic"),
    **dict.fromkeys(("Slice", "Split"), "slice"),
    "Sigmoid": "sigmoid",
    "Tanh": "tanh",
}

Ranges = dict[str, tuple[float, float]]


def prepare_scans(graph: onnx.GraphProto) -> None:
    """Give each body a name of its own, and each sequence a reader from which the quantiser gives it a scale."""
    for position, node in reversed(list(enumerate(graph.node))):
        if _is_quantisable(node):
            _body(node).name = stem = f"{node.output[0]}/body"
            for at in range(_carried_count(node), len(node.input)):
                name = f"{stem}/sequence_{at}"
                # A size of 0 keeps that of the input, so this changes nothing.
                sizes = np.zeros(len(_body(node).input[at].type.tensor_type.shape.dim) + 1, np.int64)
                graph.initializer.append(numpy_helper.from_array(sizes, f"{name}/shape"))
                graph.node.insert(
                    position, helper.make_node("Reshape", [node.input[at], f"{name}/shape"], [name], name)
                )
                node.input[at] = name


def measure_bodies(model: onnx.ModelProto, samples: Sequence[Array]) -> dict[str, Ranges]:
    """Return the ranges of each body's float tensors over all iterations, by the body's name.

    Each tensor becomes a further result of its body, which the Scan then stacks.
    """
    probe = onnx.ModelProto()
    probe.CopyFrom(model)
    del probe.graph.output[:]
    watched = []
    for node in filter(_is_quantisable, probe.graph.node):
        body = _body(node)
        values = (*body.input, *body.value_info, *body.output)
        floats = {value.name for value in values if value.type.tensor_type.elem_type == TensorProto.FLOAT}
        for name in sorted(floats - {tensor.name for tensor in body.initializer}):
            watched.append((body.name, name))
            body.node.append(helper.make_node("Identity", [name], [f"{name}/watched"]))
            body.output.append(helper.make_tensor_value_info(f"{name}/watched", TensorProto.FLOAT, None))
            node.output.append(f"watched/{len(watched)}")
            probe.graph.output.add(name=node.output[-1])
            for attribute in (each for each in node.attribute if each.name.startswith("scan_output_")):
                attribute.ints.append(0)
    ranges: dict[str, Ranges] = {}
    if watched:
        run = onnx_reference(probe.SerializeToString()).run
        for row in zip(*samples, strict=True):
            for (owner, name), stack in zip(watched, run(list(map(np.asarray, row))), strict=True):
                low, high = ranges.setdefault(owner, {}).get(name, (0.0, 0.0))
                ranges[owner][name] = float(stack.min(initial=low)), float(stack.max(initial=high))
    return ranges


def quantise_bodies(model: onnx.ModelProto, ranges: Mapping[str, Ranges], operators: Sequence[str]) -> None:
    """The main graph is quantised already. Its 8-bit sequences now enter and leave each Scan as they are."""
    graph = model.graph
    constants = {tensor.name: tensor for tensor in graph.initializer}
    makers = {name: node for node in graph.node for name in node.output}
    for node in [node for node in graph.node if node.op_type == "Scan" and _body(node).name in ranges]:
        body, count = _body(node), _carried_count(node)
        scalings = {}
        for at, value in list(enumerate(body.input))[count:]:
            maker = makers.get(node.input[at])
            if maker and maker.op_type == "DequantizeLinear" and maker.input[0] not in constants:
                scale, zero_point = (numpy_helper.to_array(constants[name]) for name in maker.input[1:])
                scalings[value.name] = [{"scale": scale, "zero_point": zero_point}]
        _quantise_body(model, body, count, dict(ranges[body.name]), scalings, operators)
        for at, value in enumerate(body.input):
            if value.name in scalings and (rounding := _only_rounding(body, value.name)):
                node.input[at] = makers[node.input[at]].input[0]
                value.name, value.type.tensor_type.elem_type = rounding.output[0], TensorProto.INT8
                body.node.remove(rounding)
        for at, value in list(enumerate(body.output))[count:]:
            if rounding := _only_rounding(graph, node.output[at]):
                inputs, name = [value.name, *rounding.input[1:]], f"{value.name}/stacked_{at}"
                body.node.append(helper.make_node("QuantizeLinear", inputs, [name], name))
                value.name, value.type.tensor_type.elem_type = name, TensorProto.INT8
                node.output[at] = rounding.output[0]
                graph.node.remove(rounding)
    read = names_read(graph)
    for node in [node for node in graph.node if node.op_type == "DequantizeLinear" and node.output[0] not in read]:
        graph.node.remove(node)


def _quantise_body(
    model: onnx.ModelProto,
    body: onnx.GraphProto,
    carried_count: int,
    ranges: Ranges,
    scalings: Mapping[str, Any],
    operators: Sequence[str],
) -> None:
    nodes = [BodyNode(_ROLES.get(node.op_type, "other"), list(node.input), list(node.output)) for node in body.node]
    carried = [(x.name, y.name) for x, y in zip(body.input[:carried_count], body.output, strict=False)]
    kept = kept_in_float(nodes, carried)
    for pair in (pair for pair in carried if ranges.keys() >= set(pair)):  # So that a value is not rounded twice.
        ends = [end for name in pair for end in ranges[name]]
        ranges |= dict.fromkeys(pair, (min(ends), max(ends)))
    for name, limit in useful_limits(nodes, {value.name for value in body.output} - kept).items():
        if name in ranges and limit:
            ranges[name] = max(ranges[name][0], -limit), min(ranges[name][1], limit)
    excluded = _isolate(body, kept, {x for x, y in carried if y in kept}, ranges)

    alone = helper.make_model(body, opset_imports=model.opset_import, ir_version=model.ir_version)
    extremes = {name: (np.array(low, np.float32), np.array(high, np.float32)) for name, (low, high) in ranges.items()}
    quantiser = QDQQuantizer(
        onnx.shape_inference.infer_shapes(alone),
        per_channel=True,
        reduce_range=False,
        weight_qType=QuantType.QInt8,
        activation_qType=QuantType.QInt8,
        tensors_range=TensorsData(CalibrationMethod.MinMax, extremes),
        nodes_to_quantize=[],
        nodes_to_exclude=excluded,
        op_types_to_quantize=operators,
        extra_options={"ForceQuantizeNoInputCheck": True, "TensorQuantOverrides": scalings},
    )
    quantiser.quantize_model()
    quantiser.model.topological_sort()
    body.CopyFrom(quantiser.model.model.graph)
    del body.value_info[:]


def _isolate(body: onnx.GraphProto, kept: set[str], states: set[str], ranges: Ranges) -> list[str]:
    """Return the names of the nodes that stay float.

    If one reader of a tensor is quantised, the quantiser rounds it for all. So such a reader gets a copy of its own.
    """
    nodes, excluded, copies = [], [], dict[str, str]()
    for node in body.node:
        node.name = node.output[0]
        if kept.intersection(node.output):
            excluded.append(node.name)
        else:
            for name in (name for name in node.input if name in kept | states and name not in copies):
                copies[name] = copy = f"{name}/to_round"
                nodes.append(helper.make_node("Identity", [name], [copy], copy))
                ranges[copy] = ranges[name]
            node.input[:] = [copies.get(name, name) for name in node.input]
        nodes.append(node)
    edited = onnx.GraphProto(node=nodes)
    body.ClearField("node")
    body.MergeFrom(edited)
    return [*excluded, *copies.values()]


def _only_rounding(graph: onnx.GraphProto, name: str) -> onnx.NodeProto | None:
    """Return the QuantizeLinear of a tensor, if nothing else reads the tensor."""
    readers = [node for node in graph.node if name in operands(node)]
    is_output = any(value.name == name for value in graph.output)
    return readers[0] if [node.op_type for node in readers] == ["QuantizeLinear"] and not is_output else None


def _is_quantisable(node: onnx.NodeProto) -> bool:
    """A body is quantised as a model of its own, so it must read nothing from outside."""
    if node.op_type != "Scan":
        return False
    body = _body(node)
    if not all(value.type.tensor_type.HasField("shape") for value in body.input):
        return False
    own = {each.name for each in (*body.input, *body.initializer)}.union(*(each.output for each in body.node))
    return own.issuperset(name for each in body.node for name in operands(each))


def _body(node: onnx.NodeProto) -> onnx.GraphProto:
    body: onnx.GraphProto = next(each.g for each in node.attribute if each.name == "body")
    return body


def _carried_count(node: onnx.NodeProto) -> int:
    return len(node.input) - int(next(each.i for each in node.attribute if each.name == "num_scan_inputs"))
