"""Measures how far a simulated model is from the float one, as noise over signal, in units of variance."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from build_rules.model.quantise.network import Network
from build_rules.model.quantise.parts import Output
from build_rules.model.quantise.simulation import Simulation, Values, is_real
from build_rules.model.quantise.subsets import Subset
from build_rules.model.samples.values import Array

_LEAST_SIGNAL = 0.05  # As a share of a part's largest value. Without it, a part that hardly varies would decide alone.
_PEAK = 0.5  # A peak is at least this share as far from its part's mean as the farthest value is.
# A step is dropped if it makes one output's peaks this much worse, and leaves them this bad, whatever else it gains.
_WORSE, _BAD = 1.5, 0.05


@dataclass(frozen=True)
class Noise:
    """Each array has one figure for each tensor that is watched: the outputs, and the results of the last layers."""

    overall: Array  # The mean over the tensor's parts.
    # The same for the rare large values alone. Background fills a detector's output, so one that has fallen silent can
    # look good overall.
    peaks: Array

    @property
    def total(self) -> float:
        return float((self.overall.sum() + self.peaks.sum()) / max(len(self.overall), 1))

    def is_better_than(self, other: "Noise") -> bool:
        return self.total < other.total and not (self.peaks > np.maximum(_WORSE * other.peaks, _BAD)).any()


class _Watched:
    """One tensor's statistics over the float model's samples, for each of its parts."""

    def __init__(self, name: str, parts: Array | None) -> None:
        self.name, self._parts = name, parts
        size = 1 if parts is None else int(parts.max(initial=0)) + 1
        self._counts, self._sums, self._squares, self._lows, self._highs = np.zeros((5, size))

    def learn(self, exact: Array) -> None:
        values, parts = self._flat(exact)
        self._counts += self._by_part(parts, None)
        self._sums += self._by_part(parts, values)
        self._squares += self._by_part(parts, values**2)
        np.minimum.at(self._lows, parts, values)
        np.maximum.at(self._highs, parts, values)

    def sums(self, exact: Array, ours: Array) -> Array:
        """For each part: the squared error, that at the peaks, and the peaks' squared distance from the mean."""
        values, parts = self._flat(exact)
        errors = (self._flat(ours)[0] - values) ** 2 if ours.shape == exact.shape else values**2
        means = self._sums / np.maximum(self._counts, 1)
        distances = np.abs(values - means[parts])
        is_peak = distances >= _PEAK * np.maximum(self._highs - means, means - self._lows)[parts]
        peaks = (self._by_part(parts[is_peak], each[is_peak]) for each in (errors, distances**2))
        return np.stack([self._by_part(parts, errors), *peaks])

    def noise(self, sums: Array) -> tuple[float, float]:
        variation = self._squares - self._sums**2 / np.maximum(self._counts, 1)
        signal = np.maximum(variation, self._counts * (_LEAST_SIGNAL * np.maximum(self._highs, -self._lows)) ** 2)
        pairs = (sums[0], signal), (sums[1], sums[2])
        overall, peaks = (float(np.mean(x[y > 0] / y[y > 0])) if y.any() else 0.0 for x, y in pairs)
        return overall, peaks

    def _flat(self, array: Array) -> tuple[Array, Array]:
        values = np.nan_to_num(array.ravel().astype(np.float64), posinf=0, neginf=0)
        is_divided = self._parts is not None and self._parts.size == values.size
        return values, self._parts if self._parts is not None and is_divided else np.zeros(values.size, np.intp)

    def _by_part(self, parts: Array, values: Array | None) -> Array:
        return np.bincount(parts, values, len(self._counts))


class Judge:
    def __init__(self, network: Network, outputs: Sequence[Output], samples: Subset) -> None:
        self._exact, self._samples = Simulation(network), samples
        # An output may hide the noise before it, as a softmax does that is sure of every sample.
        last = [node.outputs[0] for node in network.nodes if node.macs and network.inner.isdisjoint(node.outputs)]
        parts: dict[str, Array | None] = {**dict.fromkeys(last), **{each.name: each.parts for each in outputs}}
        self._watched = [_Watched(*entry) for entry in parts.items()]
        for sample in samples.each("running the float model"):
            values = self._exact.values(sample)
            self._watched = [each for each in self._watched if is_real(values[each.name])]
            for each in self._watched:
                each.learn(values[each.name])

    def noises(self, simulations: Sequence[Simulation], doing: str) -> list[Noise]:
        totals: list[list[Array]] = [[np.zeros(())] * len(self._watched) for _ in simulations]
        for sample in self._samples.each(doing):
            exact = self._exact.values(sample)
            for total, simulation in zip(totals, simulations, strict=True):
                ours = simulation.values(sample) if simulation.runs else simulation.values_from(exact)
                total[:] = map(np.add, total, self._sums(exact, ours))
        figures = ([each.noise(sums) for each, sums in zip(self._watched, total, strict=True)] for total in totals)
        return [Noise(*np.reshape(each, (-1, 2)).T) for each in figures]

    def _sums(self, exact: Values, ours: Values) -> Iterable[Array]:
        return (each.sums(exact[each.name], ours[each.name]) for each in self._watched)
