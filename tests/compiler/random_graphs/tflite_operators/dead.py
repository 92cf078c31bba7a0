"""The maker of layers with dead filters, and of what their channels pass through."""

import math

import numpy as np

from tests.compiler.random_graphs.draft import require
from tests.compiler.random_graphs.tflite_operators import filters

_BETWEEN = (
    *("ADD", "AVERAGE_POOL_2D", "CONCATENATION", "HARD_SWISH", "LEAKY_RELU", "LOGISTIC", "MAX_POOL_2D", "MAXIMUM"),
    *("MEAN", "MUL", "PAD", "PADV2", "PRELU", "REDUCE_MAX", "RESHAPE", "RESIZE_BILINEAR", "SLICE", "SUB", "SUM"),
)


def dead_filters(d, x):
    """Such a layer, up to two other operators, and a layer that reads the result."""
    x = d.of_rank(x, 4)
    y = _pointwise(d, x, d.number(3, 16))
    for _ in range(d.number(0, 2)):
        if d.chance(0.3):
            y = _spoiled(d, filters.depthwise(d, y))
        elif d.chance(0.25) and (y.shape[:-1], y.dtype) == (x.shape[:-1], x.dtype):
            y = _joined(d, y, _pointwise(d, x, y.shape[-1]))
        else:
            y = d.makers[d.choice(name for name in _BETWEEN if name in d.makers)].make(d, y)
        d.evaluate()
        _require_signal(d, y)
    readers = [filters.conv, filters.dense, filters.dense] + [filters.transpose_conv] * ("TRANSPOSE_CONV" in d.makers)
    return _spoiled(d, d.choice(readers)(d, y), share=0.1)


def _pointwise(d, x, channels):
    return _spoiled(d, d.net.conv(x, channels, (1, 1), **filters.weights_for(d, x, channels, x.shape[3])))


def _joined(d, a, b):
    operator, function = d.choice([("ADD", np.add), ("SUB", np.subtract), ("MUL", np.multiply)])
    y = d.result(a.shape, function(d.reals(a), d.reals(b)))
    return d.net.node(operator, [a, b], y, f"{operator.title()}Options")


def _spoiled(d, y, share=0.35):
    """Give the newest layer filters of zeros, filters whose bias about saturates them, and inputs that it ignores."""
    operator, inputs, *_ = d.net.nodes[-1]
    x, weights, *bias = (inputs[2], inputs[1], *inputs[3:]) if operator == "TRANSPOSE_CONV" else inputs
    rows, (zero, *_) = np.moveaxis(weights.data, weights.axis, 0), weights.zero_points
    rows[d.rng.random(len(rows)) < share] = zero
    if operator != "DEPTHWISE_CONV_2D":
        rows[..., d.rng.random(rows.shape[-1]) < 0.15] = zero
    if bias and bias[0]:
        span, factors = 2 ** (8 * np.dtype(x.dtype).itemsize), np.array(weights.scales) * x.scales[0] / y.scales[0]
        reach = span * (np.abs(rows.astype(int) - zero).reshape(len(rows), -1).sum(axis=1) + 1 / factors)
        saturated = d.rng.random(len(rows)) < share
        bias[0].data[saturated] = (reach * d.rng.uniform(-1.2, 1.2, len(rows)))[saturated]
    d.evaluate()
    _require_signal(d, y)
    return y


def _require_signal(d, y):
    """The next layer's factors are inverse to its input's size. Makers expect small tensors."""
    require(math.prod(y.shape) <= 1600 and np.abs(d.reals(y)).mean() > y.scales[0])
