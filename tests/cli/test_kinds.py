"""`init` writes tables that suit the model, and an app that builds with them."""

import tomllib

import pytest

from tests.compiler.onnx_models import node, save_onnx
from tests.corpus import corpus
from tests.projects import Project


def tables_for(edge, tmp_path, shape, *words):
    edge(
        "init",
        "new",
        "--board",
        "esp32c3",
        "--model",
        save_onnx(tmp_path, [node("Neg", "x", "y")], {"x": shape}),
        *words,
    )
    (file,) = tmp_path.glob("new/models/*.toml")
    return tomllib.loads(file.read_text())


@pytest.mark.parametrize(
    ("shape", "words", "table", "key", "value"),
    [
        ([1, 3, 96, 96], [], "input", "color", "RGB"),
        ([1, 120, 160, 1], [], "input", "color", "GRAY"),
        ([1, 128, 6], [], "sensor", "columns", [1, 2, 3, 4, 5, 6]),
        ([1, 3, 50], [], "sensor", "columns", [1, 2, 3]),
        ([1, 49, 10, 1], [], "audio", "coefficients", 10),
        ([1, 98, 40], [], "audio", "bands", 40),
        ([1, 16000], [], "audio", "features", "raw"),
        ([1, 32, 32, 1], ["--kind", "sound"], "audio", "bands", 32),
        ([1, 20, 4], ["--kind", "sensor"], "sensor", "columns", [1, 2, 3, 4]),
    ],
)
def test_the_shape_tells_what_feeds_a_model(edge, tmp_path, shape, words, table, key, value):
    assert tables_for(edge, tmp_path, shape, *words)[table][key] == value


@pytest.mark.parametrize(("shape", "words"), [([1, 640], []), ([1, 16, 96], []), ([1, 128, 6], ["--kind", "other"])])
def test_any_other_model_gets_no_table(edge, tmp_path, shape, words):
    assert {key for key, value in tables_for(edge, tmp_path, shape, *words).items() if value} == {"source", "quantise"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "words"),
    [
        ("micro-wake-word/okay_nabu.json", "okay_nabu: the samples have ended"),
        ("tflite-micro/micro_speech/micro_speech_quantized.tflite", "the largest output is number"),
        ("tflite-micro/person_detection/person_detect.tflite", "the largest output is number"),
    ],
)
def test_the_app_runs(edge, tmp_path, model, words):
    edge("init", "new", "--board", "esp32c3", "--model", corpus(model))
    project = Project(tmp_path / "new")
    target = project / "targets/esp32c3.toml"
    target.write_text(target.read_text().replace("# app =", "app ="))
    assert words in project.doit("flash:esp32c3", "monitor:esp32c3", "--port", "virtual")
