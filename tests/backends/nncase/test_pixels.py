"""A picture's normalisation is folded, and whatever feeds the kmodel knows that."""

import subprocess

import msgspec
import numpy as np
import onnx
import pytest
from PIL import Image

from build_rules.base.signature import ModelCode, Tensor
from build_rules.compiler.processing.table import processing_in_c
from build_rules.model.convert.interpreters import invoke_litert, litert_interpreter
from build_rules.model.samples.dataset import Reader
from build_rules.project.model import Preprocessing
from build_rules.project.schema import InputSpec
from tests.backends.nncase.bench import (
    BY_CHANNEL,
    MEAN,
    PICTURE,
    STD,
    assert_close,
    normalised,
    onnx_answers,
    pixels,
    reals,
)
from tests.compiler.onnx_models import node, normal, save_onnx
from tests.tflite_models import Net

INTERLEAVED = (1, 8, 10, 3)
DECLARED = Preprocessing({"": InputSpec(range=(0, 1), mean=tuple(MEAN), std=tuple(STD))}, "m.toml")
AS_COMPILED, AS_TRAINED = Tensor("x", "uint8", PICTURE, pixels=True), Tensor("x", "float32", PICTURE)


def before_the_layer(bench):
    """What runs before the model's own convolution, which is the last."""
    steps = [(layer["device"], layer["operator"]) for layer in bench.layers]
    return steps[: max(at for at, step in enumerate(steps) if step == ("KPU", "Conv2D"))]


@pytest.mark.slow
def test_values_by_channel_are_folded_on_the_kpu_and_right_at_the_borders(bench):
    source = bench.convolution()
    bench.declare(source, pixels(), BY_CHANNEL)
    bench.passes()
    assert before_the_layer(bench) == [("KPU", "Conv2D")]
    assert (bench.inputs[0]["dtype"], bench.inputs[0]["scale"]) == ("uint8", 0)
    assert_close(bench.simulate(pixels()), onnx_answers(source, normalised(pixels())))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("spec", "real", "added"),
    [
        ("range = [-1, 1]", lambda p: p / 127.5 - 1, 0),
        ("mean = 0.2\nstd = 0.5", lambda p: (p / 255 - 0.2) / 0.5, 0),
        ("range = [1, -1]", lambda p: 1 - p / 127.5, 1),  # A scale cannot be negative.
        ("range = [1, 3]", lambda p: 1 + p / 127.5, 1),  # No pixel stands for the 0 that pads.
    ],
)
def test_one_scale_for_all_channels_needs_no_layer_if_a_pixel_can_pad(bench, spec, real, added):
    source = bench.convolution()
    bench.declare(source, pixels(), spec)
    bench.passes()
    assert before_the_layer(bench) == [("KPU", "Conv2D")] * added
    assert_close(bench.simulate(pixels()), onnx_answers(source, real(pixels()).astype(np.float32)))
    if not added:
        scale, zero_point = (bench.inputs[0][key] for key in ("scale", "zero_point"))
        np.testing.assert_allclose(scale * (np.arange(256) - zero_point), real(np.arange(256)), atol=scale * 0.51)


@pytest.mark.slow
def test_an_interleaved_onnx_input_keeps_its_layout(bench):
    nodes = [node("Transpose", "x", "t", perm=[0, 3, 1, 2]), node("Conv", "t w", "y", pads=[1] * 4)]
    source, given = bench.onnx(nodes, {"w": normal(4, 3, 3, 3)}, INTERLEAVED), pixels(INTERLEAVED)
    bench.declare(source, given, BY_CHANNEL)
    bench.passes()
    assert before_the_layer(bench) == [("CPU", "Transpose"), ("KPU", "Conv2D")]
    real = ((given / 255 - MEAN) / STD).astype(np.float32)
    assert_close(bench.simulate(given), onnx_answers(source, real))


@pytest.mark.slow
@pytest.mark.parametrize("planar", [False, True])
def test_a_tflite_model_is_folded_in_either_layout(bench, planar):
    net, given = Net(), pixels(PICTURE if planar else INTERLEAVED)
    x = net.input(given.shape[1:], "float32")
    if planar:
        x = net.node("TRANSPOSE", [x, net.integers([0, 2, 3, 1])], net.tensor(INTERLEAVED, "float32"))
    source = bench.write("m.tflite", net.build(net.conv(x, 4)))
    bench.declare(source, given, BY_CHANNEL)
    bench.passes()
    assert before_the_layer(bench) == [("CPU", "Transpose")] * (not planar) + [("KPU", "Conv2D")]
    real = normalised(given) if planar else ((given / 255 - MEAN) / STD).astype(np.float32)
    assert_close(bench.simulate(given), np.stack([invoke_litert(litert_interpreter(source), [x])[0] for x in real]))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("samples", "why"),
    [
        (pixels((1, 3, 260, 4)), "cannot hold a picture 260 high"),
        (5 * reals(), "values that no pixel can become"),
    ],
)
def test_what_cannot_be_folded_stays_float_and_says_why(bench, samples, why):
    bench.declare(bench.convolution(shape=samples.shape[1:]), samples, BY_CHANNEL)
    assert any("normalisation is not folded" in text and why in text for text in bench.passes().warnings)
    assert bench.inputs[0]["dtype"] == "float32"


@pytest.mark.slow
def test_a_source_that_takes_bytes_has_nothing_to_fold(bench):
    source = bench.onnx([node("Cast", "x", "y", to=onnx.TensorProto.FLOAT)])
    model = onnx.load(source)
    model.graph.input[0].type.tensor_type.elem_type = onnx.TensorProto.UINT8
    onnx.save(model, source)
    bench.declare(source, pixels(), "range = [0, 255]")
    assert not bench.passes().warnings
    assert bench.inputs[0]["dtype"] == "uint8"


@pytest.mark.slow
def test_features_that_only_have_a_pictures_shape_stay_float(bench):
    bench.declare(bench.convolution(), reals(), 'layout = "NCHW"')
    assert not bench.passes().warnings
    assert bench.inputs[0]["dtype"] == "float32"


def test_pictures_pixels_and_real_values_all_feed_the_same_bytes(tmp_path):
    (given,) = pixels(count=1)
    Image.fromarray(given[0].transpose(1, 2, 0)).save(tmp_path / "x.png")
    np.save(tmp_path / "pixels.npy", given)
    np.save(tmp_path / "real.npy", normalised(given))
    normalised(given).tofile(tmp_path / "real.bin")
    reader = Reader([AS_COMPILED], DECLARED, [AS_TRAINED])
    for file in tmp_path.iterdir():
        (sample,) = reader.read(file, file.name)
        np.testing.assert_array_equal(sample.inputs[0], given, strict=True)
    assert not reader.warnings


def test_real_values_beyond_any_pixel_are_clipped_with_a_warning(tmp_path):
    np.save(tmp_path / "x.npy", pixels(count=1).astype(np.float32))
    reader = Reader([AS_COMPILED], DECLARED, [AS_TRAINED])
    list(reader.read(tmp_path / "x.npy", "x"))
    assert "are clipped" in reader.warnings[0]


def test_set_pixel_stores_the_byte_as_it_is(tmp_path):
    source = save_onnx(tmp_path, [node("Relu", "x", "y")], {"x": PICTURE})
    code = ModelCode("m", (msgspec.structs.replace(AS_COMPILED, scale=0.5, zero_point=9),), (), 0, 0)
    (tmp_path / "main.c").write_text(f"""
        #include <stdint.h>
        #include <stdio.h>
        #define M_INPUT_0_TYPE uint8_t
        {processing_in_c(code, source, DECLARED).header}
        int main(void) {{
            uint8_t input[240];
            for (int at = 0; at < 240; at++) m_input_0_set_pixel(input, at / 30, at / 3 % 10, at % 3, at);
            return fwrite(input, 1, 240, stdout) != 240;
        }}""")
    subprocess.run(["cc", "-Wall", "-Werror", "main.c"], cwd=tmp_path, check=True)
    stored = subprocess.run([tmp_path / "a.out"], capture_output=True, check=True).stdout
    assert stored == np.arange(240, dtype=np.uint8).reshape(8, 10, 3).transpose(2, 0, 1).tobytes()
