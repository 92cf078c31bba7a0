"""Refuses to quantise a float input that holds indices, as that of a Keras Embedding does by default."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from build_rules.base.errors import EdgeError
from build_rules.base.signature import Tensor
from build_rules.model.convert.tflite_edit import builtin_in, indices, unpack
from build_rules.model.samples.values import Array, dequantise, quantise

_OP = schema.BuiltinOperator
_INDEX_TYPES = (schema.TensorType.INT32, schema.TensorType.INT64)


def require_exact_indices(source: Path, inputs: Sequence[Tensor], columns: Sequence[Array], file: str) -> None:
    """`inputs` are those of the quantised model, and `columns` are samples of the float `source`."""
    for is_cast, tensor, column in zip(_cast_to_integers(source), inputs, columns, strict=True):
        if not is_cast or (column != np.trunc(column)).any():
            continue
        if (wrong := column[np.trunc(dequantise(quantise(column, tensor), tensor).astype(np.float32)) != column]).size:
            what = f'the float input "{tensor.name}" holds indices, and int8 would turn {wrong[0]:g} into another'
            fix = 'make it an integer, as with keras.Input(shape, dtype="int32"); or set [quantise] inputs = "float32"'
            raise EdgeError(what, where=file, fix=fix)


def _cast_to_integers(source: Path) -> list[bool]:
    """Say for each input whether the model casts it to integers."""
    model = unpack(source.read_bytes())
    graph, cast = model.subgraphs[0], set()
    for node in reversed(graph.operators or ()):
        builtin = builtin_in(model, node)
        is_cast = builtin == _OP.CAST and graph.tensors[node.outputs[0]].type in _INDEX_TYPES
        if is_cast or (builtin in (_OP.RESHAPE, _OP.SQUEEZE, _OP.EXPAND_DIMS) and node.outputs[0] in cast):
            cast.add(int(node.inputs[0]))
    return [index in cast for index in indices(graph.inputs)]
