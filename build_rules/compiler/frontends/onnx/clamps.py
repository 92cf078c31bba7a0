"""Make a Relu or a Clip part of the layer before it."""

from collections import Counter
from dataclasses import replace

import numpy as np

from build_rules.compiler import graph
from build_rules.compiler.frontends.onnx.grids import every_code
from build_rules.compiler.graph import Clamp, Filtering, Graph, Layer, Lookup, Operator, Rectify, Reshape, Value


def fuse_clamps(model: Graph) -> Graph:
    """Drop each layer that only clamps, where its input has no other reader and comes from a layer that can clamp."""
    layers = list(model.layers)
    makers: dict[Value, int] = {}  # The index of the layer that writes each value. A view counts as its source.
    for index, layer in enumerate(layers):
        maker = makers.get(layer.inputs[0], index) if isinstance(layer.operator, Reshape) else index
        makers |= dict.fromkeys(layer.outputs, maker)
    read = (value for layer in layers if not isinstance(layer.operator, Reshape) for value in layer.inputs)
    readers = Counter(makers.get(value) for value in (*read, *model.outputs))

    for index, layer in enumerate(layers):
        clamp = _as_clamp(layer)
        if not clamp or (source := makers.get(layer.inputs[0])) is None or readers[source] != 1:
            continue
        if fused := _clamped(layers[source].operator, clamp):
            layers[source] = replace(layers[source], operator=fused)
            layers[index] = replace(layer, operator=Reshape())
    return replace(model, layers=tuple(layers))


def _as_clamp(layer: Layer) -> Clamp | None:
    match layer.operator:
        case Lookup(_, table) if table.dtype == np.int8:
            low, high = int(table[0]), int(table[-1])
            return (low, high) if low <= high and np.array_equal(table, every_code("int8").clip(low, high)) else None
        case Rectify(1, 1, clamp) if layer.inputs[0].has_units_of(layer.outputs[0]):
            return clamp
    return None


def _clamped(operator: Operator, clamp: Clamp) -> Operator | None:
    if isinstance(operator, Filtering):
        return replace(operator, filters=replace(operator.filters, clamp=clamp))
    if isinstance(operator, graph.Add | graph.Subtract | graph.Multiply | graph.Pool):
        return replace(operator, clamp=clamp)
    return None
