"""Makers of the operators on shapes, which the compiler must evaluate."""

import math

import tflite

from tests.compiler.random_graphs.draft import require
from tests.compiler.random_graphs.tflite_operators.choices import options_of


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
    if operator == "SPLIT_V":
        require(rank > 1)
        inputs = [shape, net.integers([1, -1]), net.integers(0)]
        parts = [net.tensor((size,), "int32") for size in (1, rank - 1)]
        return net.node(operator, inputs, parts, "SplitVOptions", NumSplits=2)
    other = net.integers(d.rng.integers(1, 5, rank))
    inputs, result, *options = {
        "CAST": ([shape], (rank,)),
        "CONCATENATION": ([other, shape], (2 * rank,), "ConcatenationOptions"),
        "EXPAND_DIMS": ([shape, net.integers(0)], (1, rank)),
        "GATHER": ([shape, net.integers([rank - 1, 0])], (2,), "GatherOptions"),
        "NEG": ([shape], (rank,)),
        "PAD": ([shape, net.integers([[1, 2]])], (rank + 3,)),
        "REDUCE_PROD": ([shape, net.integers([0])], (), "ReducerOptions"),
        "RESHAPE": ([shape, net.integers([rank, 1])], (rank, 1)),
        "SLICE": ([shape, net.integers([rank - 1]), net.integers([1])], (1,)),
        "SQUEEZE": ([shape], (rank,) * (rank > 1), "SqueezeOptions"),
    }.get(operator, ([shape, other], (rank,), options_of(operator)))
    return net.node(operator, inputs, net.tensor(result, "int64" if operator == "CAST" else "int32"), *options)
