"""Finds the nodes around an FFT that must stay float. The bins of a spectrum span far more than 8 or 16 bits.

They reach from the samples to the first layer, which is the first product with weights of both signs: a filter bank
has none below zero.
"""

from collections.abc import Hashable, Sequence
from typing import Literal, NamedTuple

from build_rules.model.samples.values import Array


class Step(NamedTuple):
    kind: Literal["fft", "arithmetic", "layer"]  # "arithmetic" includes moves, reductions and filter banks.
    inputs: Sequence[Hashable]
    outputs: Sequence[Hashable]


def is_filter_bank(weights: Array | None) -> bool:
    return weights is not None and bool((weights >= 0).all())


def around_ffts(steps: Sequence[Step]) -> set[int]:
    """Return the positions of those nodes, in a graph whose nodes are in the order in which they run."""
    found, before, after = set[int](), set[Hashable](), set[Hashable]()
    for at, (kind, inputs, outputs) in reversed(list(enumerate(steps))):
        if kind == "fft" or (kind == "arithmetic" and before.intersection(outputs)):
            found.add(at)
            before.update(inputs)
    for at, (kind, inputs, outputs) in enumerate(steps):
        if kind == "fft" or (kind == "arithmetic" and after.intersection(inputs)):
            found.add(at)
            after.update(outputs)
    return found
