"""A maker for each TFLite operator. Each takes the draft `d` and a tensor `x` of it."""

import math
from functools import partial

import numpy as np
import tflite

from tests.compiler.random_graphs.draft import Maker, require
from tests.tflite_layers import activation, position_of
from tests.tflite_models import ACTIVATIONS


def _activation(d):
    return d.choice(ACTIVATIONS) if d.chance(0.5) else "NONE"


def _options(operator):
    return f"{operator.title().replace('_', '')}Options"


def _weights(d, x, channels, taps):
    """Settings under which the sums spread over the output's range."""
    settings = {"bias": d.chance(0.8), "activation": _activation(d)}
    if not d.is_float:
        spread = np.sqrt(np.mean((d.reals(x) / x.scales[0]) ** 2) * taps)
        count = channels if d.dtype == "int8" and d.chance(0.7) else 1
        settings["factors"] = d.rng.uniform(0.3, 1, count) / spread
    return settings


def _window(d, x, size, dilation, keeps_shape=False):
    fits = all((size[axis] - 1) * dilation[axis] < x.shape[1 + axis] for axis in (0, 1))
    padding = "VALID" if fits and not keeps_shape and d.chance(0.5) else "SAME"
    return {"stride": d.pair(3, 0 if keeps_shape else 0.5), "padding": padding}


def conv(d, x):
    x, size, dilation, keeps_shape = d.of_rank(x, 4), d.filter_size(), d.pair(3, 0.2), d.chance(0.4)
    depth = x.shape[3]
    groups = d.choice(n for n in (1, 2, 3, 4) if depth % n == 0) if d.chance(0.2) else 1
    channels, taps = depth if keeps_shape else groups * d.number(1, 17 // groups), math.prod(size) * depth // groups
    require(channels * taps < 20_000)
    settings = _window(d, x, size, dilation, keeps_shape) | _weights(d, x, channels, taps)
    return d.net.conv(x, channels, size, groups=groups, dilation=dilation, **settings)


def depthwise(d, x):
    x, size, dilation, keeps_shape = d.of_rank(x, 4), d.filter_size(), d.pair(3, 0.2), d.chance(0.4)
    multiplier = d.number(2, 3) if d.chance(0.2) else 1
    settings = _window(d, x, size, dilation, keeps_shape) | _weights(d, x, x.shape[3] * multiplier, math.prod(size))
    return d.net.depthwise(x, multiplier, size, dilation=dilation, **settings)


def transpose_conv(d, x):
    x, size, stride, padding = d.of_rank(x, 4), d.pair(5, 1), d.pair(3, 0.8), d.choice(["SAME", "VALID"])
    least = [(x.shape[1 + axis] - 1) * stride[axis] + (size[axis] if padding == "VALID" else 1) for axis in (0, 1)]
    result, channels = [least[axis] + d.number(0, stride[axis] - 1) for axis in (0, 1)], d.number(1, 9)
    settings = _weights(d, x, channels, x.shape[3] * math.ceil(math.prod(size) / math.prod(stride)))
    return d.net.transpose_conv(x, channels, size, result, stride=stride, padding=padding, **settings)


def dense(d, x):
    x = d.reshaped(x, (x.shape[0], math.prod(x.shape[1:]))) if d.chance(0.4) else d.of_rank(x, 2, 3, 4)
    channels = x.shape[-1] if x.shape[-1] < 40 and d.chance(0.3) else d.number(1, 23)
    return d.net.dense(x, channels, **_weights(d, x, channels, x.shape[-1]))


def pool(kind, d, x):
    x, size = d.of_rank(x, 4), d.pair(4, 1)
    return d.net.pool(kind, x, size, activation=_activation(d), **_window(d, x, size, (1, 1)))


def reduce(operator, d, x):
    axes, keep = [d.axis(len(x.shape)) for _ in range(d.number(1, 2))], d.chance(0.7)
    along = {axis % len(x.shape) for axis in axes}
    shape = np.zeros(x.shape).sum(tuple(along), keepdims=keep).shape
    if operator in ("MEAN", "SUM") and d.chance(0.8):
        y = d.result(shape, getattr(np, operator.lower())(d.reals(x), tuple(axis - len(x.shape) for axis in along)))
    else:
        y = d.net.like(x, shape)
    d.needs_litert = operator == "REDUCE_PROD"
    return d.net.node(operator, [x, d.net.integers(axes)], y, "ReducerOptions", KeepDims=keep)


def position(operator, d, x):
    x, dtype = d.of_rank(x, 2, 3, 4), d.choice(["int32", "int32", "int64"])
    d.needs_litert = dtype == "int64"
    return _maybe_moved(d, position_of(operator, d.net, x, d.axis(len(x.shape)), dtype))


def _maybe_moved(d, y):
    """Operators that only move elements also take the wider types at the end of a quantised graph."""
    if d.is_float or d.chance(0.5):
        return y
    d.evaluate()
    d.needs_litert = True
    return d.choice([strided_slice, tile, transpose, lambda d, y: d.net.concatenate([y, y], -1)])(d, y)


def softmax(d, x):
    return d.net.softmax(x, 1.0 if d.is_float else d.rng.uniform(0.5, 2))


def _same_units(x, y):
    return (x.scales, x.zero_points) == (y.scales, y.zero_points)


def _operands(d, x, like=None):
    """x and an earlier tensor, a constant, a new input or x again, in either order."""
    earlier = [y for y in d.partners(x) if not like or _same_units(x, y)]
    if earlier and d.chance(0.75):
        other = d.choice(earlier)
    elif d.chance(0.1):
        other = x
    else:
        other = (d.constant if d.chance(0.6) else d.fresh)(d.broadcasting(x.shape), like=like)
    return [x, other][:: d.choice([1, -1])], np.broadcast_shapes(x.shape, other.shape)


def arithmetic(operator, function, d, x):
    operands, shape = _operands(d, x)
    y, fused = d.result(shape, function(*map(d.reals, operands))), _activation(d)
    number = getattr(tflite.ActivationFunctionType, fused)
    return d.net.node(operator, operands, y, _options(operator), FusedActivationFunction=number)


def plain_binary(operator, d, x):
    operands, shape = _operands(d, x, like=x)
    return d.net.node(operator, operands, d.net.like(x, shape))


def prelu(d, x):
    x = d.of_rank(x, 2, 3, 4)
    slopes = d.constant([size if d.chance(0.6) else 1 for size in x.shape[1:]])
    reals = np.where(d.reals(x) < 0, d.reals(x) * d.reals(slopes), d.reals(x))
    return d.net.node("PRELU", [x, slopes], d.result(x.shape, reals))


def function(operator, d, x):
    slope = d.rng.uniform(0.05, 1.5)
    if d.is_float:
        options = {"options": "LeakyReluOptions", "Alpha": slope} if operator == "LEAKY_RELU" else {}
        d.needs_litert = operator in ("GELU", "RELU_N1_TO_1", "SIGN")
        return d.net.node(operator, [x], d.net.like(x), **options)
    if d.dtype == "uint8" and operator in ("LOGISTIC", "TANH"):
        # LiteRT makes these tables from floats, so a result near the middle between two steps depends on its libm.
        steps = 128 * np.tanh(np.arange(256) * x.scales[0] / (2 if operator == "LOGISTIC" else 1))
        require(np.abs(steps % 1 - 0.5).min() > 1e-4)
    require(x.scales[0] < 1)
    d.needs_litert = operator == "RELU6"
    scale, zero_point = d.fitted(d.reals(x), d.dtype)
    return activation(operator, d.net, x, slope, scale=scale, zero_point=zero_point)


def of_positive(operator, d, x):
    """A float function that needs a positive input."""
    squares = d.net.node("SQUARE", [x], d.net.like(x))
    return d.net.node(operator, [d.net.add(squares, d.net.constant(np.float32([0.5])))], d.net.like(x))


def divide(d, x):
    divisor = d.net.constant(np.float32(d.rng.uniform(0.5, 2, d.broadcasting(x.shape))))
    return d.net.node("DIV", [x, divisor], d.net.like(x), "DivOptions")


def quantize(d, x):
    """To another scale, directly or by way of another type."""
    reals, between = d.reals(x), d.choice([None, "int8", "uint8"])
    if between:
        x = d.net.quantize(x, between, *d.fitted(reals, between))
    return d.net.quantize(x, d.dtype, *d.fitted(reals, d.dtype))


def dequantize(d, x):
    y = d.net.dequantize(x)
    return _maybe_moved(d, y) if d.chance(0.5) else d.net.quantize(y, d.dtype, *d.fitted(d.reals(x), d.dtype))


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
        earlier = [y for y in d.operands() if y.shape == shape and _same_units(x, y)]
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
    return d.net.node(operator, inputs, y, _options(operator), AlignCorners=corners, HalfPixelCenters=centres)


def shuffle_blocks(operator, d, x):
    require(math.prod(x.shape) % 4 == 0)
    batch, height, width, depth = d.factors(math.prod(x.shape) // 4, 4)
    deep, wide = (batch, height, width, 4 * depth), (batch, 2 * height, 2 * width, depth)
    before, after = (deep, wide) if operator == "DEPTH_TO_SPACE" else (wide, deep)
    return d.net.node(operator, [d.reshaped(x, before)], d.net.like(x, after), _options(operator), BlockSize=2)


def gather(d, x):
    axis = d.axis(len(x.shape))
    indices = d.rng.integers(0, x.shape[axis], d.number(1, 5))
    y = d.net.like(x, np.zeros(x.shape).take(indices, axis).shape)
    return d.net.node("GATHER", [x, d.net.integers(indices)], y, "GatherOptions", Axis=axis)


def l2_normalization(d, x):
    x = d.of_rank(x, 4)
    return d.net.node("L2_NORMALIZATION", [x], d.net.like(x), "L2NormOptions")


def lstm(d, x):
    x = d.of_rank(x, 3)
    require(x.shape[2] < 200 and x.shape[0] * x.shape[1] < 60)
    settings = {"clip": d.choice([0.0, 0.7, 10.0]), "cell_scale": 2.0 ** d.number(-15, -9)}
    return d.net.lstm(x, d.number(1, 17), time_major=d.chance(0.5), **settings)


def stream(d, x):
    """State, as streaming models keep it: a delay of one run, or a window over the latest runs."""
    net, is_delay, rest = d.net, d.chance(0.4), [slice(None)] * len(x.shape)
    axis = d.number(0, len(x.shape) - 1)
    shape = x.shape if is_delay else (*x.shape[:axis], d.number(1, 4), *x.shape[axis + 1 :])
    name = f"variable{len(net.tensors)}"
    if d.dtype == "uint8" or d.chance(0.6):  # LiteRT reads no variable that has not been set.
        name = f"preset{len(net.tensors)}"
        net.like(x, shape, data=d.samples(shape, d.dtype)[0], name=name)
    variable = net.variable(name)
    earlier = net.read(variable, x, shape)
    if is_delay:
        net.assign(variable, x)
        return earlier
    window, rest[axis] = net.concatenate([earlier, x], axis), slice(-shape[axis], None)
    net.assign(variable, net.subscript(window, *rest))
    return window


def _shape_of(d, x):
    d.needs_litert = True
    y = d.net.tensor((len(x.shape),), "int32")
    return d.net.node("SHAPE", [x], y, "ShapeOptions", OutType=tflite.TensorType.INT32)


def reshape_by_shape(d, x):
    """What the converter writes for a Keras Reshape with a free batch size."""
    net, rest = d.net, d.factors(math.prod(x.shape[1:]), d.number(1, 3))
    sizes = [net.subscript(_shape_of(d, x), 0), *map(net.integers, rest)]
    shape = net.node("PACK", sizes, net.tensor((len(sizes),), "int32"), "PackOptions", ValuesCount=len(sizes), Axis=0)
    d.free.append(net.like(x, (x.shape[0], *rest)))
    return net.node("RESHAPE", [x, shape], d.free[-1])


def fill(d, x):
    filled = d.net.node("FILL", [_shape_of(d, x), d.constant((), like=x)], d.net.like(x))
    d.evaluate()
    return d.net.concatenate([x, filled], d.axis(len(x.shape)))


def on_shapes(operator, d, x):
    """An operator on the shape of x. The compiler must give its result as a constant."""
    net, shape, rank = d.net, _shape_of(d, x), len(x.shape)
    other = net.integers(d.rng.integers(1, 5, rank))
    inputs, result, *options = {
        "CAST": ([shape], (rank,)),
        "CONCATENATION": ([other, shape], (2 * rank,), "ConcatenationOptions"),
        "EXPAND_DIMS": ([shape, net.integers(0)], (1, rank)),
        "GATHER": ([shape, net.integers([rank - 1, 0])], (2,), "GatherOptions"),
        "REDUCE_PROD": ([shape, net.integers([0])], (), "ReducerOptions"),
        "RESHAPE": ([shape, net.integers([rank, 1])], (rank, 1)),
        "SLICE": ([shape, net.integers([rank - 1]), net.integers([1])], (1,)),
        "SQUEEZE": ([shape], (rank,) * (rank > 1), "SqueezeOptions"),
    }.get(operator, ([shape, other], (rank,), _options(operator)))
    return net.node(operator, inputs, net.tensor(result, "int64" if operator == "CAST" else "int32"), *options)


def _each(make, kinds, *operators, weight=1):
    return {operator: Maker(partial(make, operator), kinds, weight) for operator in operators}


def _on_shapes(*operators):
    return {f"{operator} of a shape": Maker(partial(on_shapes, operator), "shape") for operator in operators}


_ANY_TYPE = {
    "CONV_2D": Maker(conv, "filter", 4),
    "DEPTHWISE_CONV_2D": Maker(depthwise, "filter", 5),
    "FULLY_CONNECTED": Maker(dense, "filter", 2),
    "TRANSPOSE_CONV": Maker(transpose_conv, "filter"),
    "AVERAGE_POOL_2D": Maker(partial(pool, "AVERAGE"), "reduce pool"),
    "MAX_POOL_2D": Maker(partial(pool, "MAX"), "reduce pool", 2),
    **_each(reduce, "reduce", "MEAN", "REDUCE_MAX", "REDUCE_MIN", "SUM"),
    **_each(position, "last", "ARG_MAX", "ARG_MIN"),
    "SOFTMAX": Maker(softmax, "reduce"),
    "ADD": Maker(partial(arithmetic, "ADD", np.add), "element", 14),
    "MUL": Maker(partial(arithmetic, "MUL", np.multiply), "element", 3),
    "SUB": Maker(partial(arithmetic, "SUB", np.subtract), "element", 2),
    **_each(plain_binary, "element", "MAXIMUM", "MINIMUM"),
    "PRELU": Maker(prelu, "element"),
    **_each(function, "element", "HARD_SWISH", "LEAKY_RELU", "LOGISTIC", "RELU", "RELU6", "TANH"),
    **_each(pad, "move pad", "PAD", "PADV2", weight=3),
    "CONCATENATION": Maker(concatenation, "move", 3),
    "EXPAND_DIMS": Maker(expand_dims, "move", 0.5),
    "PACK": Maker(pack, "move", 0.5),
    "RESHAPE": Maker(reshape, "move"),
    **_each(resize, "move", "RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"),
    "SLICE": Maker(slice_, "move"),
    **_each(split, "move", "SPLIT", "SPLIT_V", "UNPACK", weight=0.5),
    "SQUEEZE": Maker(squeeze, "move", 0.5),
    "STRIDED_SLICE": Maker(strided_slice, "move"),
    "TILE": Maker(tile, "move"),
    "TRANSPOSE": Maker(transpose, "move"),
}
_QUANTISED = {
    **_ANY_TYPE,
    "DEQUANTIZE": Maker(dequantize, "element"),
    "QUANTIZE": Maker(quantize, "element"),
    "variables": Maker(stream, "move", 6),
    "FILL": Maker(fill, "shape"),
    "SHAPE": Maker(reshape_by_shape, "shape"),
}
MAKERS = {
    "int8": {
        **_QUANTISED,
        "UNIDIRECTIONAL_SEQUENCE_LSTM": Maker(lstm, "filter"),
        **_on_shapes("ADD", "CAST", "CONCATENATION", "EXPAND_DIMS", "FLOOR_DIV", "GATHER", "MUL", "REDUCE_PROD"),
        **_on_shapes("RESHAPE", "SLICE", "SQUEEZE", "SUB"),
    },
    "uint8": {name: maker for name, maker in _QUANTISED.items() if name != "RESIZE_BILINEAR"},
    "float32": {
        **_ANY_TYPE,
        **_each(function, "element", "ABS", "CEIL", "COS", "ELU", "EXP", "FLOOR", "GELU", "LOG_SOFTMAX", weight=0.3),
        **_each(function, "element", "NEG", "RELU_N1_TO_1", "ROUND", "SIGN", "SIN", "SQUARE", weight=0.3),
        **_each(of_positive, "element", "LOG", "RSQRT", "SQRT", weight=0.3),
        **_each(plain_binary, "element", "SQUARED_DIFFERENCE"),
        **_each(shuffle_blocks, "move", "DEPTH_TO_SPACE", "SPACE_TO_DEPTH", weight=0.5),
        **_each(pad, "move", "MIRROR_PAD"),
        **_each(reduce, "reduce", "REDUCE_PROD", weight=0.3),
        "DIV": Maker(divide, "element"),
        "GATHER": Maker(gather, "move"),
        "L2_NORMALIZATION": Maker(l2_normalization, "reduce", 0.3),
    },
}
