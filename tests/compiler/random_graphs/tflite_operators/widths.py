"""Makers for models that have both int8 and int16 operators, and for the patterns that a quantiser writes."""

from dataclasses import replace

import numpy as np

from tests.compiler.random_graphs.draft import require
from tests.compiler.random_graphs.tflite_operators import arithmetic, filters

_GAIN = 128  # An int8 less its zero point fits an int16 when multiplied by this.


def in_either_width(maker):
    """The same maker, in a width of its own. A QUANTIZE comes before it if the width changes."""

    def make(d, x):
        d.dtype, is_exact = d.choice(["int8", "int16"]), d.chance(0.7)
        if x.dtype != d.dtype:
            exact = d.dtype == "int16" and is_exact and (x.scales[0] / _GAIN, 0)
            x = d.net.quantize(x, d.dtype, *exact or d.fitted(d.reals(x), d.dtype))
            d.evaluate()
        y = maker.make(d, x)
        for _, sources, *_ in d.net.nodes if is_exact else ():  # Such a bias lets the layer read the int8 tensor.
            for bias in (each for each in sources[2:] if each and each.dtype == "int64" and each.scales):
                bias.data[:] = bias.data // _GAIN * _GAIN
        return y

    return replace(maker, make=make)


def gate(d, x):
    """x times a function of x, as in SiLU, and now and then a function of that."""
    function = arithmetic.function(d.choice(["LOGISTIC", "LOGISTIC", "TANH", "RELU"]), d, x)
    d.evaluate()
    operands = [x, function][:: d.choice([1, -1])]
    y = d.net.node("MUL", operands, d.result(x.shape, d.reals(x) * d.reals(function)), "MulOptions")
    if d.chance(0.6):
        return y
    d.evaluate()
    operator, combine = d.choice([("ADD", np.add), ("SUB", np.subtract)])
    operands = [y, d.constant((1,))][:: d.choice([1, -1])]
    result = d.result(x.shape, combine(*map(d.reals, operands)))
    return d.net.node(operator, operands, result, f"{operator.title()}Options")


def padded_conv(d, x):
    """A convolution whose padding is not zero, as when the normalisation of its input has been folded into it."""
    x, size = d.of_rank(x, 4), (d.number(1, 3), d.number(1, 3))
    require(x.shape[3] < 40)
    margins = np.array([[0, 0], *d.rng.integers(1, 3, (2, 2)), [0, 0]])
    operands = [x, d.net.integers(margins), d.constant((1,), like=x)]
    wider = d.net.node("PADV2", operands, d.net.like(x, tuple((x.shape + margins.sum(axis=1)).tolist())))
    d.evaluate()
    settings = filters.weights_for(d, wider, 5, size[0] * size[1] * x.shape[3])
    return d.net.conv(wider, 5, size, stride=d.pair(2, 0.5), padding=d.choice(["VALID", "VALID", "SAME"]), **settings)
