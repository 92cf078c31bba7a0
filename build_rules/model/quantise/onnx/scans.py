"""Quantises the bodies of an ONNX model's Scans, by the least and greatest values of all their iterations."""

from collections.abc import Collection, Mapping, Sequence, Set

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from build_rules.model.convert.interpreters import onnx_reference
from build_rules.model.convert.loop_precision import BodyNode, Role, kept_in_float, useful_limits
from build_rules.model.convert.onnx_walk import names_read, operands
from build_rules.model.quantise.network import Bits, Grid, Sample
from build_rules.model.quantise.onnx.qdq import integer_type, write_qdq
from build_rules.model.quantise.onnx.storage import storage_of
from build_rules.model.quantise.onnx.view import View
from build_rules.model.quantise.ranges import Range, full_grids, joined, widened

_ROLES: dict[str, Role] = {
    **dict.fromkeys(("Add", "Sub", "Mul", "Where"), "arithmetic"),
    **dict.fromkeys(("Slice", "Split"), "slice"),
    "Sigmoid": "sigmoid",
    "Tanh": "tanh",
}

Ranges = dict[str, Range]


def prepare_scans(graph: onnx.GraphProto) -> None:
    """Give each body a name of its own, and each sequence a reader that has it rounded."""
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


def measure_bodies(model: onnx.ModelProto, samples: Sequence[Sample]) -> dict[str, Ranges]:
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
        for sample in samples:
            for (owner, name), stack in zip(watched, run(sample), strict=True):
                ranges[owner][name] = widened(ranges.setdefault(owner, {}).get(name, (0.0, 0.0)), stack)
    return ranges


def bodies_giving(graph: onnx.GraphProto, tensors: Collection[str]) -> set[str]:
    """Name the bodies of the Scans that give one of these tensors."""
    return {_body(node).name for node in filter(_is_quantisable, graph.node) if any(x in tensors for x in node.output)}


def quantise_bodies(graph: onnx.GraphProto, ranges: Mapping[str, Ranges], wide: Set[str]) -> None:
    """The main graph is quantised already. Its sequences now enter and leave each Scan as integers.

    The bodies that `wide` names get 16 bits.
    """
    constants = {tensor.name: tensor for tensor in graph.initializer}
    makers = {name: node for node in graph.node for name in node.output}

    def grid_of(node: onnx.NodeProto) -> Grid:
        scale, zero_point = (numpy_helper.to_array(constants[name]) for name in node.input[1:])
        return Grid(float(scale), int(zero_point), 8 if zero_point.dtype == np.int8 else 16)

    for node in [node for node in graph.node if node.op_type == "Scan" and _body(node).name in ranges]:
        body, count = _body(node), _carried_count(node)
        given = {
            value.name: grid_of(maker)
            for name, value in list(zip(node.input, body.input, strict=True))[count:]
            if (maker := makers.get(name)) and maker.op_type == "DequantizeLinear"
        }
        integers = _quantise_body(body, count, dict(ranges[body.name]), given, 16 if body.name in wide else 8)
        for at in (at for at, value in enumerate(body.input) if value.name in integers):
            node.input[at] = makers[node.input[at]].input[0]
        for at, value in list(enumerate(body.output))[count:]:
            if rounding := _only_rounding(graph, node.output[at]):
                inputs, name = [value.name, *rounding.input[1:]], f"{value.name}/stacked_{at}"
                body.node.append(helper.make_node("QuantizeLinear", inputs, [name], name))
                value.name, value.type.tensor_type.elem_type = name, integer_type(grid_of(rounding))
                node.output[at] = rounding.output[0]
                graph.node.remove(rounding)
    read = names_read(graph)
    for node in [node for node in graph.node if node.op_type == "DequantizeLinear" and node.output[0] not in read]:
        if node.input[0] not in (value.name for value in graph.input):  # Else it tells the input's scale.
            graph.node.remove(node)


def _quantise_body(
    body: onnx.GraphProto, carried_count: int, ranges: Ranges, given: Mapping[str, Grid], bits: Bits
) -> set[str]:
    """`given` has the grids of the sequences. Return those of them that the body now takes as integers."""
    nodes = [BodyNode(_ROLES.get(node.op_type, "other"), list(node.input), list(node.output)) for node in body.node]
    carried = [(x.name, y.name) for x, y in zip(body.input[:carried_count], body.output, strict=False)]
    kept, outputs = kept_in_float(nodes, carried), {value.name for value in body.output}
    for pair in (pair for pair in carried if ranges.keys() >= set(pair)):  # So that a value is not rounded twice.
        ranges |= dict.fromkeys(pair, joined(ranges[name] for name in pair))
    for name, limit in useful_limits(nodes, outputs - kept).items():
        if name in ranges and limit:
            ranges[name] = max(ranges[name][0], -limit), min(ranges[name][1], limit)
    copies = _isolate(body, kept, {x for x, y in carried if y in kept}, ranges)

    view = View(body, dict.fromkeys(ranges))
    storage = storage_of(view, kept | copies)
    integers = given.keys() & storage.rounded.keys() - outputs
    grids = full_grids(storage.scales, ranges, bits) | {storage.rounded[name]: given[name] for name in integers}
    write_qdq(view, storage, grids, {}, integers)
    return integers


def _isolate(body: onnx.GraphProto, kept: set[str], states: set[str], ranges: Ranges) -> set[str]:
    """A rounded tensor is rounded for all its readers. So the integer readers of a float one get a copy. Name those."""
    nodes, copies = [], dict[str, str]()
    for node in body.node:
        node.name = node.output[0]
        if kept.isdisjoint(node.output):
            for name in (name for name in node.input if name in kept | states and name not in copies):
                copies[name] = copy = f"{name}/to_round"
                nodes.append(helper.make_node("Identity", [name], [copy], copy))
                ranges[copy] = ranges[name]
            node.input[:] = [copies.get(name, name) for name in node.input]
        nodes.append(node)
    edited = onnx.GraphProto(node=nodes)
    body.ClearField("node")
    body.MergeFrom(edited)
    return set(copies.values())


def _only_rounding(graph: onnx.GraphProto, name: str) -> onnx.NodeProto | None:
    """Return the QuantizeLinear of a tensor, if nothing else reads the tensor, and it gives no output its scale."""
    readers = [node for node in graph.node if name in operands(node)]
    is_output = any(value.name in (name, *(node.output[0] for node in readers)) for value in graph.output)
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
