"""A normalisation before the first layer, and the types of the inputs and outputs."""

import numpy as np
import pytest

from build_rules.base.errors import EdgeError
from tests.compiler.onnx_models import normal
from tests.model.quantise.onnx.models import draw, errors, quantised, save, types
from tests.onnx_models import layers_of

pytestmark = pytest.mark.slow

STANDARD = "s = Sub(x, mean) d = Div(s, deviation) z = Transpose<perm = [0, 2, 1]>(d)"
BETWEEN = "t = Transpose<perm = [0, 2, 1]>(x) z = BatchNormalization(t, gain, gain, mean, variance)"
SCALER = """r = Flatten<axis = 2>(x) d = ai.onnx.ml.Scaler<offset = [99.0, 90.0, 120.0], scale = [0.02, 0.01, 0.02]>(r)
    t = Transpose(d) first = Constant<value_ints = [0]>() z = Unsqueeze(t, first)"""
PIXELS = [(np.float32(x),) for x in np.random.default_rng(0).integers(0, 256, (32, 1, 12, 3))]


def model(folder, front, mean, deviation, pads=0):
    text = f"(float[1, 12, 3] x) => (float[1, 4, ?] y) {{ {front} y = Conv<pads = [{pads}, {pads}]>(z, w) }}"
    more = {"gain": [1, 2, 1], "variance": np.square(deviation)}
    return save(folder, text, mean=mean, deviation=deviation, w=normal(4, 3, 3), **more)


@pytest.mark.parametrize("count", [4, 32])  # Without the refit, and with it.
@pytest.mark.parametrize(
    ("front", "mean", "deviation", "pads", "layers"),
    [
        (STANDARD, [120, 110, 100], [60, 50, 70], 0, 1),
        (BETWEEN, [120, 110, 100], [60, 50, 70], 0, 1),
        (SCALER, 0, 1, 0, 1),
        (STANDARD, 127.5, 127.5, 1, 1),  # The mean becomes the zero point, though it lies between two pixel values.
        (STANDARD, 0, [60, 50, 70], 1, 1),
        (STANDARD, [160, 110, 60], [60, 50, 70], 1, 2),  # No one zero point can pad these.
    ],
)
def test_a_normalisation_folds_as_far_as_the_padding_allows(tmp_path, front, mean, deviation, pads, layers, count):
    source = model(tmp_path, front, mean, deviation, pads)
    path, outcome = quantised(source, PIXELS[:count], inputs="auto")
    assert types(path) == "int8 int8"
    assert layers_of(path) == ["Conv"] * layers + ["Transpose"]
    assert ("a folded normalisation" in outcome.steps) == (layers == 1)
    assert errors(source, path, PIXELS[:count])[0] < 0.012


def test_the_normalisation_of_bytes_folds_too(tmp_path):
    text = "(uint8[1, 5] x) => (float[1, 4] y) { f = Cast<to = 1>(x) z = Div(f, full) y = MatMul(z, w) }"
    source = save(tmp_path, text, full=255, w=normal(5, 4))
    samples = [(x,) for x in np.random.default_rng(0).integers(0, 256, (32, 1, 5), np.uint8)]
    path, _ = quantised(source, samples)
    assert (types(path), layers_of(path).count("Dense"), "Imported" in layers_of(path)) == ("uint8 int8", 1, False)
    assert errors(source, path, samples)[0] < 0.012


@pytest.mark.parametrize(("deviation", "best"), [([0.3, 1, 20], "int16"), ([0.001, 1, 3000], "float32")])
def test_features_of_very_different_sizes_stay_float_unless_the_type_is_free(tmp_path, deviation, best):
    source = model(tmp_path, STANDARD, deviation, deviation, pads=1)
    samples = [(np.float32((x + 1) * deviation),) for (x,) in draw(source)]
    path, outcome = quantised(source, samples, int16="auto")
    assert types(path) == "float32 int8"
    assert outcome.better_inputs == ({} if best == "float32" else {"x": best})
    path, outcome = quantised(source, samples, inputs="auto")
    assert (types(path), outcome.better_inputs) == (f"{best} int8", {})
    assert ("Imported" in layers_of(path)) == (best == "float32")
    assert errors(source, path, samples)[0] < 0.02


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, "float32 float32"),
        ({"int16": "all", "inputs": "auto", "outputs": "auto"}, "float32 float32"),
        ({"inputs": "int8", "outputs": "int16"}, "int8 int16"),
    ],
)
def test_a_port_that_a_float_layer_touches_is_an_integer_only_if_asked(tmp_path, settings, expected):
    text = "(float[1, 5] x) => (float[1, 4] y) { a = Sin(x) b = MatMul(a, w) y = LogSoftmax(b) }"
    source = save(tmp_path, text, w=normal(5, 4))
    path, _ = quantised(source, draw(source), **settings)
    assert types(path) == expected
    assert errors(source, path, draw(source))[0] < 0.03


def test_an_input_of_indices_cannot_be_rounded(tmp_path):
    text = "(float[1] x) => (float[1, 2] y) { at = Cast<to = 7>(x) y = Gather(w, at) }"
    source, samples = save(tmp_path, text, w=[[1, 2], [-9, 30]]), [(np.float32([0]),)]
    with pytest.raises(EdgeError, match='the input "x" cannot be int8: it holds categories'):
        quantised(source, samples, inputs="int8")
    path, _ = quantised(source, samples, inputs="auto")
    assert errors(source, path, [(np.float32([1]),)])[0] < 0.01  # A row that calibration did not pick.


def test_features_that_a_batch_norm_levels_keep_int8_and_name_a_better_type(tmp_path):
    source = model(tmp_path, BETWEEN, [0, 0, 0], deviation := [0.3, 1, 40])
    samples = [(np.float32(x * deviation),) for (x,) in draw(source)]
    path, outcome = quantised(source, samples)
    assert (types(path), outcome.better_inputs) == ("int8 int8", {"x": "int16"})
    for inputs, dtype in (("auto", "int16"), ("float32", "float32")):
        path, _ = quantised(source, samples, inputs=inputs)
        assert types(path) == f"{dtype} int8"
        assert errors(source, path, samples)[0] < 0.02


@pytest.mark.parametrize(("width", "dtype"), [(4, "int16"), (64, "int8")])
def test_a_small_channel_widens_an_output_unless_it_is_one_of_many(tmp_path, width, dtype):
    weights = normal(5, width) * np.where(np.arange(width) % 8, 1, 0.01)
    source = save(tmp_path, "(float[1, 5] x) => (float[1, ?] y) { y = MatMul(x, w) }", w=weights)
    assert types(quantised(source, draw(source), int16="auto")[0]) == f"int8 {dtype}"
