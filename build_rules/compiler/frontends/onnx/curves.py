"""Choose the layer that maps each int16 to another integer. A table of all 65,536 results would be too large."""

import numpy as np

from build_rules.compiler.frontends.onnx.grids import Grid
from build_rules.compiler.frontends.refusals import Unsupported
from build_rules.compiler.graph import Array, Convert, Curve, Rectify

# How far a line may be from the function before rounding, in quantisation steps of the output. A curve takes the first
# that needs few knots, or else the last. Later layers can amplify a small error, as those after YOLOX's stem do.
_ERRORS = {"int8": (1 / 256, 1 / 64), "int16": (1 / 256, 1 / 64, 1 / 16, 1 / 4)}
_FEW_KNOTS = 740
_MOST_KNOTS = 2**12  # A segment has 12 bits for the index of its first.
_MOST_FACTOR = 2**13  # More could overflow an int32.
_SEGMENT = 256


def mapping(name: str, meanings: Array, source: Grid, result: Grid) -> Convert | Rectify | Curve:
    """`meanings` has the real result for each input from the lowest. `source` is the input's own grid."""
    factor, reals = source.scale / result.scale, source.reals()
    if factor < _MOST_FACTOR and np.array_equal(meanings, reals):
        return Convert()
    if factor < _MOST_FACTOR and np.array_equal(meanings, np.clip(reals, meanings[0], meanings[-1])):
        low, high = result.codes(meanings[[0, -1]]).tolist()
        return Rectify(factor, factor, (low, high))
    return _curve(name, result.steps(meanings).astype(np.float64) + result.zero_point, result)


def _curve(name: str, outputs: Array, grid: Grid) -> Curve:
    """Give each segment the fewest knots that are close enough at every one of its inputs."""
    # Knots may lie beyond the output's range, so that saturation is no bend.
    reach, unit = 2 ** np.iinfo(grid.dtype).bits, 2**Curve.FRACTION_BITS
    outputs = np.fmin(np.fmax(outputs, -reach), reach)
    beyond = np.clip(2 * outputs[-1] - outputs[-2], -reach, reach)
    knots, inputs = np.rint(np.append(outputs, beyond) * unit), np.arange(len(outputs) + 1)

    errors = np.zeros((9, len(outputs) // _SEGMENT))  # By level and segment. The last has a knot for each input.
    for level in range(8):
        gap = _SEGMENT >> level
        lines = np.interp(inputs[:-1], inputs[::gap], knots[::gap]) / unit
        misses = np.abs(lines.clip(*grid.limits) - outputs.clip(*grid.limits)).reshape(-1, _SEGMENT)
        rises = np.abs(np.diff(knots[::gap])).reshape(len(misses), -1)
        errors[level] = np.where(rises.max(axis=1) * _SEGMENT < 2**31, misses.max(axis=1), np.inf)  # Else it overflows.
    choices = [(errors <= error).argmax(axis=0) for error in _ERRORS[grid.dtype]]
    levels = next((each for each in choices if (2**each).sum() < _FEW_KNOTS), choices[-1])

    kept = knots[inputs % np.append(np.repeat(_SEGMENT >> levels, _SEGMENT), 1) == 0]
    if len(kept) > _MOST_KNOTS:
        raise Unsupported("of a function of 16 bits that has too many bends")
    segments = (np.cumsum(2**levels) - 2**levels) << 4 | levels
    return Curve(name, segments.astype(np.uint16), (kept + unit // 2).astype(np.int32))
