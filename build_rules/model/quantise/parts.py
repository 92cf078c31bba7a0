"""Divides each output into parts that are judged apart, so that large values cannot hide the loss of small ones.

A part is an operand of the concatenations that end in the output. If its channels differ much in size, each is a part.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from build_rules.model.quantise.network import Network, Node
from build_rules.model.quantise.ranges import Range
from build_rules.model.quantise.simulation import Simulation, is_real
from build_rules.model.quantise.subsets import Subset
from build_rules.model.samples.values import Array

_MIXED = 16  # Beside values so many times as large, a part has fewer than 16 of an int8's 256 steps.
_MIXED_CHANNELS = 32  # The same ratio for the channels of one layer, which differ more by chance.
_FEWEST_VALUES = 8  # The size of a channel is judged only if it has this many values.
_FEW_CHANNELS = 24  # With no more than this, each channel is taken for a separate quantity, such as a coordinate.
_SCORES = ("logistic", "sigmoid", "softmax")  # Their results may reach 1, even if none did in calibration.


@dataclass(frozen=True)
class MixedJoin:
    node: Node
    small: Range
    whole: Range


@dataclass(frozen=True, eq=False)
class Output:
    name: str
    parts: Array  # The number of each element's part.
    joins: tuple[MixedJoin, ...]
    has_mixed_channels: bool


def outputs_of(network: Network, ranges: Mapping[str, Range], samples: Subset) -> list[Output]:
    """Describe each output that holds floats."""
    names = [name for name in dict.fromkeys(network.outputs) if name in ranges]
    peaks: dict[str, Array] = {leaf: np.zeros(()) for name in names for leaf in _leaves(network, name)}
    for sample in samples.each("measuring outputs"):
        values = Simulation(network).values(sample)
        for leaf, peak in peaks.items():
            size = np.abs(np.nan_to_num(values[leaf], posinf=0, neginf=0) if is_real(values[leaf]) else peak)
            peaks[leaf] = np.maximum(size, peak) if size.shape == peak.shape else size
    return [_output(network, name, ranges, peaks, len(samples)) for name in names]


def _output(network: Network, name: str, ranges: Mapping[str, Range], peaks: Mapping[str, Array], count: int) -> Output:
    numbers: dict[str, Array] = {}
    first, has_mixed_channels = 0, False
    for leaf in dict.fromkeys(_leaves(network, name)):
        channels = np.zeros(()) if _are_scores(network, leaf) else _mixed_channels(peaks[leaf], count)
        numbers[leaf] = np.broadcast_to(first + channels, peaks[leaf].shape).astype(np.float32)
        first, has_mixed_channels = first + channels.size, has_mixed_channels or channels.size > 1
    joins = []
    for node in _tail(network, name):
        numbers |= zip(node.outputs, node.run([numbers[each] for each in node.inputs]), strict=True)
        if node.role == "join":
            leaves = _leaves(network, node.outputs[0])
            sizes = [(0.0, 1.0) if _are_scores(network, leaf) else ranges[leaf] for leaf in leaves]
            small, whole = min(filter(_span, sizes), key=_span, default=(0.0, 0.0)), ranges[node.outputs[0]]
            if _MIXED * _span(small) < _span(whole):
                joins.append(MixedJoin(node, small, whole))
    return Output(name, np.unique(numbers[name].ravel(), return_inverse=True)[1], tuple(joins), has_mixed_channels)


def _tail(network: Network, name: str) -> Sequence[Node]:
    """Return the nodes that only rearrange values on their way to a tensor, in order."""
    needed, tail = {name}, []
    for node in reversed(network.nodes):
        if node.role != "other" and needed.intersection(node.outputs):
            needed.update(node.inputs)
            tail.append(node)
    return tail[::-1]


def _leaves(network: Network, name: str) -> Iterator[str]:
    tail = _tail(network, name)
    made = {result for node in tail for result in node.outputs}
    return (each for each in (*(x for node in tail for x in node.inputs), name) if each not in made)


def _are_scores(network: Network, name: str) -> bool:
    return any(name in node.outputs and node.operator.lower() in _SCORES for node in network.nodes)


def _span(ends: Range) -> float:
    return ends[1] - ends[0]


def _mixed_channels(peaks: Array, count: int) -> Array:
    """Number the channels if some are far smaller than the largest, else return 0. They may come first or last."""
    axes = [axis for axis, size in enumerate(peaks.shape) if size > 1]
    for axis in axes[-1:] + axes[:1]:
        sizes = peaks.max(tuple(other for other in range(peaks.ndim) if other != axis), keepdims=True)
        small = np.count_nonzero((sizes > 0) & (_MIXED_CHANNELS * sizes < sizes.max()))
        # Among many features, as in a recurrent state, some are always nearly dead.
        if (
            small >= (1 if sizes.size <= _FEW_CHANNELS else sizes.size / 2)
            and count * peaks.size >= _FEWEST_VALUES * sizes.size
        ):
            return np.arange(sizes.size).reshape(sizes.shape)
    return np.zeros(())
