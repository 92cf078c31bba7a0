"""Recordings go through real firmware, by `verify` and `infer`."""

import shutil

import numpy as np
import pytest

from tests.compiler.onnx_models import node, save_onnx
from tests.projects import REPOSITORY, Project
from tests.tflite_models import Net

pytestmark = pytest.mark.slow

TABLES = """
    labels = "labels.txt"
    data.test = "logs"
    [sensor]
    columns = ["ax", "ay"]
    step = 2
    rate = 10
    [trigger]
    threshold = 0.75
    window = 2
"""


def write_log(project, name, burst):
    """Of 24 rows, the eight from row 8 on have `burst` in column ax."""
    rows = "".join(f"{at};0;{burst if 8 <= at < 16 else 0}\n".replace(".", ",") for at in range(24))
    project.write(f"models/logs/{name}.csv", f"time;ay;ax\n{rows}")


@pytest.fixture
def project(tmp_path):
    """The score of "shake" is the mean of ax over four rows."""
    project = Project(tmp_path / "project")
    weights = np.tile(np.float32([[0, 0.25], [0.25, 0]]), (4, 1))
    nodes = [node("Flatten", "x", "f"), node("MatMul", "f w", "y")]
    project.write("models/net.onnx", save_onnx(tmp_path, nodes, {"x": [1, 4, 2]}, {"w": weights}).read_bytes())
    project.write("models/net.toml", f'source = "net.onnx"\n{TABLES}')
    project.write("models/labels.txt", "idle\nshake\n")
    project.write("targets/t.toml", 'board = "esp32c3"\nmodels = ["net"]')
    for name, burst in {"shake/hard": 1.0, "shake/soft": 0.5, "idle/still": 0.0, "idle/bump": 1.0}.items():
        write_log(project, name, burst)
    return project


@pytest.mark.parametrize("board", ["esp32c3", "rk3399"])
def test_events_are_timed_and_counted(project, board):
    project.write("targets/t.toml", f'board = "{board}"\nmodels = ["net"]')
    said = project.doit("verify:t", "infer:t", "--input", "models/logs/shake", "--stream", "--output", "y.npz")
    # The windows that end at rows 12 and 14 are the first two in a row with a mean above 0.75.
    assert "shake/hard.csv at 1.40 s: triggered by shake" in said
    assert "shake/soft.csv: no event in 11 runs" in said
    saved = np.load(project / "y.npz")
    assert (saved["triggers"].tolist(), saved["trigger_rows"].tolist()) == ([1.4], [5])
    assert saved["output_0"][:11, 1].tolist() == [0, 0, 0, 0.5, 1, 1, 1, 0.5, 0, 0, 0]
    assert saved["features"][3].tolist() == [[0, 0], [0, 0], [1, 0], [1, 0]]
    found = project.json("build/t/verify.json")["models"]["net"]
    assert (found["triggers"], found["features_max_abs_error"]) == ({"hits": 1, "misses": 1, "false": 1}, 0)
    assert [each["verdict"] for each in found["recordings"]] == ["false trigger", "quiet", "hit", "miss"]
    if board == "esp32c3":
        assert found["feed"]["instructions"] > found["instructions"]
        assert found["feed"]["load"] == pytest.approx(found["estimated_microseconds"] / 200_000, abs=1e-6)
        project.doit("export:t")
        assert "`net_triggered()` and `net_feed()`" in (project / "build/t/export/README.md").read_text()


def test_gates_name_the_recordings_and_silence_gets_a_warning(project):
    project.write(
        "models/net.toml", f'source = "net.onnx"\nverify = {{min_hits = 1, max_false_triggers = 0}}\n{TABLES}'
    )
    said = project.fails("verify:t", "report:t")
    page = (project / "build/t/report.html").read_text()
    assert (page.count('<figure class="recording">'), page.count("✕ misses")) == (4, 2)
    assert "min_hits is 1, and the firmware reaches 0.5" in said
    assert "a false trigger in logs/idle/bump.csv" in said
    write_log(project, "shake/hard", 0.5)
    write_log(project, "idle/bump", 0.5)
    assert "no test sample makes net respond: its highest score is 0.5" in project.fails("verify:t")


def with_changed_app(project, file, old, new):
    app = shutil.copytree(REPOSITORY / "firmware/apps/builtin", project / "firmware/apps/builtin")
    text = (app / file).read_text()
    assert old in text
    (app / file).write_text(text.replace(old, new))


def test_wrong_features_fail(project):
    feed = "    return {{ model.prefix }}_feed("
    with_changed_app(project, "edge_models.c.j2", feed, f"    edge_samples_0[1] += 0.125f;\n{feed}")
    assert "logs/idle/bump.csv: in run 0, feature 1 is 0.125, not 0.0" in project.fails("verify:t")


def test_a_model_that_loses_its_state_fails(tmp_path):
    """Each sample alone is right, since it starts from a fresh state."""
    net, project = Net(), Project(tmp_path / "project")
    x = net.input((1, 4), "int8", 0.05, 0)
    variable = net.variable("last", np.zeros((1, 4), np.int8), x)
    y = net.add(x, net.read(variable, x), scale=0.1, zero_point=0)
    net.assign(variable, x)
    project.write("models/net.tflite", net.save(tmp_path, y).read_bytes())
    project.write("targets/t.toml", 'board = "esp32c3"\nmodels = ["net"]')
    assert "net: streamed 1 recording in 8 runs" in project.doit("verify:t")
    with_changed_app(project, "edge_main.c", "case RUN: ", "case RUN: model->reset(); ")
    assert "random samples: run 1: output 0" in project.fails("verify:t")
