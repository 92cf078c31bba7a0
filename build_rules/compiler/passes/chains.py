"""Replace a run of layers by a Chain. This is not in PASSES, since only the memory plan knows which runs need it."""

from collections.abc import Sequence
from dataclasses import replace

from build_rules.compiler.graph import Chain, Graph, Layer, Reshape, Value
from build_rules.compiler.kernels.rows.chain import Pipeline
from build_rules.compiler.passes.check import check
from build_rules.compiler.walk import owners

_MOST_NAMES = 3


def chain_of(pipeline: Pipeline) -> Layer:
    layers, made = tuple(x.work.layer for x in pipeline.members), [member.result for member in pipeline.members]
    inputs = dict.fromkeys(value for member in pipeline.members for value in member.sources if value not in made)
    names = [layer.name for layer in layers]
    if len(names) > _MOST_NAMES:
        names[1:-1] = [f"{len(names) - 2} more layers"]
    return Layer(", ".join(names), Chain(layers), tuple(inputs), tuple(x for x in made if x in pipeline.outputs))


def with_chains(graph: Graph, chains: Sequence[Layer]) -> Graph:
    """Put each chain where its last layer was. A view of its outputs follows it, and one of its inner tensors goes."""
    owner = owners(graph)
    chain_at = {
        x.outputs[0]: chain for chain in chains if isinstance(chain.operator, Chain) for x in chain.operator.layers
    }
    layers, waiting, placed = list[Layer](), list[Layer](), set[Value]()
    for layer in graph.layers:
        made = owner.get(layer.outputs[0], layer.outputs[0]) if layer.outputs else None
        if made is None or not (chain := chain_at.get(made)) or made in placed:
            layers.append(layer)
        elif isinstance(layer.operator, Reshape):
            waiting += [layer] * (made in chain.outputs)
        elif made is chain.outputs[-1]:
            layers += [chain, *waiting]
            waiting.clear()
            placed.update(chain.outputs)
    chained = replace(graph, layers=tuple(layers))
    check(chained, after="making chains")
    return chained
