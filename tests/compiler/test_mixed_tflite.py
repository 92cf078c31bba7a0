"""TFLite models with int8 and int16 operators, and the layers that are fused in them. The oracle is TFLite Micro."""

import numpy as np
import pytest

from build_rules.compiler.frontends.load import load_graph
from build_rules.compiler.plan.program import build_program
from tests.compiler.host import assert_exact
from tests.tflite_layers import activation
from tests.tflite_models import Net

ISAS = ["xtensa", pytest.param("riscv32", marks=pytest.mark.slow)]
BIAS = np.array([-900, 0, 17, 2500, -31, 4]) * 128


def widened(net, x, gain=128):
    return net.quantize(x, "int16", x.scales[0] / gain, 0)


def silu(net, x):
    product = net.tensor(x.shape, x.dtype, x.scales[0] / 2, 0 if x.dtype == "int16" else -100)
    return net.node("MUL", [x, activation("LOGISTIC", net, x)], product, "MulOptions")


def calls(path, isa="xtensa"):
    """The dtypes that each call reads and writes."""
    layers = (call.layer for call in build_program(load_graph(path), isa).calls)
    return [" ".join(value.dtype for value in (*layer.inputs, *layer.outputs)) for layer in layers]


def mixed_network():
    """Two int16 layers that read int8, and a residual. It ends in int16."""
    net = Net()
    x = net.input((1, 7, 6, 6), zero_point=-20)
    factors = np.array([0.02, 0.004, 1e-11, 0.009, 0.001, 0.03])  # With the gain, some are above 1.
    y = silu(net, net.depthwise(widened(net, x), bias=BIAS, factors=factors))
    y = net.conv(widened(net, net.quantize(y, "int8", y.scales[0] * 128, -90)), 6, (1, 1), bias=BIAS, factors=factors)
    return net, net.add(y, net.input(y.shape, "int16"))


@pytest.mark.parametrize("isa", ISAS)
def test_an_int16_layer_between_int8_layers_stores_nothing_wide(isa, tmp_path):
    net, y = mixed_network()
    path = net.save(tmp_path, net.quantize(y, "int8", y.scales[0] * 200, 5))
    assert calls(path, isa) == ["int8 int8", "int8 int16 int8"]
    assert "rescale_wide" not in assert_exact(path, tmp_path, isa=isa).source


@pytest.mark.parametrize(("gain", "bias"), [(128, BIAS + 1), (100, BIAS * 25), (256, BIAS * 2)])
def test_a_wide_copy_stays_if_reading_its_source_could_change_a_result(gain, bias, tmp_path):
    net = Net()
    net.dense(widened(net, net.input((3, 5), zero_point=-20), gain), 6, bias=bias)
    assert calls(net.save(tmp_path)) == ["int8 int16", "int16 int16"]


def test_an_int8_silu_is_one_lookup_and_a_padding_of_any_value_is_the_convolutions_own(tmp_path):
    net = Net()
    x = net.input((1, 5, 6, 3), zero_point=10)
    operands = [x, net.integers([[0, 0], [1, 1], [0, 2], [0, 0]]), net.like(x, (1,), data=np.int8([-77]))]
    padded = net.node("PADV2", operands, net.like(x, (1, 7, 8, 3)))
    path = net.save(tmp_path, silu(net, net.conv(padded, 4, padding="VALID")))
    assert calls(path) == ["int8 int8"]
    assert "conv_logistic_multiply_1" in assert_exact(path, tmp_path).source
