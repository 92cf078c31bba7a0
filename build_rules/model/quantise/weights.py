"""Rounds a layer's weights to int8, either each to the nearest, or so that the layer gives the outputs it should."""

import numpy as np

from build_rules.model.quantise.network import Weights
from build_rules.model.samples.values import Array

_LARGEST_BIAS = 2**27  # In units of the sum. The kernels are fastest below 2^28, and a fit may still move the bias.
_BLOCK = 512  # So many of a filter's elements are solved together. The time would otherwise grow with their cube.
# The ridge, as a share of an input's energy, is _DAMPING plus a multiple of the elements for each row of data.
_DAMPING, _FIT_HOLD, _ROUNDING_HOLD = 0.01, 10, 0.25
_SHARED_ENERGY = 0.1  # The energy is mostly each input's own, or a few large inputs would hold all the others still.
_MOST_GAIN = 1.1


def nearest(weights: Array, bias: Array, input_scale: float) -> Weights:
    """`weights` has the output channels first. `input_scale` is 0 if the layer reads floats."""
    rows = weights.reshape(len(weights), -1)
    scales = _scales(rows, bias, input_scale)
    integers = np.rint(rows / scales[:, None]).clip(-127, 127).astype(np.int8)
    return Weights(integers.reshape(weights.shape), scales, bias.astype(np.float32))


def fitted(weights: Array, input_scale: float, taps: Array, wanted: Array, is_last: bool) -> Weights:
    """Return the weights that take `taps` nearest to `wanted`, held near the float ones by a ridge.

    `taps` is what the filters read, by group, row and element; it is overwritten. `wanted` is by group, row and filter.
    `is_last` says that no later layer could make up for this one.
    """
    groups, rows, size = taps.shape
    start = weights.reshape(groups, -1, size).transpose(0, 2, 1).astype(np.float64)
    mean_tap, mean_wanted = (array.mean(1, np.float64, keepdims=True) for array in (taps, wanted))
    taps -= mean_tap.astype(np.float32)
    energy = np.einsum("gre,gre->g", taps, taps, dtype=np.float64)[:, None, None] / size
    energy[energy == 0] = 1  # The inputs are constant, so only the bias can be fitted.
    missing = (wanted - mean_wanted).astype(np.float32) - taps @ start.astype(np.float32)
    blocks = [slice(at, at + _BLOCK) for at in range(0, size, _BLOCK)]

    def gram(block: slice, hold: float) -> Array:
        products = (taps[..., block].transpose(0, 2, 1) @ taps[..., block]).astype(np.float64)
        energies = (_SHARED_ENERGY * energy + (1 - _SHARED_ENERGY) * products) * np.eye(products.shape[1])
        return np.asarray(products + (_DAMPING + hold * size / rows) * energies)

    solved = start.copy()
    for block in blocks:  # Each block makes up for what those before it left.
        change = np.linalg.solve(gram(block, _FIT_HOLD), taps[..., block].transpose(0, 2, 1) @ missing)
        solved[:, block] += change
        missing -= taps[..., block] @ change.astype(np.float32)
    if is_last:
        # Least squares draws the results towards their mean, and so a detector's scores below its threshold. To undo
        # all of that would add boxes, so half is undone.
        centred = wanted - mean_wanted
        gains = (centred**2).sum(1, keepdims=True) / (centred * (centred - missing)).sum(1, keepdims=True)
        solved *= np.nan_to_num(np.sqrt(gains), nan=1).clip(1, _MOST_GAIN)
    by_filter = solved.transpose(0, 2, 1).reshape(len(weights), size)
    scales = _scales(by_filter, (mean_wanted - mean_tap @ solved).ravel(), input_scale)
    steps = solved / scales.reshape(groups, 1, -1)
    integers = np.concatenate([_rounded_in_turn(steps[:, each], gram(each, _ROUNDING_HOLD)) for each in blocks], 1)
    bias = (mean_wanted - mean_tap @ (integers * scales.reshape(groups, 1, -1))).ravel().astype(np.float32)
    return Weights(integers.transpose(0, 2, 1).reshape(weights.shape).astype(np.int8), scales, bias)


def _scales(rows: Array, bias: Array, input_scale: float) -> Array:
    """Training can leave a channel whose weights are so small that, at their scale, its bias would overflow."""
    for_bias = np.abs(bias) / (input_scale * _LARGEST_BIAS) if input_scale else 0
    scales = np.maximum(np.abs(rows).max(axis=1, initial=0) / 127, for_bias)
    scales = np.maximum(scales, scales.max() * 1e-6)
    return np.where(scales > 1e-30, scales, 1 / 127).astype(np.float32)


def _rounded_in_turn(steps: Array, gram: Array) -> Array:
    """The weights that are not yet rounded make up for each rounding: GPTQ (Frantar et al., 2022)."""
    spread = np.linalg.cholesky(np.linalg.inv(gram))
    spread /= np.einsum("gii->gi", spread)[:, None, :]
    integers, misses = np.empty_like(steps), np.empty_like(steps)
    for at in range(steps.shape[1]):
        exact = steps[:, at] - (spread[:, at : at + 1, :at] @ misses[:, :at])[:, 0]
        integers[:, at] = np.rint(exact).clip(-127, 127)
        misses[:, at] = exact - integers[:, at]
    return integers
