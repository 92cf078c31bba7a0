"""Which layers decide the size of the arena. Only those need to spare RAM."""

from itertools import accumulate

from build_rules.compiler.graph import Graph, Reshape, Value


def spare_bytes(graph: Graph) -> list[int]:
    """For each layer, scratch space that it can take while it stays below what another layer is sure to need."""
    owners: dict[Value, Value] = {}  # A view has the bytes of another value.
    first = dict.fromkeys(graph.inputs, -1)
    last: dict[Value, int] = {}
    for at, layer in enumerate(graph.layers):
        last |= {owners.get(value, value): at for value in layer.inputs}
        if isinstance(layer.operator, Reshape):
            owners[layer.outputs[0]] = owners.get(layer.inputs[0], layer.inputs[0])
        else:
            first |= dict.fromkeys(layer.outputs, at)
    last |= {owners.get(value, value): len(graph.layers) for value in graph.outputs}
    for state in graph.state:
        first.pop(state.value, None)

    # In a layer an output may share bytes with an input. Between two layers every value has its own.
    made, spent = ([0] * (len(graph.layers) + 2) for _ in range(2))  # Bytes that come and go just before each layer.
    for value, born in first.items():
        made[born + 1] += value.bytes
        spent[last.get(value, born) + 1] += value.bytes
    before = list(accumulate(more - less for more, less in zip(made, spent, strict=True)))
    peak = max(before[:-1])
    return [peak - before[at] - made[at + 1] for at in range(len(graph.layers))]
