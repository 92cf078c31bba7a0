"""Where the elements of a tensor lie in memory.

ONNX's images are channels-first and the kernels' are channels-last. So each tensor carries `places`: an array of the
shape that the file gives it, which holds each element's offset. A Transpose or a Reshape only rearranges that array.
Bytes move when a kernel needs an order that they do not have, and then in one step.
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


def places_of(shape: Shape, order: Order) -> Array:
    return np.arange(math.prod(shape), dtype=np.int32).reshape(permuted(shape, order)).transpose(np.argsort(order))


def is_sequential(places: Array) -> bool:
    return np.array_equal(places.ravel(), np.arange(places.size))


def cheapest_order(places: Array) -> Order:
    """An order that the tensor already has, for a kernel that works in any. Of several, that which a Conv wants."""
    rank = places.ndim
    strides = [int(places.take(min(1, places.shape[axis] - 1), axis).flat[0]) for axis in range(rank)]
    by_stride = tuple(sorted(range(rank), key=lambda axis: -(strides[axis] or places.size)))
    orders = channels_last(rank), in_file_order(rank), by_stride
    return next((order for order in orders if is_sequential(places.transpose(order))), orders[0])


def transposition(places: Array) -> tuple[Shape, Order] | None:
    """The shape under which to see the memory, and the transposition of it that lists the elements like `places`."""
    offsets = places.ravel()
    runs: list[tuple[int, int]] = []  # The stride and length of each axis of the result.
    while len(offsets) > 1:
        stride = int(offsets[1])
        breaks = np.flatnonzero(np.diff(offsets) != stride)
        length = int(breaks[0]) + 1 if len(breaks) else len(offsets)
        runs.insert(0, (stride, length))
        offsets = offsets[::length]
    stored = sorted(runs, reverse=True)
    shape, order = tuple(length for _, length in stored), tuple(map(stored.index, runs))
    if math.prod(shape) != places.size or len(set(order)) != len(order):
        return None
    listed = np.arange(places.size).reshape(shape).transpose(order)
    return (shape, order) if np.array_equal(listed.ravel(), places.ravel()) else None
