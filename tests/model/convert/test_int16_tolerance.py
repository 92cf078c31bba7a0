"""How far correct code may be from the reference at an int16 output."""

import numpy as np
import onnx
import pytest

from build_rules.model.convert.reference import open_reference
from tests.compiler.test_mixed_tflite import mixed_network
from tests.compiler.test_onnx_int16 import narrow, wide
from tests.onnx_models import Qdq, as_written
from tests.tflite_models import Net

SAMPLES = np.random.default_rng(0).normal(size=(8, 4, 16)).astype(np.float32)


def two_layers(folder, between, output, nudge=0.0):
    """With a `nudge`, the first layer rounds a few results the other way, as correct code may."""
    net = Qdq()
    sums = net("MatMul", net.pair(net.input(4, 16), *wide(8)), net.weights(16, 16, axis=1))
    x = net.pair(net("Add", sums, nudge * between[0]), *between)
    return net.save(folder, net.pair(net("MatMul", x, net.weights(16, 16, axis=1)), *output), opset=21)


def slack_of(path):
    reference = open_reference(path)
    return (reference.measure_slack([SAMPLES]) if reference.measure_slack else reference.slack)[0]


def test_an_int16_output_allows_for_earlier_int8_layers_but_no_more_than_an_int8_output(tmp_path):
    paths = (two_layers(tmp_path, narrow(-4, 4), wide(8), nudge) for nudge in (0.05, 0.0))
    nudged, exact = (np.array(list(map(as_written(path), SAMPLES))) for path in paths)
    slack = slack_of(tmp_path / "model.onnx")
    assert 24 * wide(8)[0] < np.abs(nudged - exact).max() < slack
    assert slack < slack_of(two_layers(tmp_path, narrow(-4, 4), narrow(-4, 4))) / 2


@pytest.mark.parametrize(("between", "steps"), [(wide(8), 24), (narrow(-400, 400), 24 * 64)])
def test_it_lies_between_24_steps_of_its_own_and_24_of_an_int8(between, steps, tmp_path):
    assert slack_of(two_layers(tmp_path, between, wide(8))) == pytest.approx(steps * wide(8)[0])


def test_litert_gets_the_tolerance_of_an_int8_only_after_int8_layers(tmp_path):
    net = Net()
    net.dense(net.input((1, 4), "int16"), 3)
    assert open_reference(net.save(tmp_path), interpreted=True).slack == (24,)
    assert open_reference(mixed_network()[0].save(tmp_path), interpreted=True).slack == (24 * 64,)


def test_the_names_that_our_quantiser_gives_do_not_hinder_the_measurement(tmp_path):
    path = two_layers(tmp_path, wide(8), wide(8))
    model = onnx.load(path)
    *_, product, quantize, _ = model.graph.node
    product.output[0] = quantize.input[0] = f"{quantize.output[0]}/exact"
    onnx.save(model, path)
    assert slack_of(path) > 0
