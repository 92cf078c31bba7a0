"""Makers of the operators that move or pick elements."""

import math

import numpy as np

from tests.compiler.random_graphs.draft import require
from tests.compiler.random_graphs.tflite_operators.choices import options_of, same_units
from tests.tflite_layers import position_of


def pad(operator, d, x):
    amounts = d.margins(len(x.shape), (1, 2))
    inputs, options = [x, d.net.integers(amounts)], None
    if operator == "PADV2":
        inputs.append(d.constant((1,), like=x))
    if operator == "MIRROR_PAD":
        require((amounts.max(axis=1) < x.shape).all())
        options = "MirrorPadOptions"
    return d.net.node(operator, inputs, d.net.like(x, np.pad(np.zeros(x.shape), amounts).shape), options)


def _alike(d, x, shapes):
    """One tensor for each shape, in the units of x, and x itself among them."""

    def one(shape):
        earlier = [y for y in d.operands() if y.shape == shape and same_units(x, y)]
        if earlier and d.chance(0.7):
            return d.choice(earlier)
        return (d.constant if d.chance(0.4) else d.fresh)(shape, like=x)

    parts = [x, *map(one, shapes)]
    return [parts[at] for at in d.rng.permutation(len(parts))]


def concatenation(d, x):
    axis, shapes = d.axis(len(x.shape)), []
    for _ in range(d.number(1, 2)):
        shape = list(x.shape)
        shape[axis] = d.choice([shape[axis], d.number(1, shape[axis])])
        shapes.append(tuple(shape))
    parts = _alike(d, x, shapes)
    if d.dtype == "uint8" and d.chance(0.5):  # Only in uint8 may the scales differ.
        parts.append(d.fresh(x.shape))
    return d.net.concatenate(parts, axis)


def pack(d, x):
    x = d.of_rank(x, 1, 2, 3)
    parts, axis = _alike(d, x, [x.shape] * d.number(0, 2)), d.axis(len(x.shape) + 1)
    y = d.net.like(x, np.stack([np.zeros(x.shape)] * len(parts), axis).shape)
    return d.net.node("PACK", parts, y, "PackOptions", ValuesCount=len(parts), Axis=axis)


def split(operator, d, x):
    x = d.of_rank(x, 2, 3, 4)
    axis = d.axis(len(x.shape))
    size = x.shape[axis]
    if operator == "SPLIT_V":
        sizes = d.parts(size)
    else:
        count = d.choice(n for n in range(2, 6) if (size % n == 0 if operator == "SPLIT" else size == n))
        sizes = [size // count] * count
    parts, count = np.split(np.zeros(x.shape), np.cumsum(sizes[:-1]), axis), len(sizes)
    outputs = [d.net.like(x, (part.squeeze(axis) if operator == "UNPACK" else part).shape) for part in parts]
    if operator == "UNPACK":
        return d.net.node(operator, [x], outputs, "UnpackOptions", Num=count, Axis=axis)
    if operator == "SPLIT":
        return d.net.node(operator, [d.net.integers(axis), x], outputs, "SplitOptions", NumSplits=count)
    if d.chance(0.5):
        sizes[d.number(0, count - 1)] = -1
    inputs = [x, d.net.integers(sizes), d.net.integers(axis)]
    return d.net.node(operator, inputs, outputs, "SplitVOptions", NumSplits=count)


def slice_(d, x):
    starts = [d.number(0, size - 1) * d.chance(0.3) for size in x.shape]
    sizes = [d.number(1, size - at) if d.chance(0.4) else -1 for at, size in zip(starts, x.shape, strict=True)]
    shape = [whole - at if size == -1 else size for at, size, whole in zip(starts, sizes, x.shape, strict=True)]
    return d.net.node("SLICE", [x, d.net.integers(starts), d.net.integers(sizes)], d.net.like(x, shape))


def strided_slice(d, x):
    index = [d.span(size) if d.chance(0.6) else slice(None) for size in x.shape]
    if len(index) > 1 and d.chance(0.3):
        at = d.axis(len(index))
        index[at] = d.axis(x.shape[at])
    return d.net.subscript(x, *index)


def transpose(d, x):
    order = d.rng.permutation(len(x.shape))
    return d.net.node("TRANSPOSE", [x, d.net.integers(order)], d.net.like(x, [x.shape[axis] for axis in order]))


def tile(d, x):
    multiples, d.needs_litert = [d.choice([1, 1, 2, 3]) for _ in x.shape], True
    return d.net.node("TILE", [x, d.net.integers(multiples)], d.net.like(x, np.multiply(x.shape, multiples).tolist()))


def reshape(d, x):
    return d.reshaped(x, d.factors(math.prod(x.shape), d.number(1, 4)))


def squeeze(d, x):
    shape = tuple(size for size in x.shape if size > 1)
    require(0 < len(shape) < len(x.shape))
    return d.net.node("SQUEEZE", [x], d.net.like(x, shape), "SqueezeOptions")


def expand_dims(d, x):
    x = d.of_rank(x, 1, 2, 3)
    axis = d.axis(len(x.shape) + 1)
    y = d.net.like(x, np.expand_dims(np.zeros(x.shape), axis).shape)
    return d.net.node("EXPAND_DIMS", [x, d.net.integers(axis)], y)


def resize(operator, d, x):
    x, size = d.of_rank(x, 4), (d.number(1, 13), d.number(1, 13))
    corners, centres = d.choice([(False, False), (True, False), (False, True)])
    inputs, y = [x, d.net.integers(size)], d.net.like(x, (x.shape[0], *size, x.shape[3]))
    return d.net.node(operator, inputs, y, options_of(operator), AlignCorners=corners, HalfPixelCenters=centres)


def shuffle_blocks(operator, d, x):
    require(math.prod(x.shape) % 4 == 0)
    batch, height, width, depth = d.factors(math.prod(x.shape) // 4, 4)
    deep, wide = (batch, height, width, 4 * depth), (batch, 2 * height, 2 * width, depth)
    before, after = (deep, wide) if operator == "DEPTH_TO_SPACE" else (wide, deep)
    return d.net.node(operator, [d.reshaped(x, before)], d.net.like(x, after), options_of(operator), BlockSize=2)


def gather(d, x):
    axis = d.axis(len(x.shape))
    indices = d.rng.integers(0, x.shape[axis], d.number(1, 5))
    y = d.net.like(x, np.zeros(x.shape).take(indices, axis).shape)
    return d.net.node("GATHER", [x, d.net.integers(indices)], y, "GatherOptions", Axis=axis)


def gather_nd(d, x):
    x = d.of_rank(x, 2, 3, 4)
    used = d.number(1, 2)
    indices = d.rng.integers(0, x.shape[:used], (d.number(2, 6), used))
    return d.net.node("GATHER_ND", [x, d.net.integers(indices)], d.net.like(x, (len(indices), *x.shape[used:])))


def positions(d, x, length):
    """Up to 12 int32s below `length` that change from run to run."""
    count = min(math.prod(x.shape) // length, 12)
    require(count > 0 and d.dtype != "int16")
    first = d.net.subscript(d.reshaped(x, (math.prod(x.shape),)), slice(0, count * length))
    y = position_of("ARG_MAX", d.net, d.reshaped(first, (count, length)), 1)
    d.evaluate()
    return y


def embedding_lookup(d, x):
    x, table = d.of_rank(x, 2), d.constant((d.number(3, 6), d.number(2, 9)))
    if d.dtype == "int16" or d.chance(0.3):
        indices, table = d.net.integers(d.rng.integers(0, x.shape[0], 3)), x
    else:
        indices = positions(d, x, table.shape[0])
    return d.net.node("EMBEDDING_LOOKUP", [indices, table], d.net.like(table, (*indices.shape, table.shape[1])))


def one_hot(d, x):
    indices, (on, off) = positions(d, x, 4), (d.constant((), like=x) for _ in range(2))
    y = d.net.like(x, (*indices.shape, 4))
    d.net.node("ONE_HOT", [indices, d.net.integers(4), on, off], y, "OneHotOptions", Axis=-1)
    d.evaluate()
    return _among_others(d, y)


def _among_others(d, y):
    """A tensor of few distinct values would be discarded by itself."""
    return d.net.concatenate([y, d.constant(y.shape, like=y)], 0)


def fill_with_element(d, x):
    element, shape = d.net.subscript(x, *[0] * len(x.shape)), (d.number(1, 4), d.number(2, 5))
    y = d.net.node("FILL", [d.net.integers(shape), element], d.net.like(x, shape))
    return _among_others(d, y)


def scatter_nd(d, x):
    x = d.of_rank(x, 2, 3)
    shape = (x.shape[0] + 1, *x.shape[1:])
    indices, d.needs_litert = d.net.integers(d.rng.integers(0, shape[0], (x.shape[0], 1))), True
    return d.net.node("SCATTER_ND", [indices, x, d.net.integers(shape)], d.net.like(x, shape))


def broadcast_to(d, x):
    x = d.of_rank(x, 1, 2, 3)
    shape = (d.number(1, 2), *(size if size > 1 else d.number(1, 3) for size in x.shape))
    return d.net.node("BROADCAST_TO", [x, d.net.integers(shape)], d.net.like(x, shape))


def reverse(d, x):
    return d.net.node("REVERSE_V2", [x, d.net.integers([d.number(0, len(x.shape) - 1)])], d.net.like(x))


def cast(d, x):
    d.needs_litert = d.dtype == "int16"
    return d.net.node("CAST", [x], d.net.tensor(x.shape, d.choice(["float32", "int32"])))


def top_k(d, x):
    count, d.needs_litert = d.number(1, min(x.shape[-1], 6)), True
    shape = (*x.shape[:-1], count)
    return d.net.node("TOPK_V2", [x, d.net.integers(count)], [d.net.like(x, shape), d.net.tensor(shape, "int32")])


def update(d, x):
    part = d.constant([d.number(1, size) for size in x.shape], like=x)
    start, d.needs_litert = d.net.integers([d.number(-1, size) for size in x.shape]), True
    return d.net.node("DYNAMIC_UPDATE_SLICE", [x, part, start], d.net.like(x))
