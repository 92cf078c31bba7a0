"""Where the elements of a tensor lie in memory.

ONNX's images are channels-first and the kernels' are channels-last. So each tensor carries `offsets`: an array of the
shape that the file gives it, which holds each element's offset. A Transpose or a Reshape only rearranges that array.
Bytes move only when a kernel needs another order, and then in a single Transpose layer.
"""

import math

import numpy as np

from build_rules.compiler.graph import Array, Shape

Order = tuple[int, ...]  # A tensor's axes, from the outermost in memory to the innermost.


def in_file_order(rank: int) -> Order:
    return tuple(range(rank))


def channels_last(rank: int) -> Order:
    return (0, *range(2, rank), 1) if rank > 2 else in_file_order(rank)


def permuted(items: Shape, order: Order) -> Shape:
    return tuple(items[axis] for axis in order)


def offsets_of(shape: Shape, order: Order) -> Array:
    return np.arange(math.prod(shape), dtype=np.int32).reshape(permuted(shape, order)).transpose(np.argsort(order))


def is_sequential(offsets: Array) -> bool:
    return np.array_equal(offsets.ravel(), np.arange(offsets.size))


def cheapest_order(offsets: Array) -> Order:
    """Return an axis order that needs no copy, for a kernel that works in any. Prefer channels-last."""
    rank = offsets.ndim
    strides = [int(offsets.take(min(1, offsets.shape[axis] - 1), axis).flat[0]) for axis in range(rank)]
    by_stride = tuple(sorted(range(rank), key=lambda axis: -(strides[axis] or offsets.size)))
    orders = channels_last(rank), in_file_order(rank), by_stride
    return next((order for order in orders if is_sequential(offsets.transpose(order))), orders[0])


def transposition(offsets: Array) -> tuple[Shape, Order] | None:
    """Return a shape for the stored bytes, and the axis order that lists them like `offsets`. None if there is none."""
    starts = offsets.ravel()
    runs: list[tuple[int, int]] = []  # The stride and length of each axis of the result.
    while len(starts) > 1:
        stride = int(starts[1])
        breaks = np.flatnonzero(np.diff(starts) != stride)
        length = int(breaks[0]) + 1 if len(breaks) else len(starts)
        runs.insert(0, (stride, length))
        starts = starts[::length]
    stored = sorted(runs, reverse=True)
    shape, order = tuple(length for _, length in stored), tuple(map(stored.index, runs))
    if math.prod(shape) != offsets.size or len(set(order)) != len(order):
        return None
    listed = np.arange(offsets.size).reshape(shape).transpose(order)
    return (shape, order) if np.array_equal(listed.ravel(), offsets.ravel()) else None
