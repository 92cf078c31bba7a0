"""Makers of TFLite's loops and branches, of float LSTMs, and of the arithmetic on shapes and constants."""

import math
from functools import partial

import numpy as np
import tflite

from tests.compiler.random_graphs.draft import Maker, require
from tests.tflite_models import Net


def _subgraph(d, operands):
    net = Net(d.rng)
    net.inputs = [net.like(tensor) for tensor in operands]
    return net, net.inputs


def _layer(d, net, x, other):
    """A dense layer and an addition, whose result is like x."""
    if x.dtype == "float32":
        return net.node("TANH", [net.add(net.dense(x, x.shape[-1]), other)], net.like(x))
    y = net.dense(x, x.shape[-1])
    y = net.node("QUANTIZE", [y], net.tensor(y.shape, y.dtype, *y.scales, 0))
    return net.node("SUB", [y, other], net.like(x), "SubOptions")


def _small(d, x, rank):
    x = d.of_rank(x, rank)
    require(x.shape[-1] < 40)
    return x


def _data_dependent_number(d, x):
    """An int32 below 5 that changes from run to run."""
    flat = d.reshaped(x, (math.prod(x.shape),))
    first = d.net.subscript(flat, slice(0, 5))
    number = d.net.tensor((), "int32")
    return d.net.node(
        "ARG_MAX", [first, d.net.integers(0)], number, "ArgMaxOptions", OutputType=tflite.TensorType.INT32
    )


def _less(net, a, b):
    return net.node("LESS", [a, b], net.tensor((), "bool"))


def _if(d, net, condition, x, other):
    """One branch computes, and the other may only pass on its inputs."""
    (then, (a, b)), (otherwise, passed) = _subgraph(d, [x, other]), _subgraph(d, [x, other])
    results = _layer(d, then, a, b), otherwise.node("MAXIMUM", passed, otherwise.like(x))
    bodies = {"ThenSubgraphIndex": (then, [results[0]]), "ElseSubgraphIndex": (otherwise, [results[1]])}
    return net.node("IF", [condition, x, other], net.like(x), "IfOptions", **bodies)


def branch(d, x):
    x = _small(d, x, d.number(2, 3))
    number = _data_dependent_number(d, x) if d.chance(0.8) else d.net.integers(d.number(0, 4))
    return _if(d, d.net, _less(d.net, number, d.net.integers(2)), x, d.constant(x.shape, like=x))


def loop(d, x):
    """A recurrent layer: it reads one row of x in each iteration, carries two values, and fills a list."""
    net, x = d.net, _small(d, x, 3)
    steps, row = x.shape[0], x.shape[1:]
    end = net.integers(steps)
    if d.chance(0.4):  # The number of iterations is known only at run time, and may be 0.
        end = net.node("MINIMUM", [_data_dependent_number(d, x), end], net.tensor((), "int32"))
    initial = [net.integers(0), end, x, *(d.constant(shape, like=x) for shape in (row, row, x.shape))]

    test, (counter, last, *_) = _subgraph(d, initial)
    goes_on = _less(test, counter, last)
    body, (counter, last, rows, state, earlier, results) = _subgraph(d, initial)
    item = body.node("GATHER", [rows, counter], body.like(state), "GatherOptions")
    if d.chance(0.3):
        new = _if(d, body, _less(body, counter, body.integers(1)), item, earlier)
    else:
        new = _layer(d, body, item, earlier)
    parts = [counter, body.integers(0), body.integers(0)]
    start = body.node("PACK", parts, body.tensor((3,), "int32"), "PackOptions", ValuesCount=3)
    results = body.node("DYNAMIC_UPDATE_SLICE", [results, body.reshape(new, (1, *row)), start], body.like(x))
    following = [body.add(counter, body.integers(1)), last, rows, new, body.reshape(state, row), results]

    outputs = list(map(net.like, initial))
    bodies = {"CondSubgraphIndex": (test, [goes_on]), "BodySubgraphIndex": (body, following)}
    net.node("WHILE", initial, outputs, "WhileOptions", **bodies)
    return [outputs[-1], outputs[4]] if steps > 1 else outputs[-1]


def update(d, x):
    x = d.of_rank(x, 2)
    part = d.constant([d.number(1, size) for size in x.shape], like=x)
    numbers = [_data_dependent_number(d, x), d.net.integers(d.number(-2, x.shape[1]))]
    start = d.net.node("PACK", numbers, d.net.tensor((2,), "int32"), "PackOptions", ValuesCount=2)
    return d.net.node("DYNAMIC_UPDATE_SLICE", [x, part, start], d.net.like(x))


def float_lstm(d, x):
    net, x, units, time_major = d.net, _small(d, x, 3), d.number(1, 9), d.chance(0.5)
    require(x.shape[0] * x.shape[1] < 60)
    batch = x.shape[1 if time_major else 0]

    def weights(*shape):
        return [net.constant(np.float32(d.rng.normal(size=shape) / math.sqrt(shape[-1]))) for _ in range(4)]

    state = [net.tensor((batch, units), "float32", variable=True) for _ in range(2)]
    inputs = [x, *weights(units, x.shape[2]), *weights(units, units), *[None] * 3, *weights(units), None, None, *state]
    fields = {"TimeMajor": time_major, "CellClip": d.choice([0.0, 0.4, 10.0])}
    y, tanh = net.like(x, (*x.shape[:2], units)), tflite.ActivationFunctionType.TANH
    options = "UnidirectionalSequenceLSTMOptions"
    operator = "UNIDIRECTIONAL_SEQUENCE_LSTM"
    return net.node(operator, [*inputs, *[None] * 4], y, options, FusedActivationFunction=tanh, **fields)


def on_shapes(operator, d, x):
    """An operator on the shape of x. The compiler must give its result as a constant."""
    net, rank, d.needs_litert = d.net, len(x.shape), True
    shape = net.node("SHAPE", [x], net.tensor((rank,), "int32"), "ShapeOptions", OutType=tflite.TensorType.INT32)
    other = net.integers(d.rng.integers(1, 5, rank))

    def compare(name):
        return net.node(name, [shape, other], net.tensor((rank,), "bool"))

    if operator in COMPARISONS:
        return compare(operator)
    if operator == "LOGICAL_AND":
        return net.node(operator, [compare("LESS"), compare("EQUAL")], net.tensor((rank,), "bool"))
    inputs, result = {
        "BROADCAST_ARGS": lambda: ([shape, net.integers([1])], (rank,)),
        "RANGE": lambda: ([net.integers(-1), net.subscript(shape, 0), net.integers(2)], (x.shape[0] // 2 + 1,)),
        "RANK": lambda: ([shape], ()),
        "TRANSPOSE": lambda: ([shape, net.integers([0])], (rank,)),
        "ZEROS_LIKE": lambda: ([shape], (rank,)),
    }.get(operator, lambda: ([shape, other], (rank,)))()
    return net.node(operator, inputs, net.tensor(result, "int32"))


def narrow_constant(d, x):
    """A constant that the file stores as float16 or int8."""
    shape, d.needs_litert = d.broadcasting(x.shape), True
    stored = np.float16(d.rng.normal(size=shape)) if d.chance(0.5) else d.samples(shape, "int8")[0]
    return d.net.add(x, d.net.dequantize(d.net.constant(stored, *([0.01] * (stored.dtype == np.int8)))))


COMPARISONS = ("EQUAL", "GREATER", "GREATER_EQUAL", "LESS", "LESS_EQUAL")
_ON_SHAPES = (*COMPARISONS, "BROADCAST_ARGS", "FLOOR_MOD", "LOGICAL_AND", "MAXIMUM", "MINIMUM", "RANGE", "RANK")
_CONTROL = {
    "DYNAMIC_UPDATE_SLICE": Maker(update, "move", 0.5),
    "IF": Maker(branch, "filter"),
    "WHILE": Maker(loop, "filter", 2),
}
MAKERS = {
    "int8": {
        **_CONTROL,
        **{
            f"{operator} of a shape": Maker(partial(on_shapes, operator), "shape")
            for operator in (*_ON_SHAPES, "TRANSPOSE", "ZEROS_LIKE")
        },
    },
    "float32": {
        **_CONTROL,
        "DEQUANTIZE of a constant": Maker(narrow_constant, "element", 0.5),
        "UNIDIRECTIONAL_SEQUENCE_LSTM": Maker(float_lstm, "filter"),
    },
}
