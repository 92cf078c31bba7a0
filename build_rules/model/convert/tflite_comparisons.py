"""Rewrites the quantised comparisons that no interpreter gets right: those with a scale of 1 or more."""

import copy
import math

from ai_edge_litert import schema_py_generated as schema

from build_rules.model.convert.tflite_edit import (
    add_tensor,
    builtin_in,
    indices,
    operator_code,
    pack,
    unpack,
)

_OP = schema.BuiltinOperator
_COMPARISONS = {_OP.EQUAL, _OP.NOT_EQUAL, _OP.LESS, _OP.LESS_EQUAL, _OP.GREATER, _OP.GREATER_EQUAL}


def with_fine_comparisons(content: bytes) -> bytes:
    """Divide both sides by a power of two. Otherwise TFLite Micro aborts the process, and LiteRT answers wrongly."""
    model = unpack(content)
    changes = [
        _refine(model, graph, operator)
        for graph in model.subgraphs
        for operator in list(graph.operators or ())
        if builtin_in(model, operator) in _COMPARISONS
    ]
    return pack(model) if any(changes) else content


def _refine(model: schema.ModelT, graph: schema.SubGraphT, comparison: schema.OperatorT) -> bool:
    sides = indices(comparison.inputs)
    units = [graph.tensors[side].quantization for side in sides]
    scales = [float(each.scale[0]) for each in units if each and each.scale is not None and len(each.scale)]
    if len(scales) != 2 or max(scales) < 1:
        return False
    comparison.inputs = []
    for side, scale in zip(sides, scales, strict=True):
        finer = copy.deepcopy(graph.tensors[side])
        finer.buffer, finer.quantization.scale = 0, [scale / 2 ** math.frexp(max(scales))[1]]
        comparison.inputs.append(add_tensor(graph, finer))
        # MAXIMUM ignores scales, so this copies the stored integers.
        relabel = schema.OperatorT(operator_code(model, _OP.MAXIMUM), [side, side], comparison.inputs[-1:])
        graph.operators.insert(graph.operators.index(comparison), relabel)
    return True
