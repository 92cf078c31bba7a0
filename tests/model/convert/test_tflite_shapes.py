"""A model that computes shapes as it runs still has TFLite Micro as its reference."""

import numpy as np
import pytest
from tflite import BuiltinOperator
from tflite_micro.python.tflite_micro.runtime import Interpreter

from build_rules.model.convert.reference import open_reference
from build_rules.model.convert.tflite_edit import builtin_of, edit_tflite
from tests.tflite_models import Net

ROWS, COLUMNS = 2, 8


def integers(net, operator, inputs, shape, *options, dtype="int32", **fields):
    return net.node(operator, inputs, net.tensor(shape, dtype), *options, **fields)


def shape_of(net, x):
    return integers(net, "SHAPE", [x], (2,), "ShapeOptions", OutType=2)


def packed(net, x):
    """What Keras writes for the first state of a recurrent layer."""
    batch = net.subscript(shape_of(net, x), 0)
    return integers(net, "PACK", [batch, net.integers(COLUMNS)], (2,), "PackOptions", ValuesCount=2)


def through_floats(net, x):
    real = integers(net, "CAST", [shape_of(net, x)], (2,), dtype="float32")
    return integers(net, "CAST", [integers(net, "CEIL", [real], (2,), dtype="float32")], (2,))


def through_operators_that_tflite_micro_lacks(net, x):
    axes = integers(net, "RANGE", [net.integers(0), integers(net, "RANK", [x], ()), net.integers(1)], (2,))
    return integers(net, "GATHER", [shape_of(net, x), axes], (2,), "GatherOptions")


def model(dimensions, maker):
    """dense(state) + x, where the state is all 7s. Without `dimensions` the state is a constant."""
    net = Net(seed=3)
    x = net.input((ROWS, COLUMNS), "int8", 0.05, 0)
    state = net.like(x, data=None if dimensions else np.full(x.shape, 7, np.int8))
    if dimensions:
        value = net.like(x, () if maker == "FILL" else (1, 1), data=np.int8([7]))
        sizes = dimensions(net, x)
        net.node(maker, [sizes, value] if maker == "FILL" else [value, sizes], state)
    remembered = net.dense(state, COLUMNS)
    y = net.add(remembered, net.dense(x, COLUMNS))
    if dimensions:
        net.leave_free(state, remembered)
    return net.build(y)


@pytest.mark.parametrize("maker", ["FILL", "TILE", "BROADCAST_TO"])
@pytest.mark.parametrize("dimensions", [shape_of, packed, through_floats, through_operators_that_tflite_micro_lacks])
def test_the_answers_are_those_of_tflite_micro_on_the_model_with_constants(tmp_path, dimensions, maker):
    (tmp_path / "m.tflite").write_bytes(model(dimensions, maker))
    with edit_tflite(tmp_path / "m.tflite") as edited:
        for code in edited.operatorCodes:
            code.version = 3 if builtin_of(code) == BuiltinOperator.BROADCAST_TO else 1  # Its first for int8.
    reference, plain = open_reference(tmp_path / "m.tflite"), Interpreter.from_bytes(model(None, maker))
    assert (reference.name, reference.slack) == ("tflite-micro", (0,))
    for sample in np.random.default_rng(0).integers(-128, 128, (4, ROWS, COLUMNS), np.int8):
        plain.set_input(sample, 0)
        plain.invoke()
        assert len(np.unique(plain.get_output(0))) > 4
        assert reference.run([sample])[0].tolist() == plain.get_output(0).tolist()


def test_an_output_may_be_a_computed_shape(tmp_path):
    net = Net()
    x = net.input((ROWS, COLUMNS), "int8", 1, 0)
    (tmp_path / "m.tflite").write_bytes(net.build(net.add(x, x, scale=1, zero_point=0), packed(net, x)))
    reference = open_reference(tmp_path / "m.tflite")
    doubled, shape = reference.run([np.ones(x.shape, np.int8)])
    assert (reference.name, set(doubled.flat), shape.tolist()) == ("tflite-micro", {2}, [ROWS, COLUMNS])
