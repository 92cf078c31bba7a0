"""What `int8:M` says of a model's accuracy. onnxruntime, run here on both files, is the oracle."""

import contextlib
import json
import re
import tracemalloc

import numpy as np
import onnx
import pytest

from build_rules.cli.init import start_project
from build_rules.engine.graph import Graph
from build_rules.model.convert.reference import read_signature
from build_rules.model.int8.action import to_int8
from build_rules.project.model import Preprocessing
from build_rules.project.models import load_models
from build_rules.project.schema import Gates, Quantise
from build_rules.rules.all import project_nodes
from tests.compiler.host import onnx_runtime
from tests.model.in_process import run_steps
from tests.projects import REPOSITORY, Project

pytestmark = pytest.mark.slow


def normal(seed, *shape):
    return np.float32(np.random.default_rng(seed).normal(size=shape))


def save(path, text, **weights):
    model = onnx.parser.parse_model('<ir_version: 8, opset_import: ["": 17]> net' + text)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.float32(v), name) for name, v in weights.items())
    path.parent.mkdir(exist_ok=True)
    onnx.save(model, path)
    return path


def classifier(path, outlier=300):
    """One unit of the layer "second" is large and unused, and leaves the others few quantisation steps."""
    text = "(float[1, 8] x) => (float[1, 6] y) { first = Gemm(x, w1) second = Gemm(first, w2, b) y = Gemm(second, w3) }"
    w3 = normal(3, 8, 6) * (np.arange(8) > 0)[:, None]
    return save(path, text, w1=normal(1, 8, 8) / 3, w2=normal(2, 8, 8) / 3, b=np.eye(8)[0] * outlier, w3=w3)


def detector(path):
    text = """(float[1, 8] x) => (float[1, 7] y) {
        b1 = Gemm(x, wb) b2 = Sigmoid(b1) boxes = Mul(b2, side) s1 = Gemm(x, ws) scores = Sigmoid(s1)
        y = Concat<axis = 1>(boxes, scores)
    }"""
    return save(path, text, wb=normal(1, 8, 4) / 3, ws=normal(2, 8, 3) / 3, side=416)


@pytest.fixture
def quantise(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("c.npy", normal(4, 200, 8))

    def quantise(source, goals=None, test=None, **keys):
        files, more = (tmp_path / "int8.onnx", tmp_path / "deployed.onnx"), {"goals": goals} if goals else {}
        preprocessing = Preprocessing({}, "m.toml")
        result = to_int8(
            source, *files, preprocessing, -1, tmp_path / "c.npy", test=test, settings=Quantise(**keys), **more
        )
        return result, json.loads((tmp_path / "int8.json").read_text())

    return quantise


def answers(model, samples):
    run, signature = onnx_runtime(model), read_signature(model)
    (x,), (y,) = signature.inputs, signature.outputs
    if x.scale:
        samples = np.clip(np.round(samples / x.scale) + x.zero_point, -128, 127).astype(x.dtype)
    return (np.vstack([run(sample[None])[0] for sample in samples]) - float(y.zero_point)) * (y.scale or 1)


@pytest.fixture
def labelled(tmp_path):
    """The float classifier is right on nine samples in ten."""
    source, samples = classifier(tmp_path / "m.onnx"), normal(5, 100, 8)
    labels = (answers(source, samples).argmax(axis=1) + (np.arange(100) < 10)) % 6
    np.savez(tmp_path / "t.npz", x=samples, labels=labels)
    return (
        source,
        tmp_path / "t.npz",
        lambda: np.mean(answers(tmp_path / "deployed.onnx", samples).argmax(axis=1) == labels),
    )


def test_a_loss_of_accuracy_names_the_layer_and_a_setting_that_mends_it(quantise, labelled):
    source, test, accuracy = labelled
    result, found = quantise(source, test=test)
    assert accuracy() < 0.8
    assert f"on 100 test samples: accuracy 90.0% in float32, {accuracy():.1%} quantised" in result.summary
    (warning,) = result.warnings
    assert 'rounding noise are Gemm "second" (' in warning
    assert 'fix: set int16 = "auto" under [quantise] in m.toml' in warning
    errors = {layer["name"]: layer["error"] for layer in found["layers"]}
    assert errors["first"] < 0.05 < 0.2 < errors["second"]

    result, found = quantise(source, test=test, int16="auto", max_int16_macs=1)
    assert (result.warnings, result.fault) == ((), "")
    assert found["comparison"]["accuracy"] == accuracy() > 0.85
    assert re.search(r'int16 in 1 of 4 layers removes .*\n.*%  Gemm "second"\n', result.summary)
    # "second" has 8 elements, and is in use beside the 8 of "first".
    assert "more instructions, and 24 bytes of RAM for tensors in place of 16" in result.summary


def test_auto_passes_its_budget_only_for_a_gate_that_it_can_meet(quantise, labelled):
    source, test, accuracy = labelled
    assert "raise max_int16_macs" in quantise(source, test=test, int16="auto")[0].warnings[0]
    assert not quantise(source, Gates(min_accuracy=0.95), test, int16="auto")[1]["int16"]  # The float model misses it.
    result, found = quantise(source, Gates(max_abs_error=0), test, int16="auto")
    assert "cannot meet the [verify] gates" in result.warnings[-1]
    assert not result.fault
    result, found = quantise(source, Gates(min_accuracy=0.85), test, int16="auto")
    assert accuracy() >= 0.85
    assert found["int16"]["macs_share"] == (64 + 48) / (64 + 64 + 48)


def test_without_readable_test_data_the_figures_come_from_samples_that_were_not_fitted(quantise, tmp_path):
    (tmp_path / "t.npy").write_text("damaged")
    result, _ = quantise(classifier(tmp_path / "m.onnx", outlier=0), test=tmp_path / "t.npy")
    assert "on 50 held-out calibration samples: top-1 agreement" in result.summary
    assert [warning.partition(":")[0] for warning in result.warnings] == ["the test data is left out of the comparison"]


def test_a_loss_shows_even_if_only_two_samples_are_held_out(quantise, tmp_path):
    np.save("c.npy", normal(4, 11, 8))
    result, found = quantise(classifier(tmp_path / "m.onnx", outlier=1000))
    assert found["comparison"]["samples"] == 2
    assert re.search(r"changes the top class of \d+ of 11 calibration samples", result.warnings[-1])


def test_a_concatenation_that_loses_its_scores_is_named_and_auto_keeps_them(quantise, tmp_path):
    source, deployed, samples = detector(tmp_path / "m.onnx"), tmp_path / "deployed.onnx", normal(4, 20, 8)
    result, _ = quantise(source)
    assert read_signature(deployed).outputs[0].dtype == "int8"
    assert 'the output "y" loses 3 channels along axis 1' in result.summary
    (warning,) = result.warnings
    assert warning.startswith('the concatenation "y" joins values of 0 to 1 with')
    assert 'fix: set int16 = "auto"' in warning
    assert 'fix: set outputs = "int16"' in quantise(source, int16="auto", outputs="int8")[0].warnings[0]
    assert quantise(source, int16="auto")[0].warnings == ()
    assert np.abs(answers(deployed, samples) - answers(source, samples))[:, 4:].max() < 0.03


def test_a_small_channel_names_the_key_of_the_outputs(quantise, tmp_path):
    text = "(float[1, 8] x) => (float[1, 3] y) { y = Gemm(x, w) }"
    source = save(tmp_path / "m.onnx", text, w=normal(1, 8, 3) * [1, 1, 0.005])
    np.save("t.npy", normal(5, 2, 8))  # Too few to show it.
    (warning,) = quantise(source, test=tmp_path / "t.npy")[0].warnings
    assert 'the output "y" loses 1 channel' in warning
    assert 'fix: set outputs = "auto"' in warning
    assert quantise(source, outputs="auto")[0].warnings == ()


@pytest.mark.parametrize("write", [np.save, np.savez_compressed])
def test_memory_does_not_grow_with_the_number_of_samples(tmp_path, monkeypatch, write):
    monkeypatch.chdir(tmp_path)
    source = save(tmp_path / "m.onnx", "(float[1, 2, 128, 128] x) => (float[1, 2, 1, 1] y) { y = GlobalMaxPool(x) }")
    peaks = []
    for count in (150, 400):  # 20 and 52 MB.
        with open("c.npz", "wb") as file:
            write(file, np.broadcast_to(normal(0, count, 2, 1, 1), (count, 2, 128, 128)))
        tracemalloc.start()
        to_int8(source, tmp_path / "a.onnx", tmp_path / "b.onnx", Preprocessing({}, "m.toml"), -1, tmp_path / "c.npz")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < peaks[0] + 4e6


def test_a_table_that_nothing_uses_is_warned_of(tmp_path):
    project = Project(tmp_path / "project")
    project.write("models/m.tflite", (REPOSITORY / "models/digits.tflite").read_bytes())
    project.write("models/m.toml", 'source = "m.tflite"\n[quantise]\nint16 = "Auto"')
    assert "[quantise] in models/m.toml has no effect" in run_steps(project, "int8:m").warnings[0]

    def wanted():
        with contextlib.chdir(project.folder):
            return Graph(project_nodes([])).steps["codegen:t"].wants

    project.add_target("t", ["m"])
    assert 'no target of the model has precision = "int8"' in run_steps(project, *wanted()).warnings[0]
    project.add_target("other", ["m"], 'precision = "int8"')
    assert not wanted()


@pytest.mark.parametrize(
    ("board", "is_float", "table"),
    [
        ("esp32", True, Quantise("auto", inputs="auto", outputs="auto")),
        ("k210", True, Quantise()),
        ("esp32", False, Quantise()),
    ],
)
def test_init_sets_the_keys_where_the_build_would_use_them(tmp_path, board, is_float, table):
    start_project(
        tmp_path / "new", board, detector(tmp_path / "m.onnx") if is_float else REPOSITORY / "models/digits.tflite"
    )
    with contextlib.chdir(tmp_path / "new"):
        assert [model.quantise for model in load_models([]).values()] == [table]
        assert not [node for node in project_nodes([]) if node.name.startswith("_settings")]


def test_verify_warns_of_lost_channels_and_the_report_plots_each_layer(tmp_path):
    project = Project(tmp_path / "project")
    detector(project / "models/m.onnx")
    np.save(project / "models/c.npy", normal(4, 20, 8))
    project.write("models/m.toml", 'source = "m.onnx"\ndata.calibration = "c.npy"')
    project.add_target("t", ["m"], 'precision = "int8"')
    assert 'verify:t: m: against the source, the output "y" loses 3 channels' in project.doit("report:t")
    assert project.json("build/t/verify.json")["models"]["m"]["outputs"][0]["lost"]["count"] == 3
    plot = (project / "build/t/report.html").read_text().partition('data-plots="error"')[2].partition("</div>")[0]
    assert plot.count('class="column') == len(project.json("build/models/m/m.int8.json")["layers"])
