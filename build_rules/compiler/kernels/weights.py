"""Arithmetic on a layer's weights, which the compiler does ahead of time."""

from dataclasses import replace

import numpy as np

from build_rules.compiler.graph import Array, Filters
from build_rules.compiler.integers import Multiplier


def padded(array: Array, axis: int, multiple: int) -> Array:
    """Append zeros along an axis, until its length is a multiple of `multiple`."""
    widths = [(0, 0)] * array.ndim
    widths[axis] = (0, -array.shape[axis] % multiple)
    return np.pad(array, widths)


def centred_weights(filters: Filters) -> Array:
    """Integer weights minus their zero points."""
    return filters.weights.astype(np.int16) - np.array(filters.zero_points, np.int16).reshape(-1, 1, 1, 1)


def signed(filters: Filters) -> Filters:
    """The same filters, with uint8 weights as int8."""
    if filters.weights.dtype != np.uint8:
        return filters
    weights = (filters.weights.astype(np.int16) - 128).astype(np.int8)
    return replace(filters, weights=weights, zero_points=tuple(zero - 128 for zero in filters.zero_points))


def weight_scales(filters: Filters) -> Array:
    """For a float layer with int8 weights: the scale of each filter."""
    return np.broadcast_to(filters.factors, len(filters.weights)).astype(np.float32)


def totals_by_sign(weights: Array) -> tuple[Array, Array]:
    """The sum of each filter's positive weights, and that of its negative ones. This makes no int64 copy of them."""
    rows = weights.reshape(len(weights), -1)
    return np.maximum(rows, 0).sum(axis=1, dtype=np.int64), np.minimum(rows, 0).sum(axis=1, dtype=np.int64)


def multipliers_of(filters: Filters) -> list[Multiplier]:
    """One for each filter, even if they share one factor."""
    return [Multiplier.of(factor) for factor in np.broadcast_to(filters.factors, len(filters.weights)).tolist()]
