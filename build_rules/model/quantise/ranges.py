"""Measures each tensor's range, and chooses the grids."""

from collections.abc import Iterable, Mapping

import numpy as np

from build_rules.model.quantise.network import MASKED, Bits, Grid, Network, Scale
from build_rules.model.quantise.simulation import Simulation, is_real
from build_rules.model.quantise.subsets import Subset
from build_rules.model.samples.values import Array

Range = tuple[float, float]  # It always includes 0.

_BINS = 2048
_SHARES = np.geomspace(1, 0.03, 40)  # How much of each end to try to keep.
_LEAST_GAIN = 0.9  # Clipping risks values that calibration did not see, so it must bring the error below this share.
_MASK_ROOM = 12  # A softmax gives 0, even in int16, for a value so far below all the others.
_SURE, _LOGIT_ROOM = 0.95, 3  # Adding 3 to a logit takes its score from 0.5 to 0.95.
_SMALLEST = 1e-30  # A narrower range counts as empty, since its scale would not be a normal float32.


def grid_for(ends: Range, bits: Bits = 8) -> Grid:
    """int16 is symmetric, and has room for twice the range."""
    low, high = ends
    if high - low < _SMALLEST:
        return Grid(1.0 if bits == 8 else 2.0**-7, 0, bits)
    if bits == 16:
        return Grid(float(np.float32(2 * max(-low, high) / 32767)), 0, 16)
    scale = float(np.float32((high - low) / 255))
    return Grid(scale, min(round(-128 - low / scale), 127))


def widened(ends: Range, array: Array) -> Range:
    """Return a range that also holds the finite values of an array."""
    low, high = float(array.min(initial=ends[0])), float(array.max(initial=ends[1]))
    return (low, high) if np.isfinite(high - low) else widened(ends, array[np.isfinite(array)])


def joined(ranges: Iterable[Range]) -> Range:
    lows, highs = zip((0.0, 0.0), *ranges, strict=True)
    return min(lows), max(highs)


def extremes(network: Network, samples: Subset) -> dict[str, Range]:
    """Return the range of each float tensor."""
    ranges: dict[str, Range] = {}
    masked = {name for scale in network.scales if scale.is_masked for name in scale.tensors}
    for sample in samples.each("measuring ranges"):
        for name, array in Simulation(network).values(sample).items():
            if is_real(array):
                seen = array[array > MASKED] if name in masked else array
                ranges[name] = widened(ranges.get(name, (0.0, 0.0)), seen)
    for name in _unsure_logits(network, ranges):
        low, high = ranges[name]
        ranges[name] = low, high + min(_LOGIT_ROOM, (high - low) / 4)
    return ranges | {name: (ranges[name][0] - _MASK_ROOM, ranges[name][1]) for name in masked}


def _unsure_logits(network: Network, ranges: Mapping[str, Range]) -> set[str]:
    """Find the inputs of each last softmax that was sure of no sample. A clearer sample would saturate them."""
    last = (x for x in network.nodes if x.operator.lower() == "softmax" and network.inner.isdisjoint(x.outputs))
    scales = (network.scale_of.get(x.inputs[0]) for x in last if ranges.get(x.outputs[0], (0, 1))[1] < _SURE)
    return {name for scale in scales if scale and not scale.port for name in scale.tensors}


def full_grids(scales: Iterable[Scale], ranges: Mapping[str, Range], bits: Bits) -> dict[str, Grid]:
    """Return the grids that clip no value that was seen, by the names of the scales."""
    return {
        scale.name: _fixed(scale, bits) or grid_for(joined(ranges[name] for name in scale.tensors), bits)
        for scale in scales
    }


def least_error_grids(network: Network, ranges: Mapping[str, Range], samples: Subset) -> dict[str, Grid]:
    """Return an 8-bit grid for each scale that does better if it clips the rare large values."""
    ends = {scale: joined(ranges[name] for name in scale.tensors) for scale in _may_clip(network)}
    ends = {scale: (low, high) for scale, (low, high) in ends.items() if high - low >= _SMALLEST}
    counts = {scale: np.zeros(_BINS) for scale in ends}
    for sample in samples.each("counting values") if ends else ():
        values = Simulation(network).values(sample)
        for scale, (low, high) in ends.items():
            for name in scale.tensors:
                bins = (values[name].ravel() - np.float32(low)) * np.float32((_BINS - 1) / (high - low)) + 0.5
                counts[scale] += np.bincount(np.fmin(np.fmax(bins, 0), _BINS - 1).astype(np.intp), minlength=_BINS)
    return {scale.name: grid for scale in ends if (grid := _least_error(scale, ends[scale], counts[scale]))}


def _fixed(scale: Scale, bits: Bits) -> Grid | None:
    return next((grid for grid in scale.fixed if grid.bits == bits), None)


def _may_clip(network: Network) -> list[Scale]:
    """Leave out the inputs, whose range the app relies on, and the last layers, whose large values are the answer."""
    inner = network.inner - {*network.inputs, *network.outputs}
    return [x for x in network.scales if inner.issuperset(x.tensors) and not (x.port or x.is_masked or _fixed(x, 8))]


def _least_error(scale: Scale, ends: Range, counts: Array) -> Grid | None:
    """Search each end in turn. The error is measured where the readers see it: after SiLU, most of a low end is 0."""
    through, is_seen = scale.seen_through or np.asarray, counts > 0
    centres, counts = np.linspace(*ends, _BINS, dtype=np.float32)[is_seen], counts[is_seen]
    exact = through(centres).astype(np.float64)

    def errors(candidates: list[Range]) -> Array:
        rounded = np.stack([grid_for(each).rounded(centres) for each in candidates])
        return np.asarray(np.nan_to_num((through(rounded) - exact) ** 2 @ counts, nan=np.inf, posinf=np.inf))

    best = ends
    for is_low in (True, False) * 2:
        if ends[not is_low]:
            candidates = [(ends[0] * x, best[1]) if is_low else (best[0], ends[1] * x) for x in _SHARES.tolist()]
            best = candidates[int(errors(candidates).argmin())]
    before, after = errors([ends, best])
    return grid_for(best) if after < _LEAST_GAIN * before else None
