"""Divides the calibration samples among the recipe's steps, which each take only as many as they have time for."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from build_rules.base.progress import Item, track
from build_rules.model.quantise.network import Network, Sample
from build_rules.model.quantise.simulation import Simulation, is_real
from build_rules.model.samples.values import spread

FEWEST_TO_FIT = 8  # With fewer samples, too few could be held out to show that a step helps.
# Work is counted in multiply-accumulates, of which one core does about 2e10 a second. A clock would make the result
# depend on the machine.
_ELEMENT_WORK, _NODE_WORK = 50, 500_000
_FITTING_WORK, _RANKING_WORK = 6e10, 4e11


@dataclass(frozen=True)
class Subset:
    """Some of the samples. Each pass over them says how far it is."""

    samples: Sequence[Sample]
    positions: Sequence[int]

    def __len__(self) -> int:
        return len(self.positions)

    def each(self, doing: str) -> Iterator[Sample]:
        return (self.samples[position] for position in logged(self.positions, f"{doing}: sample"))

    def at_most(self, count: int) -> "Subset":
        return Subset(self.samples, [self.positions[at] for at in spread(len(self), count)] if self else [])


@dataclass(frozen=True)
class Subsets:
    every: Subset  # For the least and greatest values.
    counted: Subset  # For the histograms: all but those held out, or a rare large sample would be clipped unseen.
    fitted: Subset  # For the weights.
    held_out: Subset  # To judge those. It is empty if there are too few samples.
    probes: Subset  # To rank the tensors.


def subsets(network: Network, samples: Sequence[Sample]) -> Subsets:
    elements = sum(array.size for array in Simulation(network).values(samples[0]).values() if is_real(array))
    work = _ELEMENT_WORK * (elements + 1) + sum(node.macs + _NODE_WORK for node in network.nodes)
    most = int(np.clip(_FITTING_WORK / work, 48, 1024))
    every = Subset(samples, range(len(samples)))
    held_out = Subset(samples, []) if len(every) < FEWEST_TO_FIT else every.at_most(min(len(every), most) // 4)
    counted = Subset(samples, np.setdiff1d(every.positions, held_out.positions).tolist())
    fitted = counted.at_most(most)
    probes = fitted.at_most(int(np.clip(2 * _RANKING_WORK / work / (len(network.scales) + 1), 2, 32)))
    return Subsets(every, counted, fitted, held_out, probes)


def logged(items: Sequence[Item], doing: str) -> Iterator[Item]:
    """Yield the items with a progress bar, and print up to ten lines about them for the step's log."""
    for done, item in enumerate(track(items, doing)):
        if done % (len(items) // 10 + 1) == 0:
            print(f"{doing} {done + 1} of {len(items)}", flush=True)
        yield item
