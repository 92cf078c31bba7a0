"""Seeded layers of every integer operator that `random_layer` does not make.

`add_layer(net, kind, dtype)` gives a net new inputs and one layer on them. It returns the layer's outputs.
"""

import math
from functools import partial

import numpy as np
import tflite

from tests.tflite_models import ACTIVATIONS, Net


def _number(net, low, high):
    return int(net.rng.integers(low, high, endpoint=True))


def _shape(net, least_rank=1, rank=4):
    """The last axis is often a whole number of words, which copies treat differently."""
    *outer, last = (_number(net, 1, 6) for _ in range(_number(net, least_rank, rank)))
    return (*outer, last * (1, 2, 4)[_number(net, 0, 2)])


def _axis(net, rank):
    return _number(net, -rank, rank - 1)


def _activation(net):
    return ACTIVATIONS[_number(net, 0, 3)]


def _bytes(net, shape, dtype):
    return net.rng.integers(0, 256, shape, np.uint8).view(dtype)


def _operands(net, dtype, alike=False):
    """Two tensors that broadcast, of which one may be a constant."""
    shape = _shape(net, 2)
    first, second = ([n if _number(net, 0, 3) else 1 for n in shape[start:]] for start in (0, _number(net, 0, 3)))
    a = net.input(first, dtype)
    units = (*a.scales, *a.zero_points) if alike else ()
    b = net.input(second, dtype, *units) if _number(net, 0, 1) else net.constant(_bytes(net, second, dtype), *units)
    return [a, b][:: (1, -1)[_number(net, 0, 1)]], np.broadcast_shapes(a.shape, b.shape)


def _arithmetic(operator, net, dtype):
    inputs, shape = _operands(net, dtype)
    scale = math.prod(x.scales[0] for x in inputs) * net.rng.uniform(30, 200) if operator == "MUL" else None
    fused = getattr(tflite.ActivationFunctionType, _activation(net))
    y = net.tensor(shape, dtype, scale)
    return net.node(operator, inputs, y, f"{operator.title()}Options", FusedActivationFunction=fused)


def _extreme(operator, net, dtype):
    inputs, shape = _operands(net, dtype, alike=True)
    return net.node(operator, inputs, net.like(inputs[0], shape))


def _prelu(net, dtype):
    x = net.input(_shape(net, 2), dtype)
    slopes = [n if _number(net, 0, 1) else 1 for n in x.shape[1:]]
    return net.node("PRELU", [x, net.constant(_bytes(net, slopes, dtype), 0.005)], net.tensor(x.shape, dtype))


def activation(operator, net, x, alpha=0.2, **output):
    least = np.iinfo(x.dtype).min
    fixed = {"LOGISTIC": (1 / 256, least), "TANH": (1 / 128, least + 128)}
    if x.dtype == "int16":
        fixed = dict.fromkeys(fixed, (2**-15, 0))
    y = net.tensor(x.shape, x.dtype, *fixed[operator]) if operator in fixed else net.tensor(x.shape, x.dtype, **output)
    if operator == "LEAKY_RELU":
        return net.node(operator, [x], y, "LeakyReluOptions", Alpha=alpha)
    return net.node(operator, [x], y)


def _activation_layer(operator, net, dtype):
    return activation(operator, net, net.input(_shape(net, 2), dtype))


def _reduce(operator, net, dtype):
    x = net.input(_shape(net), dtype)
    axes, keep = [_axis(net, len(x.shape)) for _ in range(_number(net, 1, 3))], bool(_number(net, 0, 1))
    shape = np.zeros(x.shape).sum(tuple({axis % len(x.shape) for axis in axes}), keepdims=keep).shape
    if operator.startswith("REDUCE") or not _number(net, 0, 3):
        y = net.like(x, shape)
    else:
        count = math.prod(x.shape) // math.prod(shape) if operator == "SUM" else 1
        y = net.tensor(shape, dtype, x.scales[0] * count * net.rng.uniform(0.5, 2), *x.zero_points)
    return net.node(operator, [x, net.integers(axes)], y, "ReducerOptions", KeepDims=keep)


def position_of(operator, net, x, axis, dtype="int32"):
    y = net.tensor(np.zeros(x.shape).sum(axis).shape, dtype)
    options, code = f"{operator.title().replace('_', '')}Options", getattr(tflite.TensorType, dtype.upper())
    return net.node(operator, [x, net.integers(axis)], y, options, OutputType=code)


def _position(operator, net, dtype):
    x = net.input(_shape(net, 2), dtype)
    return position_of(operator, net, x, _axis(net, len(x.shape)))


def _pad(operator, net, dtype):
    x = net.input(_shape(net), dtype)
    amounts = [[_number(net, 0, 2), _number(net, 0, 3)] if _number(net, 0, 2) else [0, 0] for _ in x.shape]
    value = [net.like(x, (1,), data=_bytes(net, 1, dtype))] if operator == "PADV2" else []
    return net.node(operator, [x, net.integers(amounts), *value], net.like(x, np.pad(np.zeros(x.shape), amounts).shape))


def _more_like(net, x, shape):
    return net.input(shape, x.dtype, *x.scales, *x.zero_points)


def _concatenation(net, dtype):
    parts = [net.input(_shape(net), dtype)]
    shape, axis = list(parts[0].shape), _axis(net, len(parts[0].shape))
    for _ in range(_number(net, 1, 4)):
        shape[axis] = _number(net, 1, 5)
        parts.append(net.input(shape, dtype) if dtype == "uint8" else _more_like(net, parts[0], shape))
    return net.concatenate(parts, axis)


def _pack(net, dtype):
    x = net.input(_shape(net, rank=3), dtype)
    parts, axis = [x, *(_more_like(net, x, x.shape) for _ in range(_number(net, 0, 3)))], _axis(net, len(x.shape) + 1)
    y = net.like(x, np.stack([np.zeros(x.shape)] * len(parts), axis).shape)
    return net.node("PACK", parts, y, "PackOptions", ValuesCount=len(parts), Axis=axis)


def _split(operator, net, dtype):
    shape, count = list(_shape(net, 2)), _number(net, 2, 4)
    axis = _axis(net, len(shape))
    sizes = {"UNPACK": [1] * count, "SPLIT": [shape[axis]] * count}.get(operator)
    sizes = sizes or [_number(net, 1, 4) for _ in range(count)]
    shape[axis] = sum(sizes)
    x = net.input(shape, dtype)
    parts = np.split(np.zeros(shape), np.cumsum(sizes[:-1]), axis)
    outputs = [net.like(x, (part.squeeze(axis) if operator == "UNPACK" else part).shape) for part in parts]
    if operator == "UNPACK":
        return net.node(operator, [x], outputs, "UnpackOptions", Num=count, Axis=axis)
    if operator == "SPLIT":
        return net.node(operator, [net.integers(axis), x], outputs, "SplitOptions", NumSplits=count)
    sizes[_number(net, 0, count - 1)] = -1
    return net.node(operator, [x, net.integers(sizes), net.integers(axis)], outputs, "SplitVOptions", NumSplits=count)


def _slice(net, dtype):
    x = net.input(_shape(net), dtype)
    starts = [_number(net, 0, n - 1) * _number(net, 0, 1) for n in x.shape]
    sizes = [_number(net, 1, n - at) if _number(net, 0, 1) else -1 for at, n in zip(starts, x.shape, strict=True)]
    shape = [n - at if size == -1 else size for at, size, n in zip(starts, sizes, x.shape, strict=True)]
    return net.node("SLICE", [x, net.integers(starts), net.integers(sizes)], net.like(x, shape))


def _strided_slice(net, dtype):
    x = net.input(_shape(net, 2), dtype)

    def item(size):
        if not _number(net, 0, 5):
            return _axis(net, size)
        start, stop = (_number(net, -size - 2, size + 2) if _number(net, 0, 1) else None for _ in range(2))
        span = slice(start, stop, (1, 1, 2, 3, -1, -2)[_number(net, 0, 5)])
        return span if range(size)[span] else item(size)

    return net.subscript(x, *map(item, x.shape))


def _transpose(net, dtype):
    x = net.input(_shape(net, 2, 5), dtype)
    order = net.rng.permutation(len(x.shape))
    return net.node("TRANSPOSE", [x, net.integers(order)], net.like(x, [x.shape[axis] for axis in order]))


def _tile(net, dtype):
    x = net.input(_shape(net), dtype)
    multiples = [_number(net, 1, 3) for _ in x.shape]
    return net.node("TILE", [x, net.integers(multiples)], net.like(x, np.multiply(x.shape, multiples).tolist()))


def _squeeze(net, dtype):
    x = net.input((3, 1, _number(net, 2, 6)), dtype)
    flat = net.node("SQUEEZE", [x], net.like(x, x.shape[::2]), "SqueezeOptions")
    return net.node("EXPAND_DIMS", [flat, net.integers(-1)], net.like(x, (*flat.shape, 1)))


def _resize(operator, net, dtype):
    x, size = net.input(_shape(net, 4), dtype), (_number(net, 1, 13), _number(net, 1, 13))
    mode = _number(net, 0, 2 if operator == "RESIZE_BILINEAR" else 3)
    y, options = net.like(x, (x.shape[0], *size, x.shape[3])), f"{operator.title().replace('_', '')}Options"
    return net.node(operator, [x, net.integers(size)], y, options, AlignCorners=mode & 1, HalfPixelCenters=mode >> 1)


def _transpose_conv(net, dtype):
    x = net.input((_number(net, 1, 2), _number(net, 1, 5), _number(net, 1, 7), _number(net, 1, 9)), dtype)
    size, stride = ((_number(net, 1, most), _number(net, 1, most)) for most in (5, 3))
    padding = ("SAME", "VALID")[_number(net, 0, 1)]
    # Each of `stride` output sizes would come back to the input's size under a convolution.
    least = [(x.shape[1 + axis] - 1) * stride[axis] + (size[axis] if padding == "VALID" else 1) for axis in (0, 1)]
    result = [least[axis] + _number(net, 0, stride[axis] - 1) for axis in (0, 1)]
    options = {"activation": _activation(net), "bias": _number(net, 0, 2) > 0, "per_channel": _number(net, 0, 2) > 0}
    return net.transpose_conv(x, _number(net, 1, 11), size, result, stride=stride, padding=padding, **options)


def _lstm(net, dtype):
    x = net.input((_number(net, 1, 4), _number(net, 1, 4), _number(net, 1, 20)), dtype)
    clip, cell_scale = (0.0, 0.7, 10.0)[_number(net, 0, 2)], 2.0 ** _number(net, -15, -9)
    return net.lstm(x, _number(net, 1, 17), time_major=bool(_number(net, 0, 1)), clip=clip, cell_scale=cell_scale)


def _each(make, *operators):
    return {operator.lower(): partial(make, operator) for operator in operators}


FUNCTIONS = ("HARD_SWISH", "LEAKY_RELU", "LOGISTIC", "RELU", "RELU6", "TANH")
_MAKERS = {
    **_each(_arithmetic, "MUL", "SUB"),
    **_each(_extreme, "MAXIMUM", "MINIMUM"),
    **_each(_activation_layer, *FUNCTIONS),
    **_each(_reduce, "MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN"),
    **_each(_position, "ARG_MAX", "ARG_MIN"),
    **_each(_pad, "PAD", "PADV2"),
    **_each(_split, "SPLIT", "SPLIT_V", "UNPACK"),
    **_each(_resize, "RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"),
    "concatenation": _concatenation,
    "lstm": _lstm,
    "pack": _pack,
    "prelu": _prelu,
    "slice": _slice,
    "squeeze": _squeeze,
    "strided_slice": _strided_slice,
    "tile": _tile,
    "transpose": _transpose,
    "transpose_conv": _transpose_conv,
}
KINDS = tuple(sorted(_MAKERS))
LITERT_KINDS = ("relu6", "tile")  # TFLite Micro gets the first wrong, and lacks the second.


def add_layer(net, kind, dtype="int8"):
    outputs = _MAKERS[kind](net, dtype)
    return outputs if isinstance(outputs, list) else [outputs]


def side_by_side(kind, count, seed=0, dtype="int8"):
    """The bytes of a model of `count` unconnected layers of one kind."""
    net = Net([*kind.encode(), seed])
    return net.build(*(output for _ in range(count) for output in add_layer(net, kind, dtype)))
