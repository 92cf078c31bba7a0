"""The tensors inside a model, as its reference interpreter computes them."""

import numpy as np
import onnx
import pytest

from build_rules.model.convert.reference import open_reference
from tests.tflite_models import Net


def intermediate_tensors(path, inputs):
    return [each.values for each in open_reference(path).trace(inputs)]


@pytest.mark.parametrize(("dtype", "interpreter"), [("int8", "tflite-micro"), ("float32", "litert")])
def test_a_tflite_model_gives_what_each_operator_writes_but_no_constant(tmp_path, dtype, interpreter):
    net, units = Net(), {"scale": 1, "zero_point": 0} if dtype == "int8" else {}
    x = net.input((1, 3), dtype, **units)
    ones = net.constant(np.ones((1, 3), dtype), **units)
    twos = net.add(ones, ones, **units)
    net.add(net.add(net.add(x, twos, **units), x, **units), ones, **units)
    path = net.save(tmp_path)
    assert open_reference(path).name == interpreter
    tensors = intermediate_tensors(path, [np.array([[1, 2, 3]], dtype)])
    assert [each.tolist() for each in tensors] == [[[3, 4, 5]], [[4, 6, 8]], [[5, 7, 9]]]
    assert {each.dtype.name for each in tensors} == {dtype}


def test_state_is_fresh_for_each_call(tmp_path):
    net = Net()
    x = net.input((1, 2), "int8", 1, 0)
    total = net.variable("total", np.int8([[10, 20]]), x)
    y = net.add(net.read(total, x), x, scale=1, zero_point=0)
    net.assign(total, y)
    path = tmp_path / "m.tflite"
    path.write_bytes(net.build(y))
    for _ in range(2):
        assert [each.tolist() for each in intermediate_tensors(path, [np.int8([[1, 2]])])] == [[[10, 20]], [[11, 22]]]


def test_an_onnx_model_gives_what_each_node_writes_but_no_constant_or_shape(tmp_path):
    text = """<ir_version: 8, opset_import: ["": 17]> m (float[2] x) => (float[2] y) {
        half = Constant<value = float {0.5}>()
        integers = QuantizeLinear(x, half)
        shape = Shape(x)
        same = Reshape(integers, shape)
        y = DequantizeLinear(same, half)
    }"""
    onnx.save(onnx.parser.parse_model(text), tmp_path / "m.onnx")
    tensors = intermediate_tensors(tmp_path / "m.onnx", [np.float32([1.1, 3])])
    expected = [("uint8", [2, 6]), ("uint8", [2, 6]), ("float32", [1, 3])]
    assert [(each.dtype.name, each.tolist()) for each in tensors] == expected
