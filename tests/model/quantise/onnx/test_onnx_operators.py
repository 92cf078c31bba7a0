"""Each operator keeps its answers, and an integer kernel, in either width."""

import numpy as np
import pytest

from tests.compiler.onnx_models import in_groups, normal, save_cases
from tests.compiler.test_onnx_int8 import EXACT, ROUNDED
from tests.model.quantise.onnx.models import answers, draw, errors, quantised, save, types
from tests.onnx_models import layers_of

pytestmark = pytest.mark.slow

# Alone in a model, these have float inputs or outputs.
FLOAT = ("depth to space", "pixel shuffle", "space to depth", "arg max", "split and concat")


@pytest.mark.parametrize("dtype", ["int8", "int16"])
@pytest.mark.parametrize("cases", in_groups({k: v for k, v in (ROUNDED | EXACT).items() if k not in FLOAT}, 30))
def test_an_operator_keeps_its_answers(tmp_path, cases, dtype):
    source = save_cases(tmp_path, cases)
    samples = draw(source, 2)
    path, _ = quantised(source, samples, int16="all" if dtype == "int16" else "none", inputs=dtype, outputs=dtype)
    found = dict(zip(cases, errors(source, path, samples), strict=True))
    assert {name: error for name, error in found.items() if error > (0.012 if dtype == "int16" else 0.08)} == {}
    assert set(types(path).split()) == {dtype}
    assert "Imported" not in layers_of(path)


def test_what_follows_a_layer_becomes_part_of_it(tmp_path):
    text = """(float[1, 2, 8, 8] x) => (float[1, 3, 5] y) <int64[3] shape = {1, 3, 9}> {
        a = Conv(x, w) b = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(a) c = Relu(b) d = Reshape(c, shape)
        e = MatMul(d, v) f = Mul(e, k) g = Add(f, k) y = Clip(g, low, high)
    }"""
    source = save(tmp_path, text, w=normal(3, 2, 3, 3), v=normal(9, 5) / 9, k=normal(5), low=0.5, high=6)
    path, _ = quantised(source, draw(source))
    assert [kind for kind in layers_of(path) if kind != "Transpose"] == ["Conv", "Pool", "Dense"]
    assert errors(source, path, draw(source))[0] < 0.03


@pytest.mark.parametrize("masked", [-np.inf, -1e9])
def test_a_mask_before_a_softmax_does_not_spoil_the_range(tmp_path, masked):
    text = "(float[1, 4] x) => (float[1, 4] y) { a = Add(x, x) b = Add(a, mask) y = Softmax(b) }"
    source = save(tmp_path, text, mask=[0, masked, 0, 0])
    path, _ = quantised(source, draw(source))
    assert errors(source, path, draw(source))[0] < 0.05
    assert not answers(path, draw(source))[0][..., 1].any()


def test_a_recurrent_layer_can_have_16_bits(tmp_path):
    text = """(float[12, 1, 3] x) => (float[12, 1, 1, 2] y) {
        states = GRU<hidden_size = 4>(x, w, r) y = MatMul(states, v)
    }"""
    source = save(tmp_path, text, w=np.sign(normal(1, 12, 3)), r=np.sign(normal(1, 12, 4)), v=np.sign(normal(4, 2)))
    samples, found = draw(source, 6), {}
    for dtype, int16 in (("int8", "none"), ("int16", "all")):
        path, outcome = quantised(source, samples, int16=int16, inputs=dtype, outputs=dtype)
        (found[dtype],) = errors(source, path, samples)
        assert "Scan" in layers_of(path)
    assert (found["int16"] < found["int8"] / 10, outcome.wide_macs) == (True, 1)


def test_a_softmax_can_be_surer_than_it_was_in_calibration(tmp_path):
    text = "(float[1, 2] x) => (float[1, 2] y) { logits = MatMul(x, w) y = Softmax(logits) }"
    source = save(tmp_path, text, w=[[1, 0], [0.5, 0]])
    path, _ = quantised(source, [(np.float32([x]),) for x in ([1, 0], [0, 1], [-1, -1])])
    assert answers(path, [(np.float32([[1, 1]]),)])[0].max() == pytest.approx(1 / (1 + np.exp(-1.5)), abs=0.01)
