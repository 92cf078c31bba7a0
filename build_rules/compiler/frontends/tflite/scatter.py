"""SCATTER_ND, on which TVM's importer fails. Source: ScatterNd in LiteRT's reference_ops.h."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from build_rules.compiler.frontends.refusals import Malformed, check_indices
from build_rules.compiler.frontends.tflite.file import Node
from build_rules.compiler.frontends.tflite.operands import MOVABLE, operand, result, setting
from build_rules.compiler.graph import Layer, Reshape, Value


def scatter_nd(node: Node) -> list[Layer]:
    """Each element is the sum of the updates that name it. A computed index outside its axis names none."""
    indices, updates = operand(node, 0, ["int32", "int64"]), operand(node, 1, MOVABLE)
    output = result(node, [updates.dtype], tuple(setting(node, 2, "a shape")))
    *stack, named = indices.shape or (0,)
    if not 0 < named <= len(output.shape) or updates.shape != (*stack, *output.shape[named:]):
        raise Malformed(f"cannot write {updates.value} at {indices.value} into {output.value}")
    if indices.data is not None:
        check_indices(node.name, indices.data, np.array(output.shape[:named]), may_be_negative=False)
    where = replace(indices.value, shape=(math.prod(stack), named), data=None)
    what = replace(updates.value, shape=(math.prod(stack), *output.shape[named:]), data=None)
    *layers, total = _sums(where, what, output.value)
    return [
        Layer(node.name, Reshape(), (indices.value,), (where,)),
        Layer(node.name, Reshape(), (updates.value,), (what,)),
        *layers,
        replace(total, outputs=(output.value,)),
    ]


def _sums(where: Value, what: Value, output: Value) -> tuple[Layer, ...]:
    from tvm import relax, te, tirx

    from build_rules.compiler.frontends.relax_graph import traced

    count, named = where.shape

    def scatter(indices: Any, updates: Any) -> Any:
        def element(*at: Any) -> Any:
            k = te.reduce_axis((0, count), "k")
            is_named = tirx.all(*(indices[k, axis] == at[axis] for axis in range(named)))
            return te.sum(tirx.Select(is_named, updates(k, *at[named:]), tirx.const(0, what.dtype)), k)

        return te.compute(output.shape, element, "scatter")

    return traced(lambda *inputs: [relax.BlockBuilder.current().call_te(scatter, *inputs)], (where, what)).layers
