"""Prepares the WHILE loops of a TFLite model for TensorFlow's quantiser, which takes them once they have ranges."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ai_edge_litert import schema_py_generated as schema

from build_rules.base.errors import ToolError
from build_rules.model.convert.loop_precision import BodyNode, Role, kept_in_float, useful_limits
from build_rules.model.convert.tflite_edit import builtin_in, indices, pack, unpack
from build_rules.model.convert.tflite_watch import Ranges, measure_ranges
from build_rules.model.quantise.network import Sample

_OP = schema.BuiltinOperator
_ROLES: dict[int, Role] = {
    **dict.fromkeys((_OP.ADD, _OP.SUB, _OP.MUL, _OP.SELECT, _OP.SELECT_V2), "arithmetic"),
    **dict.fromkeys((_OP.SPLIT, _OP.SPLIT_V, _OP.SLICE, _OP.STRIDED_SLICE), "slice"),
    _OP.LOGISTIC: "sigmoid",
    _OP.TANH: "tanh",
}


@dataclass(frozen=True)
class Loop:
    """A WHILE node, and the numbers of its subgraphs."""

    node: schema.OperatorT
    outer: int
    test: int
    body: int


def loops_of(model: schema.ModelT) -> Iterator[Loop]:
    for number, graph in enumerate(model.subgraphs):
        for node in list(graph.operators or ()):
            if builtin_in(model, node) == _OP.WHILE:
                yield Loop(node, number, node.builtinOptions.condSubgraphIndex, node.builtinOptions.bodySubgraphIndex)


def calibrate(source: Path, samples: Sequence[Sample], calibrated: Path) -> list[str]:
    """Write the model with a range on each float tensor. Return the names of the results that are to stay float."""
    model, names = unpack(source.read_bytes()), []
    for loop in loops_of(model):
        _fold_biases(model, model.subgraphs[loop.body])
    calibrated.write_bytes(pack(model))
    try:
        ranges = measure_ranges(calibrated, samples)
    except (RuntimeError, ValueError) as error:
        details, fix = str(error).strip().splitlines()[:3], 'use precision = "float32"'
        raise ToolError("LiteRT cannot run this model's loops, to calibrate them", details=details, fix=fix) from error
    for loop in loops_of(model):
        body = model.subgraphs[loop.body]
        _share_ranges(loop, body, ranges)
        for index in sorted(_fit_to_body(model, body, ranges[loop.body])):
            tensor = body.tensors[index]
            tensor.name = b"%b/float_%d_%d" % (tensor.name or b"", loop.body, index)  # A file's names need not differ.
            names.append(tensor.name.decode(errors="replace"))
    for graph, found in zip(model.subgraphs, ranges, strict=True):
        for index, (low, high) in found.items():
            graph.tensors[index].quantization = schema.QuantizationParametersT(min=[low], max=[high])
    calibrated.write_bytes(pack(model))
    return names


def _fold_biases(model: schema.ModelT, body: schema.SubGraphT) -> None:
    """Keras's LSTM computes `x @ w + h @ r + bias`. As the bias of a product, that last term costs no rounding."""
    reads = Counter([*indices(body.outputs), *(x for node in body.operators or () for x in indices(node.inputs))])
    makers = {index: node for node in body.operators or () for index in indices(node.outputs)}

    def plain_maker(index: int, builtin: int) -> Any:
        """Return the node of this kind that makes a tensor, if it has no activation and only one reader."""
        node = makers.get(index)
        if node and reads[index] == 1 and builtin_in(model, node) == builtin:
            return None if node.builtinOptions and node.builtinOptions.fusedActivationFunction else node
        return None

    for last in [node for node in makers.values() if builtin_in(model, node) == _OP.ADD]:
        total, bias = indices(last.inputs)
        product = (adder := plain_maker(total, _OP.ADD)) and plain_maker(int(adder.inputs[0]), _OP.FULLY_CONNECTED)
        if not product or indices(product.inputs)[2:] not in ([], [-1]) or bias in (*makers, *indices(body.inputs)):
            continue
        if indices(body.tensors[bias].shape) == indices(body.tensors[product.inputs[1]].shape)[:1]:
            product.inputs, last.inputs = [*product.inputs[:2], bias], adder.inputs
            body.operators.remove(adder)
            del makers[total]


def _share_ranges(loop: Loop, body: schema.SubGraphT, ranges: Ranges) -> None:
    """Give each carried value one range in the body and after the loop, so that it need not be rescaled."""
    inner, outer = ranges[loop.body], ranges[loop.outer]
    for current, following, last in zip(*map(indices, (body.inputs, body.outputs, loop.node.outputs)), strict=True):
        if current in inner and following in inner:
            ends = (*inner[current], *inner[following])
            inner[current] = inner[following] = outer[last] = min(ends), max(ends)


def _fit_to_body(model: schema.ModelT, body: schema.SubGraphT, ranges: dict[int, tuple[float, float]]) -> set[int]:
    """Narrow the ranges that are wider than they need be, and return the results that stay float."""
    roles = [_ROLES.get(builtin_in(model, node), "other") for node in body.operators or ()]
    pairs = zip(roles, body.operators or (), strict=True)
    nodes = [BodyNode(role, indices(node.inputs), indices(node.outputs)) for role, node in pairs]
    carried = [pair for pair in zip(indices(body.inputs), indices(body.outputs), strict=True) if pair[0] in ranges]
    kept = kept_in_float(nodes, carried) & ranges.keys()
    for index, limit in useful_limits(nodes, set(indices(body.outputs)) - kept).items():
        if index in ranges and limit:
            ranges[index] = max(ranges[index][0], -limit), min(ranges[index][1], limit)
    return kept
