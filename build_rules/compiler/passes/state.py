"""Spare the copies of state that a model makes only to read them."""

from collections.abc import Sequence
from dataclasses import replace

from build_rules.compiler.graph import Copy, Graph, Layer, Reshape, Scan, Value


def read_in_place(graph: Graph) -> Graph:
    """Turn a copy of state into a view of it, where the state does not change until the last use of the copy."""
    state = {each.value for each in graph.state}
    layers = list(graph.layers)
    for at, layer in enumerate(layers):
        reads_state = isinstance(layer.operator, Copy) and layer.inputs[0] in state and layer.outputs[0] not in state
        if reads_state and not _outlives_its_source(layer, layers[at + 1 :], graph.outputs):
            layers[at] = replace(layer, operator=Reshape())
    return replace(graph, layers=tuple(layers))


def _outlives_its_source(copy: Layer, later: Sequence[Layer], outputs: Sequence[Value]) -> bool:
    views, stale = set(copy.outputs), False
    for layer in later:
        parts = layer.operator.layers if isinstance(layer.operator, Scan) else (layer,)
        stale |= any(copy.inputs[0] in part.outputs for part in parts)
        if views.intersection(layer.inputs):
            if stale:
                return True
            if isinstance(layer.operator, Reshape):
                views.update(layer.outputs)
    return bool(views.intersection(outputs))  # An output must also outlive a reset.
