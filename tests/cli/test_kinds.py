"""`init` writes tables that suit the model, and an app that builds with them."""

import re
import tomllib

import numpy as np
import onnx
import pytest
from skl2onnx import to_onnx
from sklearn.tree import DecisionTreeClassifier

from build_rules.base.errors import EdgeError
from build_rules.cli.kinds import recognise
from build_rules.project.load import load_project
from tests.compiler.onnx_models import node, save_onnx
from tests.corpus import corpus
from tests.projects import Project
from tests.tflite_models import Net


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
        (["batch", 3, 96, 96], [], "input", "color", "RGB"),
        ([1, 30, 1, 40], ["--kind", "sound"], "audio", "bands", 40),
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


@pytest.mark.parametrize(
    ("shape", "words"),
    [([1, 640], []), ([1, 16, 96], []), ([1, 30, 1, 40], []), ([1, 128, 6], ["--kind", "other"])],
)
def test_any_other_model_gets_no_table(edge, tmp_path, shape, words):
    assert {key for key, value in tables_for(edge, tmp_path, shape, *words).items() if value} == {"source", "quantise"}


def test_a_float_model_comes_with_the_way_to_int8_and_hints_that_load(edge, tmp_path):
    said = edge("init", ".", "--model", save_onnx(tmp_path, [node("Neg", "x", "y")], {"x": [1, 3, 96, 96]}))
    assert "`precision` in targets/esp32.toml" in said
    assert "Next: doit flash:esp32" in said
    (file,) = tmp_path.glob("models/*.toml")
    file.write_text(re.sub(r"^# (\[\w+\]|\w+ = )", r"\1", file.read_text(), flags=re.MULTILINE))
    assert {"mean", "std"} < tomllib.loads(file.read_text())["input"].keys()
    assert load_project().targets[0].models[0].gates.min_accuracy == 0.9


@pytest.mark.slow
def test_trees_are_not_offered_int8(edge, tmp_path):
    x = np.float32([[0], [1]])
    onnx.save(to_onnx(DecisionTreeClassifier().fit(x, [0, 1]), x[:1]), tmp_path / "trees.onnx")
    assert "int8" not in edge("init", ".", "--model", "trees.onnx") + (tmp_path / "models/trees.toml").read_text()


def test_a_detector_may_leave_its_batch_open(tmp_path):
    nodes = [node("Flatten", "x", "f"), node("Slice", "f a b c", "p"), node("Reshape", "p s", "y")]
    constants = {"a": np.int64([0]), "b": np.int64([6 * 84]), "c": np.int64([1]), "s": np.int64([-1, 6, 84])}
    file = save_onnx(tmp_path, nodes, {"x": ["batch", 3, 64, 64]}, constants)
    assert recognise(file, None).tables["detect"]["decoder"] == "yolov8"


def test_no_table_is_guessed_that_the_build_would_refuse(tmp_path):
    """A flat picture is as long as a sound, but PCM would not move its input by one quantisation step."""
    net = Net()
    file = net.save(tmp_path, net.reshape(net.input((1, 9216), "int8", 1.0, -128), (1, 96, 96)))
    assert recognise(file, None) is None
    with pytest.raises(EdgeError, match=r"the model takes \[1, 9216\]"):
        recognise(file, "camera")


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
