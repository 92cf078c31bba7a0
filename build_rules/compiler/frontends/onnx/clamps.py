"""Make a Relu or a Clip part of the layer before it."""

from collections import Counter
from dataclasses import replace

import numpy as np

from build_rules.compiler import graph
from build_rules.compiler.frontends.onnx.grids import EVERY_BYTE
from build_rules.compiler.graph import Graph, Lookup, Operator, Reshape, Value


def fuse_clamps(model: Graph) -> Graph:
    """Drop each lookup that only clamps, where its input has no other reader and comes from a layer that can clamp."""
    layers = list(model.layers)
    makers: dict[Value, int] = {}  # The index of the layer that writes each value. A view counts as its source.
    for index, layer in enumerate(layers):
        maker = makers.get(layer.inputs[0], index) if isinstance(layer.operator, Reshape) else index
        makers |= dict.fromkeys(layer.outputs, maker)
    read = (value for layer in layers if not isinstance(layer.operator, Reshape) for value in layer.inputs)
    readers = Counter(makers.get(value) for value in (*read, *model.outputs))

    for index, layer in enumerate(layers):
        if isinstance(layer.operator, Lookup) and (source := makers.get(layer.inputs[0])) is not None:
            table = layer.operator.table
            only_clamps = table.dtype == np.int8 and np.array_equal(table, np.clip(EVERY_BYTE, table[0], table[-1]))
            if only_clamps and readers[source] == 1 and (fused := _clamped(layers[source].operator, table)):
                layers[source] = replace(layers[source], operator=fused)
                layers[index] = replace(layer, operator=Reshape())
    return replace(model, layers=tuple(layers))


def _clamped(operator: Operator, table: graph.Array) -> Operator | None:
    clamp = int(table.min()), int(table.max())
    if isinstance(operator, graph.Conv | graph.TransposeConv | graph.Dense):
        return replace(operator, filters=replace(operator.filters, clamp=clamp))
    if isinstance(operator, graph.Add | graph.Subtract | graph.Multiply | graph.Pool):
        return replace(operator, clamp=clamp)
    return None
