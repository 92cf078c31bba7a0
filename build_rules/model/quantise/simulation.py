"""Runs a network in float, with some tensors rounded and some weights replaced, as the quantised model would."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from build_rules.model.quantise.network import Choice, Grid, Network, Node, Run, Sample
from build_rules.model.samples.values import Array

Values = dict[str, Array]  # One sample's tensors, by name.


@dataclass(frozen=True)
class Simulation:
    """With no grids and no runs, this is the float model."""

    network: Network
    grids: Mapping[str, Grid] = field(default_factory=dict)  # By the name of a tensor.
    runs: Mapping[Node, Run] = field(default_factory=dict)  # These take the place of the nodes' own.

    @classmethod
    def of(cls, network: Network, choice: Choice) -> "Simulation":
        grids = {tensor: choice.grid(scale.name) for scale in network.scales for tensor in scale.tensors}
        weighted = ((node, node.filters, choice.weights[node.name]) for node in network.nodes if node.filters)
        return cls(network, grids, {node: filters.run_with(new.real, new.bias) for node, filters, new in weighted})

    def values(self, sample: Sample) -> Values:
        values = self.stored(self.network.inputs, [np.asarray(array) for array in sample])
        for node in self.network.nodes:
            values |= self.step(node, [values[name] for name in node.inputs])
        return values

    def values_from(self, floats: Values) -> Values:
        """The same, from the float model's values. Only the nodes that the rounding reaches are run again."""
        changed: Values = {}
        for node in (None, *self.network.nodes):
            if node and not changed.keys().isdisjoint(node.inputs):
                changed |= self.step(node, [changed.get(name, floats[name]) for name in node.inputs])
            elif names := [name for name in (node.outputs if node else self.network.inputs) if name in self.grids]:
                changed |= self.stored(names, [floats[name] for name in names])
        return floats | changed

    def step(self, node: Node, inputs: Sequence[Array]) -> Values:
        return self.stored(node.outputs, self.runs.get(node, node.run)(inputs))

    def stored(self, names: Iterable[str], arrays: Iterable[Array]) -> Values:
        pairs = zip(names, arrays, strict=True)
        return {name: self.grids[name].rounded(array) if name in self.grids else array for name, array in pairs}


def is_real(value: object) -> bool:
    """Whether a value is a tensor of floats. A node may also give integers, text or a sequence."""
    return isinstance(value, np.ndarray) and value.dtype.kind == "f"
