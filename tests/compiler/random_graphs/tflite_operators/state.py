"""Makers of the operators that have state."""

import math

from tests.compiler.random_graphs.draft import require
from tests.compiler.random_graphs.tflite_operators.choices import any_activation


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


def svdf(d, x):
    x = d.of_rank(x, 2)
    require(x.shape[0] < 20)
    settings = {"activation": any_activation(d)} if d.is_float else {"memory": d.choice(["int8", "int16"])}
    return d.net.svdf(x, d.number(1, 9), d.number(1, 3), d.number(1, 5), **settings)


def circular_buffer(d, x):
    """TFLite Micro keeps the history in the output, which must therefore be a variable."""
    x = d.reshaped(x, (1, 1, *d.factors(math.prod(x.shape), 2)))
    window = d.net.like(x, (1, d.number(1, 3), *x.shape[2:]), variable=True)
    d.net.node("CIRCULAR_BUFFER", [x], window, cycles_max=1)
    return d.net.node("MAXIMUM", [window, x], d.net.like(window))
