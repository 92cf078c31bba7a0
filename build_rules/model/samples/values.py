"""Converts between real numbers and a tensor's quantised values, and picks subsets of samples."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from build_rules.base.signature import Tensor

Array = NDArray[Any]


def quantise(real: Array, tensor: Tensor) -> Array:
    """Round as TFLite's QUANTIZE does: halves away from zero."""
    if np.dtype(tensor.dtype).kind not in "iu":
        return real.astype(tensor.dtype)
    steps = real.astype(np.float64) / (tensor.scale or 1)
    limits = np.iinfo(tensor.dtype)
    rounded: Array = np.trunc(steps + np.copysign(0.5, steps)) + tensor.zero_point
    return np.clip(rounded, limits.min, limits.max).astype(tensor.dtype)


def dequantise(values: Array, tensor: Tensor) -> Array:
    real = values.astype(np.float64)
    return (real - tensor.zero_point) * tensor.scale if tensor.scale else real


def real_rows(arrays: Sequence[Array], tensors: Sequence[Tensor]) -> Array:
    """Return one row for each sample, with the real values of all the tensors joined together."""
    pairs = zip(arrays, tensors, strict=True)
    return np.hstack([dequantise(array, tensor).reshape(len(array), -1) for array, tensor in pairs])


def columns_of(rows: Iterable[Sequence[Array]]) -> list[Array]:
    """Turn the tensors of each sample into one array for each tensor, with the samples along its first axis."""
    return [np.stack(column) for column in zip(*rows, strict=True)]


def joined(blocks: Iterable[Array]) -> Array:
    """Join blocks of one dtype along their first axis. `np.concatenate` would hold each value twice."""
    data = bytearray()
    for block in blocks:
        data += block.tobytes()
    return np.frombuffer(data, block.dtype).reshape(-1, *block.shape[1:])


def spread(count: int, at_most: int) -> list[int]:
    """Pick up to `at_most` of `count` indices: one from each of equally long blocks, at a seeded random offset.

    The blocks cover samples that are sorted by class. A fixed offset would pick one class of samples that alternate.
    """
    block, generator = math.ceil(count / at_most), np.random.default_rng(0)
    return [int(generator.integers(start, min(start + block, count))) for start in range(0, count, block)]


def real_range(tensor: Tensor) -> tuple[float, float]:
    """Return the lowest and highest real values that an integer tensor can represent."""
    limits = np.iinfo(tensor.dtype)
    low, high = dequantise(np.array([limits.min, limits.max]), tensor)
    return float(low), float(high)
