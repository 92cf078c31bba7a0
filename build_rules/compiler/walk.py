"""Functions that look inside a graph's layers, and follow its values through them."""

from collections import Counter
from collections.abc import Iterable, Iterator, Set
from dataclasses import replace

from build_rules.compiler.graph import (
    Fused,
    Graph,
    If,
    Layer,
    Reshape,
    Scan,
    Update,
    Value,
    While,
)


def unfused(layer: Layer) -> tuple[Layer, tuple[Layer, ...]]:
    """A fused layer's first part and its followers. Any other layer is its own first part."""
    return (layer.operator.first, layer.operator.followers) if isinstance(layer.operator, Fused) else (layer, ())


def bodies(layer: Layer) -> tuple[tuple[Layer, ...], ...]:
    """The lists of layers within a loop or a branch. Any other layer has none."""
    match layer.operator:
        case Scan(layers):
            return (layers,)
        case While(test, _, layers):
            return test, layers
        case If(_, then, otherwise):
            return then, otherwise
    return ()


Nesting = tuple[Layer, ...]  # The loops and branches around a layer, from the outermost.


def flattened(layers: Iterable[Layer], around: Nesting = ()) -> Iterator[tuple[Layer, Nesting]]:
    """Each layer in the order of the program's text, with a loop or a branch replaced by its bodies."""
    for layer in layers:
        if not bodies(layer):
            yield layer, around
        for body in bodies(layer):
            yield from flattened(body, (*around, layer))


def changing(graph: Graph) -> set[Value]:
    """The state and the variables. Every other value is written once."""
    found = {each.value for each in graph.state}
    for layer, around in flattened(graph.layers):
        found.update(layer.outputs if isinstance(layer.operator, Update) else ())
        for outer in around:
            found.update(outer.outputs[len(outer.operator.results) if isinstance(outer.operator, Scan) else 0 :])
    return found


def owners(graph: Graph) -> dict[Value, Value]:
    """For each view, the value that owns its bytes. A view is the output of a Reshape."""
    found: dict[Value, Value] = {}
    for layer, _ in flattened(graph.layers):
        if isinstance(layer.operator, Reshape):
            found[layer.outputs[0]] = found.get(layer.inputs[0], layer.inputs[0])
    return found


def read_once(graph: Graph) -> set[Value]:
    """The values that exactly one layer reads, and that are neither outputs of the model nor state."""
    readers = Counter(value for layer in graph.layers for value in layer.inputs)
    seen = {*graph.outputs, *(state.value for state in graph.state)}
    return {value for value, count in readers.items() if count == 1} - seen


def unstable_values(graph: Graph) -> set[Value]:
    """State, variables and their views. A later layer may overwrite these, so a read of them must not be moved."""
    found = changing(graph)
    return found | {view for view, owner in owners(graph).items() if owner in found}


def with_layers(graph: Graph, layers: Iterable[Layer], without: Set[Value]) -> Graph:
    """The graph with other layers, less those that write a value in `without`."""
    return replace(graph, layers=tuple(layer for layer in layers if without.isdisjoint(layer.outputs)))
