"""The arithmetic of a normalisation, `gain * x + shift`, that comes before a model's first layer."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from build_rules.model.quantise.network import Sample
from build_rules.model.samples.values import Array

MOST_RATIO = 4  # Between the sizes of two features that share a scale. Each doubling costs the smaller one a bit.
_MOST_SHIFT = 8  # The error of each rounded weight is multiplied by the shift, which is in standard deviations.
_FEWEST_STEPS = 64  # The quantisation steps that the smallest feature of an int16 input must span.


def can_fold(gain: Array, shift: Array) -> bool:
    """Whether a layer's int8 weights, which have one scale for all the input's channels, can take these over."""
    sizes = np.abs(gain)
    return bool(0 < sizes.max() <= MOST_RATIO * sizes.min() < np.inf and np.abs(shift).max() <= _MOST_SHIFT)


def folded(weights: Array, bias: Array, gain: Array, shift: Array) -> tuple[Array, Array]:
    """Return the weights and the bias that read `x` itself. They are as in `Filters`, and the terms by input channel.

    The layer must not pad, unless the shift is 0: its padding would now stand for another value.
    """

    def by_filter(terms: Array) -> Array:
        by_group = terms.reshape(-1, *[1] * (weights.ndim - 2), weights.shape[-1])
        return by_group.repeat(len(weights) // len(by_group), axis=0)

    added = (weights * by_filter(shift)).reshape(len(weights), -1).sum(axis=1)
    return (weights * by_filter(gain)).astype(np.float32), (bias + added).astype(np.float32)


def narrowest_type(samples: Sequence[Sample], position: int) -> Literal["int8", "int16", "float32"]:
    """Return the type in which one scale serves all the features of an input, however they differ in size."""
    lows = highs = np.asarray(samples[0][position])
    for sample in samples:
        lows, highs = np.minimum(lows, sample[position]), np.maximum(highs, sample[position])
    spans = np.asarray(highs - lows)
    if not spans.any():
        return "float32"
    smallest, low, high = spans[spans > 0].min(), lows.min(initial=0), highs.max(initial=0)
    if high - low <= MOST_RATIO * smallest:
        return "int8"
    return "int16" if _FEWEST_STEPS * 2 * max(-low, high) / 32767 <= smallest else "float32"
