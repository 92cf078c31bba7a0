"""The recipe's steps, on ONNX models."""

import numpy as np
import onnx
import pytest

from build_rules.base.errors import EdgeError
from build_rules.model.convert.onnx_on_arm import as_on_arm
from build_rules.model.quantise import recipe, subsets, weights
from build_rules.model.quantise.network import Weights
from build_rules.model.quantise.onnx import network
from build_rules.project.schema import Quantise
from tests.compiler.onnx_models import normal
from tests.model.quantise.onnx.models import answers, draw, errors, quantised, save, types
from tests.onnx_models import as_written, assert_within_steps, layers_of

slow = pytest.mark.slow


def sensitive(folder):
    """Like YOLOX's, the stem has a few channels that dwarf the others. Its SiLU is written out."""
    text = """(float[1, 3, 10, 10] x) => (float[1, 4, 8, 8] y) {
        stem = Conv<pads = [1, 1, 1, 1]>(x, w1, b1)
        gate = Sigmoid(stem)
        silu = Mul(stem, gate)
        second = Conv(silu, w2)
        relu = Relu(second)
        third = Conv<pads = [1, 1, 1, 1]>(relu, w3)
        last = Relu(third)
        y = Conv(last, w4)
    }"""
    gains = np.float32([60, 1, 1, 1, 1, 1])
    w1, w2 = normal(6, 3, 3, 3) / 5 * gains[:, None, None, None], normal(8, 6, 3, 3) / 7 / gains[:, None, None]
    return save(folder, text, w1=w1, b1=normal(6), w2=w2, w3=normal(24, 8, 3, 3) / 8, w4=normal(4, 24, 1, 1))


def wide(outcome):
    return [layer.name for layer in outcome.layers if layer.is_wide]


@slow
def test_silu_is_one_table_whose_input_loses_its_low_end(tmp_path):
    source = sensitive(tmp_path)
    samples, unseen = draw(source), draw(source, seed=1)
    (plain,) = errors(source, quantised(source, samples[:7])[0], unseen)
    path, outcome = quantised(source, samples)
    assert outcome.steps == ("least-error ranges", "refitted weights")
    assert errors(source, path, unseen)[0] < 0.75 * plain
    assert layers_of(path) == ["Transpose", "Conv", "Lookup", "Conv", "Conv", "Conv", "Transpose"]
    assert_within_steps(path, tmp_path, 3)


@slow
def test_auto_widens_the_tensors_that_matter_within_its_budget_and_repeats_itself(tmp_path):
    source = sensitive(tmp_path)
    samples, unseen = draw(source), draw(source, seed=1)
    (before,) = errors(source, quantised(source, samples)[0], unseen)
    path, outcome = quantised(source, samples, int16="auto", max_int16_macs=0.3)
    assert wide(outcome) == ["stem", "silu"]
    assert outcome.wide_macs == pytest.approx((16200 + 27648) / (16200 + 27648 + 110592 + 6144))
    assert errors(source, path, unseen)[0] < before / 2
    assert types(path) == "int8 int8"
    assert "Imported" not in layers_of(path)
    content = path.read_bytes()
    assert as_on_arm(content)  # A Linux board's onnxruntime loads it, with every optimisation on.
    assert quantised(source, samples, int16=tuple(wide(outcome)))[0].read_bytes() == content
    assert wide(quantised(source, samples, int16="auto")[1]) == ["stem"]


@slow
def test_auto_widens_until_a_gate_holds_and_no_further_if_it_never_does(tmp_path):
    source = sensitive(tmp_path)
    samples = draw(source)
    path, outcome = quantised(source, samples, lambda path: errors(source, path, samples)[0] < 0.15, int16="auto")
    assert errors(source, path, samples)[0] < 0.15
    assert 0.25 < outcome.wide_macs < 1
    budgeted = quantised(source, samples, int16="auto")[0].read_bytes()
    assert quantised(source, samples, lambda _: False, int16="auto")[0].read_bytes() == budgeted


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"int16": ("secnod",)}, 'm.toml: unknown layer "secnod"; did you mean "second"'),
        ({"int16": ("y",), "outputs": "int8"}, 'the layer "y" is an output, and outputs = "int8"'),
    ],
)
def test_a_wrong_layer_is_refused(tmp_path, settings, message):
    source = sensitive(tmp_path)
    with pytest.raises(EdgeError, match=message):
        quantised(source, draw(source, 1), **settings)


@pytest.mark.parametrize("count", [1, 7])
def test_with_few_samples_nothing_is_fitted(tmp_path, count):
    source = sensitive(tmp_path)
    samples = draw(source, count)
    path, outcome = quantised(source, samples, int16="all")
    assert (outcome.steps, outcome.held_out, types(path)) == ((), (), "int8 int8")
    assert errors(source, path, samples)[0] < 0.3


LAYERS = {
    "padded, strided and dilated": ("Conv<pads = [2, 0, 1, 3], strides = [2, 3], dilations = [2, 1]>", (6, 8, 3, 2)),
    "in groups, SAME_LOWER": ('Conv<group = 2, auto_pad = "SAME_LOWER", strides = [2, 2]>', (6, 4, 2, 3)),
    "depthwise, SAME_UPPER": ('Conv<group = 8, auto_pad = "SAME_UPPER">', (16, 1, 2, 2)),
    "1-d": ("Conv<pads = [3, 1], strides = [2]>", (6, 8, 5), (2, 8, 19)),
    "a stack of rows": ("MatMul", (9, 5)),
    "a transposed input": ("Gemm<transA = 1, alpha = 0.5>", (9, 5), (9, 12)),
    "more inputs than one block": ("Gemm<transB = 1>", (4, 600), (40, 600)),
}


@slow
@pytest.mark.parametrize("name", LAYERS)
def test_a_fit_makes_up_for_the_rounding_of_the_weights(tmp_path, name):
    """The inputs have a large mean, which multiplies the errors of the nearest weights."""
    operator, filters, shape = (*LAYERS[name], (1, 8, 7, 9))[:3]
    text = f"(float{list(shape)} x) => (float[{', '.join('?' * len(shape))}] y) {{ y = {operator}(x, w) }}"
    source = save(tmp_path, text, w=normal(*filters))
    samples, unseen = ([(x + 30,) for (x,) in draw(source, seed=seed)] for seed in (0, 1))
    found = []
    for count in (7, 32):
        path, outcome = quantised(source, samples[:count], inputs="int16", outputs="int16")
        found += errors(source, path, unseen)
    assert outcome.steps == ("refitted weights",)
    assert found[1] < found[0] / 2


@slow
def test_a_fit_that_silences_a_detector_is_dropped(tmp_path, monkeypatch):
    """This fit lowers the scores, as bias correction did YOLOX's. It does better on the background."""
    text = "(float[1, 1, 48, 48] x) => (float[1, 1, 48, 48] y) { a = Conv(x, w, b) y = Conv(a, v) }"
    source = save(tmp_path, text, w=[[[[0.99]]]], b=[0], v=[[[[1.01]]]])
    samples = draw(source, 16)
    for (x,) in samples:
        x[0, 0, 0, 0] = 12  # The object.

    def layer(gain, bias):
        return lambda *_: Weights(np.full((1, 1, 1, 1), 127, np.int8), np.float32([gain / 127]), np.float32([bias]))

    monkeypatch.setattr(weights, "nearest", layer(1, 0.4))
    monkeypatch.setattr(weights, "fitted", layer(0.8, 0))
    assert "refitted weights" not in quantised(source, samples)[1].steps
    monkeypatch.setattr(weights, "fitted", layer(1, 0))
    assert "refitted weights" in quantised(source, samples)[1].steps


@slow
def test_no_held_out_sample_is_fitted_on(tmp_path, monkeypatch):
    source, refit, fitted = sensitive(tmp_path), recipe.refit, set()
    monkeypatch.setattr(recipe, "refit", lambda *given: fitted.update(given[-1].positions) or refit(*given))
    held_out = quantised(source, draw(source))[1].held_out
    assert (len(held_out), sorted([*held_out, *fitted])) == (8, list(range(32)))


def boxes_and_scores(folder):
    text = """(float[1, 4, 6] x) => (float[1, 6, 7] y) <float size = {416}> {
        b = Conv(x, w) shares = Sigmoid(b) boxes = Mul(shares, size)
        s = Conv(x, v) scores = Sigmoid(s)
        both = Concat<axis = 1>(boxes, scores)
        y = Transpose<perm = [0, 2, 1]>(both)
    }"""
    return save(folder, text, w=normal(4, 4, 1), v=normal(3, 4, 1))


@pytest.mark.parametrize(
    ("settings", "dtype"),
    [({}, "int8"), ({"int16": "auto"}, "int16"), ({"outputs": "auto"}, "int16"), ({"outputs": "float32"}, "float32")],
)
def test_scores_beside_boxes_are_kept_or_reported(tmp_path, settings, dtype):
    source = boxes_and_scores(tmp_path)
    samples, is_lost = draw(source, 6), dtype == "int8"
    path, outcome = quantised(source, samples, **settings)
    assert types(path) == f"int8 {dtype}"
    assert [(join.name, join.output, join.is_lost) for join in outcome.joins] == [("both", "y", is_lost)]
    assert outcome.better_outputs == ({"y": "int16"} if is_lost else {})
    assert (errors(source, path, samples, np.s_[..., 4:])[0] > 0.05) == is_lost


@slow
def test_the_model_for_the_user_gives_what_the_deployed_one_does(tmp_path):
    text = """(float[1, 4] x, float[1, 4] z) => (float[1, 4] a, float[1, 4] y) {
        a = MatMul(x, w) b = Add(a, z) y = MatMul(b, w)
    }"""
    source = save(tmp_path, text, w=normal(4, 4))
    samples = draw(source)
    path, _ = quantised(source, samples, int16=("b",))
    assert types(path) == "int8 int8 int8 int8"
    assert max(errors(source, path, samples)) < 0.04
    floats = map(np.array, zip(*(as_written(tmp_path / "int8.onnx")(*sample) for sample in samples), strict=True))
    for ours, theirs in zip(answers(path, samples), floats, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-5)


@slow
def test_equal_weights_stay_equal_so_that_the_firmware_has_them_once(tmp_path):
    text = "(float[1, 32] x) => (float[1, 4] y) { a = MatMul(x, w) b = MatMul(a, copy) y = MatMul(b, v) }"
    source = save(tmp_path, text, w=normal(32, 32), copy=normal(32, 32), v=normal(32, 4))
    path, _ = quantised(source, [(x + 30,) for (x,) in draw(source)], int16="all", inputs="int16", outputs="int16")
    first, second = (each.raw_data for each in onnx.load(path).graph.initializer if each.dims == [32, 32])
    assert first == second


@slow
def test_a_rare_large_sample_is_not_clipped_though_nothing_is_fitted_on_it(tmp_path, monkeypatch):
    text = "(float[1, 8] x) => (float[1, 4] y) { a = MatMul(x, w) b = Relu(a) y = MatMul(b, v) }"
    source = save(tmp_path, text, w=normal(8, 16), v=normal(16, 4))
    monkeypatch.setattr(subsets, "_FITTING_WORK", 0)  # As for a large model.
    samples = draw(source, 100)
    used = subsets.subsets(network.open_network(source, samples, Quantise(), ""), samples)
    rare = min({*range(100)} - {*used.fitted.positions, *used.held_out.positions})
    samples[rare] = (10 * samples[rare][0],)
    assert errors(source, quantised(source, samples, inputs="int16", outputs="int16")[0], [samples[rare]])[0] < 0.05


def test_layers_may_share_a_bias_that_is_one_number(tmp_path):
    text = "(float[1, 4] x, float[1, 4] z) => (float[1, 1] y) { a = Gemm(x, w, b) c = Gemm(z, w, b) y = Add(a, c) }"
    source = save(tmp_path, text, w=normal(4, 1), b=1.5)
    samples = draw(source, 6)
    assert errors(source, quantised(source, samples)[0], samples)[0] < 0.05
