"""Remove a copy of a state tensor when its readers can use the original."""

from dataclasses import replace

from build_rules.compiler.graph import Copy, Graph, Reshape, Value
from build_rules.compiler.isa import Isa
from build_rules.compiler.walk import changing, flattened, owners
from build_rules.project.schema import Preference


def read_in_place(graph: Graph, isa: Isa, prefer: Preference) -> Graph:
    """Turn a Copy of state into a view of it, if the state is not written before the copy's last reader ends."""
    state, rewritten, owner = {each.value for each in graph.state}, changing(graph), owners(graph)
    # An output must stay a copy, because it must not change on a reset.
    last_read = {owner.get(value, value): len(graph.layers) for value in graph.outputs}
    next_write: dict[Value, int] = dict.fromkeys(state, len(graph.layers))
    layers = list(graph.layers)
    for at, layer in reversed(list(enumerate(layers))):
        if isinstance(layer.operator, Copy):
            (source,), (copy,) = layer.inputs, layer.outputs
            if source in state and copy not in rewritten and last_read.get(copy, at) < next_write[source]:
                layers[at] = replace(layer, operator=Reshape())
        for value in layer.inputs:
            last_read.setdefault(owner.get(value, value), at)
        next_write |= {value: at for part, _ in flattened([layer]) for value in part.outputs if value in state}
    return replace(graph, layers=tuple(layers))
