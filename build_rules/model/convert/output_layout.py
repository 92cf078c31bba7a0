"""Restores the order of each output's axes. onnx2tf moves the channels of some outputs to the last axis."""

import itertools
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from build_rules.model.convert.parity import distance
from build_rules.model.convert.tflite_edit import add_constant, add_tensor, edit_tflite, operator_code
from build_rules.model.samples.values import Array


def restore_output_layout(model: Path, got: Sequence[Array], wanted: Sequence[Array]) -> None:
    """`got` and `wanted` are the model's and its source's outputs, with the same samples along their first axis."""
    with edit_tflite(model) as tree:
        for index, (ours, theirs) in enumerate(zip(got, wanted, strict=False)):
            # Where two axes are equally long, only the values show the order. A tie keeps the first order, which is no
            # change.
            orders = [(0, *order) for order in itertools.permutations(range(1, ours.ndim))]
            fitting = [order for order in orders if ours.transpose(order).shape == theirs.shape]
            best = min(fitting, key=lambda order: distance(ours.transpose(order), theirs).mean(), default=orders[0])
            if best != orders[0]:
                _append_transpose(tree, index, [axis - 1 for axis in best[1:]])


def _append_transpose(model: schema.ModelT, index: int, order: list[int]) -> None:
    graph = model.subgraphs[0]
    before = int(graph.outputs[index])
    old = graph.tensors[before]
    axes = add_constant(model, graph, np.array(order, "<i4"), old.name + b"/order")
    shape = [old.shape[axis] for axis in order]
    after = add_tensor(graph, schema.TensorT(shape, old.type, 0, old.name, old.quantization))
    old.name += b"/channels_last"
    transpose = operator_code(model, schema.BuiltinOperator.TRANSPOSE)
    graph.operators.append(schema.OperatorT(transpose, [before, axes], [after]))
    graph.outputs = [after if at == index else output for at, output in enumerate(graph.outputs)]
    for entry in (entry for signature in model.signatureDefs or () for entry in signature.outputs):
        if entry.tensorIndex == before:
            entry.tensorIndex = after
