"""Other projects' real models."""

import numpy as np
import pytest
from PIL import Image

from tests.compiler.host import assert_close, assert_exact, litert
from tests.corpus import corpus

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("name", "tflite_micro_arena"),
    [
        ("kws_ref_model", 24_272),
        ("vww_96_int8", 103_680),
        ("pretrainedResnet_quant", 55_984),
        ("ad01_int8", 3_984),
    ],
)
def test_mlperf_tiny_is_exact_in_less_memory_than_tflite_micro(name, tflite_micro_arena, tmp_path):
    path = corpus(f"mlperf-tiny/{name}.tflite")
    code = assert_exact(path, tmp_path).code
    assert code.arena_bytes <= tflite_micro_arena
    assert code.weight_bytes <= path.stat().st_size


@pytest.mark.parametrize(
    "name",
    [
        "tflite-micro/person_detection/person_detect.tflite",
        "tflite-micro/micro_speech/micro_speech_quantized.tflite",
        "tflite-micro/hello_world/hello_world_int8.tflite",
        "tflite-micro/memory_footprint/simple_add_model.tflite",
        "tflite-micro/mnist_lstm/trained_lstm_int8.tflite",
        "micro-wake-word/okay_nabu.tflite",
    ],
)
def test_int8_model_is_exact(name, tmp_path):
    assert_exact(corpus(name), tmp_path, samples=12)


def test_uint8_mobilenet_equals_litert_with_one_byte_a_weight(tmp_path):
    path = corpus("coral/mobilenet_v1_0.25_128_quant.tflite")
    model = assert_exact(path, tmp_path, against=litert)
    assert [tensor.dtype for tensor in (*model.code.inputs, *model.code.outputs)] == ["uint8", "uint8"]
    assert model.code.weight_bytes <= path.stat().st_size
    for name in ("cat.bmp", "grace_hopper.bmp"):
        picture = np.array(Image.open(corpus(f"coral/{name}")).convert("RGB").resize((128, 128)))[None]
        np.testing.assert_array_equal(model(picture)[0], litert(path)(picture)[0], strict=True)


@pytest.mark.parametrize(
    "name",
    [
        "mlperf-tiny/ad01_fp32.tflite",
        "mlperf-tiny/pretrainedResnet.tflite",
        "mlperf-tiny/vww_96_float.tflite",
        "mlonmcu-models/micro_kws_m_fp32/micro_kws_m_fp32.tflite",
        "mlonmcu-models/micro_kws_m_fp32/micro_kws_m_static_fp32.onnx",
        "tflite-micro/hello_world/hello_world_float.tflite",
    ],
)
def test_float_model_is_close(name, tmp_path):
    assert_close(corpus(name), tmp_path)
