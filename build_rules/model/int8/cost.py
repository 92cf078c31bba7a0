"""Estimates what int16 costs, on a plain 32-bit CPU. A target's own steps give its exact figures."""

from collections.abc import Mapping, Set

import numpy as np

from build_rules.model.int8.findings import Cost, Widening
from build_rules.model.quantise.network import Network, Sample
from build_rules.model.quantise.outcome import Outcome
from build_rules.model.quantise.simulation import Simulation

# Instructions, by the bytes of an element. They are fitted to MLPerf Tiny's ResNet and vww on an emulated ESP32-C3.
_FOR_A_PRODUCT = {1: 2.3, 2: 2.6}
_FOR_A_RESULT = {1: 20, 2: 24}


def widening(outcome: Outcome, sample: Sample) -> Widening | None:
    wide = {layer.name for layer in outcome.layers if layer.is_wide}
    if not wide or not outcome.network:
        return None
    with np.errstate(all="ignore"):
        sizes = {name: getattr(value, "size", 0) for name, value in Simulation(outcome.network).values(sample).items()}
    return Widening(outcome.wide_macs, _cost(outcome.network, sizes, wide), _cost(outcome.network, sizes, set()))


def _cost(network: Network, sizes: Mapping[str, int], wide: Set[str]) -> Cost:
    widths = {name: 2 if scale.name in wide else 1 for name, scale in network.scale_of.items()}
    rounded = [name for scale in network.scales for name in scale.tensors]
    products = sum(node.macs * _FOR_A_PRODUCT[widths.get(node.inputs[0], 1)] for node in network.nodes if node.macs)
    results = sum(sizes[name] * _FOR_A_RESULT[widths[name]] for name in rounded if name not in network.inputs)
    # A result that goes straight into an activation function is never stored.
    kept = [name for name in rounded if not network.scale_of[name].seen_through]
    return Cost(round(products + results), _peak(network, {name: sizes[name] * widths[name] for name in kept}))


def _peak(network: Network, stored: Mapping[str, int]) -> int:
    """Return the most bytes that are in use at once. A tensor that is not `stored` keeps its operands in use."""
    roots = {name: {name} for name in network.inputs}
    first, last = dict.fromkeys(network.inputs, 0), dict.fromkeys(network.inputs, 0)
    for at, node in enumerate(network.nodes):
        read = {root for name in node.inputs for root in roots.get(name, ())}
        roots |= {name: {name} if name in stored else read for name in node.outputs}
        first |= dict.fromkeys(node.outputs, at)
        last |= dict.fromkeys((*read, *node.outputs), at)
    last |= {root: len(network.nodes) for name in network.outputs for root in roots.get(name, ())}
    changes = np.zeros(len(network.nodes) + 2, np.int64)
    for name, size in stored.items():
        changes[[first[name], last[name] + 1]] += size, -size
    return int(changes.cumsum().max())
