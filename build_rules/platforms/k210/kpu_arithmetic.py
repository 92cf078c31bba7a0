"""What the KPU computes for one layer: convolution, batch norm, activation and pooling, all in integers.

Kendryte's only published description is its simulator, which this file follows: nncase 1.9.0,
modules/k210/include/nncase/kernels/k210/k210_kernels.h, with the fields of runtime_types.h.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from build_rules.model.convert.kmodel.kpu_layer import POOLS, KpuLayer

Bytes = NDArray[np.uint8]
Integers = NDArray[np.int64]

_SEGMENTS = 16


def compute(layer: KpuLayer, source: Bytes, weights: Bytes, batch_norm: Bytes, activation: Bytes) -> Bytes:
    sums = _convolved(layer, source, weights)
    words = batch_norm.view("<i8")[:, None]
    normalised = (sums * _signed(words, 0, 24) >> (words >> 56 & 0xF)) + _signed(words, 24, 32)
    activated = _activated(normalised, activation).reshape(-1, *source.shape[1:])
    return _pooled(layer, activated).astype(np.uint8)


def _signed(words: Integers, low: int, bits: int) -> Integers:
    return words << (64 - low - bits) >> (64 - bits)


def _convolved(layer: KpuLayer, source: Bytes, weights: Bytes) -> Integers:
    """Return the sums by output channel and pixel. The last three terms subtract the input and weight zero points."""
    filters, depth, size, _ = layer.weight_shape
    padded = np.pad(source, ((0, 0), (size // 2,) * 2, (size // 2,) * 2), constant_values=layer.field(4, 24, 8))
    windows = sliding_window_view(padded, (size, size), axis=(1, 2)).transpose(0, 3, 4, 1, 2)
    # Doubles hold these sums exactly, and numpy multiplies them far faster than integers.
    taps = windows.astype(np.float64).reshape(len(source) // depth, depth * size * size, -1)
    factors = weights.astype(np.float64).reshape(len(taps), filters // len(taps), -1)
    products: Integers = (factors @ taps).reshape(filters, -1).astype(np.int64)
    sum_x, sum_w = taps.sum(axis=1).astype(np.int64), factors.sum(axis=2).reshape(filters, 1).astype(np.int64)
    products += layer.field(9, 32, 24, signed=True) * sum_x >> layer.field(9, 4, 4)
    products += layer.field(9, 8, 24, signed=True) * sum_w >> layer.field(9, 0, 4)
    return products + layer.field(10, 0, 40, signed=True) * depth


def _activated(values: Integers, table: Bytes) -> Integers:
    """Apply the piecewise-linear activation. A value uses the last of the sixteen segments that starts below it."""
    words, biases = table[: 8 * _SEGMENTS].view("<i8"), table[8 * _SEGMENTS :]
    starts, slopes, shifts = _signed(words, 24, 36), _signed(words, 8, 16), words & 0xFF
    lowest_from_here = np.minimum.accumulate(starts[::-1])[::-1]
    segment = np.maximum(np.searchsorted(lowest_from_here, values) - 1, 0)
    rise, shift = (values - starts[segment]) * slopes[segment], shifts[segment]
    # Round as carry_shift in include/nncase/runtime/runtime_op_utility.h: ties to even, carries away from zero.
    whole = rise >> shift
    twice_the_rest, one = 2 * (rise - (whole << shift)), 1 << shift
    carries = (twice_the_rest > one) | ((twice_the_rest == one) & (whole & 1 == 1))
    result: Integers = (whole + np.sign(rise) * carries + biases[segment]).clip(0, 255)
    return result


def _pooled(layer: KpuLayer, planes: Integers) -> Integers:
    """Apply the pooling. At stride 1 a window reaches past the edge, where the last row and column are repeated."""
    kind, size, stride = POOLS[layer.pool_type]
    _, height, width = layer.result_shape
    padded = np.pad(planes, ((0, 0), (0, size - stride), (0, size - stride)), mode="edge")
    windows = sliding_window_view(padded, (size, size), axis=(1, 2))[:, ::stride, ::stride][:, :height, :width]
    if kind == "max":
        return np.asarray(windows.max(axis=(3, 4)))
    if kind == "mean":
        return np.asarray(windows.sum(axis=(3, 4)) // size**2)
    return windows[..., 0, int(kind == "top right")]
