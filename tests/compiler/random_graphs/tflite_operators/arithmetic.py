"""Makers of the operators that compute without weights."""

import numpy as np
import tflite

from tests.compiler.random_graphs.draft import require
from tests.compiler.random_graphs.tflite_operators.choices import any_activation, operands_for, options_of
from tests.compiler.random_graphs.tflite_operators.movement import strided_slice, tile, transpose
from tests.tflite_layers import activation, position_of

# The types that some interpreter quantises each type to, and back.
_NEIGHBOURS = {"int8": ("int8", "uint8", "int16", "int32"), "uint8": ("int8", "uint8"), "int16": ("int8", "int32")}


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


def arithmetic(operator, function, d, x):
    operands, shape = operands_for(d, x)
    y, fused = d.result(shape, function(*map(d.reals, operands))), any_activation(d)
    number = getattr(tflite.ActivationFunctionType, fused)
    return d.net.node(operator, operands, y, options_of(operator), FusedActivationFunction=number)


def residual(d, x):
    """An ADD that the filter before it can compute."""
    other = d.choice([*(y for y in d.partners(x) if y.shape == x.shape), d.constant(x.shape)])
    return d.net.node("ADD", [x, other], d.result(x.shape, d.reals(x) + d.reals(other)), "AddOptions")


def plain_binary(operator, d, x):
    operands, shape = operands_for(d, x, like=x)
    return d.net.node(operator, operands, d.net.like(x, shape))


def prelu(d, x):
    x = d.of_rank(x, 2, 3, 4)
    shape = [size if d.chance(0.6) else 1 for size in x.shape[1:]]
    slopes = d.net.constant(d.samples(shape, "int8")[0], 0.01) if d.dtype == "int16" else d.constant(shape)
    reals = np.where(d.reals(x) < 0, d.reals(x) * d.reals(slopes), d.reals(x))
    return d.net.node("PRELU", [x, slopes], d.result(x.shape, reals))


def function(operator, d, x):
    slope = d.rng.uniform(0.05, 1.5)
    if d.is_float:
        options = {"options": "LeakyReluOptions", "Alpha": slope} if operator == "LEAKY_RELU" else {}
        d.needs_litert = operator in ("GELU", "RELU_0_TO_1", "RELU_N1_TO_1", "SIGN")
        return d.net.node(operator, [x], d.net.like(x), **options)
    if d.dtype == "uint8" and operator in ("LOGISTIC", "TANH"):
        # LiteRT makes these tables from floats, so a result near the middle between two steps depends on its libm.
        steps = 128 * np.tanh(np.arange(256) * x.scales[0] / (2 if operator == "LOGISTIC" else 1))
        require(np.abs(steps % 1 - 0.5).min() > 1e-4)
    require(x.scales[0] < 1)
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
    """To another scale: directly, and by way of each other type."""
    reals = d.reals(x)

    def by_way_of(between):
        grid = (x.scales[0] / d.rng.uniform(3, 50), 0) if between == "int32" else d.fitted(reals, between or d.dtype)
        y = d.net.quantize(x, between, *grid) if between else x
        result = d.net.quantize(y, d.dtype, *d.fitted(reals, d.dtype))
        d.evaluate()  # Each may need another reference.
        return result

    return list(map(by_way_of, (None, *_NEIGHBOURS[d.dtype])))


def dequantize(d, x):
    y = d.net.dequantize(x)
    return _maybe_moved(d, y) if d.chance(0.5) else d.net.quantize(y, d.dtype, *d.fitted(d.reals(x), d.dtype))


def l2_normalization(d, x):
    x = d.of_rank(x, 4)
    y = d.net.like(x) if d.is_float else d.net.tensor(x.shape, x.dtype, 1 / 128, 0)
    return d.net.node("L2_NORMALIZATION", [x], y, "L2NormOptions")


def product(d, x):
    """A quantised product of more than a few elements is nearly always 0."""
    axis = d.choice(axis for axis, size in enumerate(x.shape) if 1 < size < 5)
    y = d.result(np.zeros(x.shape).sum(axis, keepdims=True).shape, d.reals(x).prod(axis - len(x.shape)) / 3)
    return d.net.node("REDUCE_PROD", [x, d.net.integers([axis])], y, "ReducerOptions", KeepDims=True)


def log_softmax(d, x):
    return d.net.node("LOG_SOFTMAX", [x], d.net.tensor(x.shape, x.dtype, 1 / 16, 127))


def fine_softmax(d, x):
    """The end of TFLite Micro's keyword benchmark: softmax to int16, and then a change to int32."""
    y = d.net.node("SOFTMAX", [x], d.net.tensor(x.shape, "int16", 2**-16, -(2**15)), "SoftmaxOptions", Beta=1.0)
    return d.net.quantize(y, "int32", 2**-15, 0) if d.chance(0.5) else y


def _centred(d, x):
    """x with the zero point 0."""
    y = d.net.quantize(x, d.dtype, max(np.abs(d.reals(x)).max(), 1e-3) / 127, 0)
    d.evaluate()
    return y


def add_many(d, x):
    x = _centred(d, x)
    terms = [x, *((d.constant if d.chance(0.5) else d.fresh)(x.shape, like=x) for _ in range(d.number(1, 3)))]
    return d.net.node("ADD_N", terms, d.result(x.shape, sum(map(d.reals, terms))))


def running_sum(d, x):
    x, axis = x if d.is_float else _centred(d, x), d.axis(len(x.shape))
    require(x.shape[axis] < 32)  # TFLite Micro's sum could overflow.
    y = d.result(x.shape, d.reals(x).cumsum(axis % len(x.shape) - len(x.shape)))
    fields = {"Exclusive": d.chance(0.5), "Reverse": d.chance(0.5)}
    return d.net.node("CUMSUM", [x, d.net.integers(axis)], y, "CumsumOptions", **fields)


def squared_difference(d, x):
    operands, shape = operands_for(d, x)
    return d.net.node("SQUARED_DIFFERENCE", operands, d.result(shape, np.subtract(*map(d.reals, operands)) ** 2))


def quantised_divide(d, x):
    """TFLite Micro does not define a division by zero, and overshifts a quotient below 2^-24 of the output's range."""
    shape = d.broadcasting(x.shape)
    steps = d.rng.integers(15, 64, shape) * d.rng.choice([-1, 1], shape)
    divisor = d.net.constant(np.int8(steps + 9), d.rng.uniform(0.01, 0.05), 9)
    scale = x.scales[0] / divisor.scales[0] / d.rng.uniform(16, 40)
    y, fused = d.net.tensor(x.shape, "int8", scale), getattr(tflite.ActivationFunctionType, any_activation(d))
    return d.net.node("DIV", [x, divisor], y, "DivOptions", FusedActivationFunction=fused)


def smooth(operator, d, x):
    """A quantised function, with an output scale that suits it."""
    if operator in ("LOG", "RSQRT", "SQRT"):
        least = np.iinfo(d.dtype).min * (d.dtype != "int16")
        x = d.net.node(
            "ABS",
            [x],
            d.net.tensor(x.shape, d.dtype, np.abs(d.reals(x)).max() / (np.iinfo(d.dtype).max - least), least),
        )
        d.evaluate()
    reals = d.reals(x)
    require(0.01 < np.abs(reals).max() < 20)
    raised = np.abs(reals) + np.abs(reals).max() / 50
    covered = {"EXP": np.exp(reals), "LOG": np.log(raised), "RSQRT": raised**-0.5, "SQRT": raised**0.5}
    if d.dtype == "int16":  # With finer steps, a few entries of LiteRT's table would depend on its libm.
        covered["GELU"] = reals / np.abs(reals).max() * 400
    options = {"options": "GeluOptions", "Approximate": d.chance(0.5)} if operator == "GELU" else {}
    return d.net.node(operator, [x], d.result(x.shape, covered.get(operator, reals)), **options)


def compare(operator, d, x):
    operands, shape = operands_for(d, x, like=x if d.chance(0.3) else None)
    require(all(tensor.scales[0] < 1 for tensor in operands))  # TFLite Micro aborts at a greater scale.
    return d.net.node(operator, operands, d.net.tensor(shape, "bool"))


def select(operator, d, x):
    if d.dtype in ("float32", "int16"):
        condition = d.net.constant(d.rng.random(x.shape) < 0.5)
    else:
        condition = compare(d.choice(["GREATER", "LESS_EQUAL"]), d, x)
        require(condition.shape == x.shape)
        d.evaluate()
    other = d.constant(x.shape if operator == "SELECT" else d.broadcasting(x.shape), like=x)
    d.needs_litert = operator == "SELECT"
    return d.net.node(operator, [condition, *[x, other][:: d.choice([1, -1])]], d.net.like(x))
