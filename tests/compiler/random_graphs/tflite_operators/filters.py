"""Makers of the operators that have weights or a window."""

import math

import numpy as np

from tests.compiler.random_graphs.draft import require
from tests.compiler.random_graphs.tflite_operators.choices import any_activation


def weights_for(d, x, channels, taps):
    """Settings under which the sums spread over the output's range."""
    settings = {"bias": d.chance(0.8), "activation": any_activation(d)}
    if not d.is_float:
        spread = np.sqrt(np.mean((d.reals(x) / x.scales[0]) ** 2) * taps)
        count = channels if d.dtype != "uint8" and d.chance(0.7) else 1
        settings["factors"] = d.rng.uniform(0.3, 1, count) / spread * (256 if d.dtype == "int16" else 1)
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
    settings = _window(d, x, size, dilation, keeps_shape) | weights_for(d, x, channels, taps)
    return d.net.conv(x, channels, size, groups=groups, dilation=dilation, **settings)


def depthwise(d, x):
    x, size, dilation, keeps_shape = d.of_rank(x, 4), d.filter_size(), d.pair(3, 0.2), d.chance(0.4)
    multiplier = d.number(2, 3) if d.chance(0.2) else 1
    settings = _window(d, x, size, dilation, keeps_shape) | weights_for(d, x, x.shape[3] * multiplier, math.prod(size))
    return d.net.depthwise(x, multiplier, size, dilation=dilation, **settings)


def transpose_conv(d, x):
    x, size, stride, padding = d.of_rank(x, 4), d.pair(5, 1), d.pair(3, 0.8), d.choice(["SAME", "VALID"])
    least = [(x.shape[1 + axis] - 1) * stride[axis] + (size[axis] if padding == "VALID" else 1) for axis in (0, 1)]
    result, channels = [least[axis] + d.number(0, stride[axis] - 1) for axis in (0, 1)], d.number(1, 9)
    settings = weights_for(d, x, channels, x.shape[3] * math.ceil(math.prod(size) / math.prod(stride)))
    return d.net.transpose_conv(x, channels, size, result, stride=stride, padding=padding, **settings)


def dense(d, x):
    x = d.reshaped(x, (x.shape[0], math.prod(x.shape[1:]))) if d.chance(0.4) else d.of_rank(x, 2, 3, 4)
    channels = x.shape[-1] if x.shape[-1] < 40 and d.chance(0.3) else d.number(1, 23)
    return d.net.dense(x, channels, **weights_for(d, x, channels, x.shape[-1]))


def pool(kind, d, x):
    x, size = d.of_rank(x, 4), d.pair(4, 1)
    return d.net.pool(kind, x, size, activation=any_activation(d), **_window(d, x, size, (1, 1)))


def batch_matmul(d, x):
    x, adjoints = d.of_rank(x, 2, 3, 4), {"AdjX": d.chance(0.3), "AdjY": d.chance(0.5)}
    rows, depth = x.shape[-2:][:: -1 if adjoints["AdjX"] else 1]
    stack, columns = d.broadcasting(x.shape[:-2]) if x.shape[:-2] and d.chance(0.6) else (), d.number(1, 9)
    shape = (*stack, *(depth, columns)[:: -1 if adjoints["AdjY"] else 1])
    require(math.prod(shape) < 1600)
    other = (d.constant if d.chance(0.4) else d.fresh)(shape)
    sides = (
        d.reals(side).swapaxes(-1, -2 if swapped else -1)
        for side, swapped in zip((x, other), adjoints.values(), strict=True)
    )
    y = d.result((*x.shape[:-2], rows, columns), np.matmul(*sides))
    return d.net.node("BATCH_MATMUL", [x, other], y, "BatchMatMulOptions", **adjoints)


def dilated(d, x):
    """What TensorFlow writes for a dilated convolution of an image or a sequence. The compiler may restore that."""
    net, x = d.net, d.of_rank(x, 3, 4)
    sizes = x.shape[1:-1]
    block, taps, margins, crops = [d.number(1, 3) for _ in sizes], [d.number(1, 3) for _ in sizes], [], []
    for size, step, count in zip(sizes, block, taps, strict=True):
        before, after = d.number(0, 3), d.number(0, 3)
        cut = d.number(0, 1) * d.chance(0.2)
        require(before + size + after > (count - 1) * step + cut)
        extra = -(before + size + after) % step
        margins.append([before, after + extra])
        crops.append([cut, extra])
    parts = net.blocks("SPACE_TO_BATCH_ND", x, block, margins)
    d.evaluate()
    image = parts if len(sizes) == 2 else d.reshaped(parts, (parts.shape[0], 1, *parts.shape[1:]))
    size, depth = (1, *taps)[-2:], x.shape[-1]
    if d.chance(0.3):
        y = net.pool("MAX", image, size, stride=(1, 1), padding="VALID")
    elif d.chance(0.4):
        y = net.depthwise(image, 1, size, padding="VALID", **weights_for(d, image, depth, math.prod(size)))
    else:
        y = net.conv(image, 5, size, padding="VALID", **weights_for(d, image, 5, math.prod(size) * depth))
    d.evaluate()
    return net.blocks(
        "BATCH_TO_SPACE_ND", y if len(sizes) == 2 else d.reshaped(y, (y.shape[0], *y.shape[2:])), block, crops
    )
