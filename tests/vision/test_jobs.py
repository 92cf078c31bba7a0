"""Pictures go through real firmware, by `verify` and `infer`, and through the quantiser."""

import json
import re
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
from PIL import Image

from build_rules.base.detection import BoxCounts
from build_rules.base.errors import EdgeError
from build_rules.model.accuracy.boxes import count_boxes, missed_box_gates
from build_rules.model.int8.action import to_int8
from build_rules.project.load import load_project
from build_rules.project.model import Preprocessing
from build_rules.project.schema import Detect, Gates, Quantise
from build_rules.verify.boxes import box_gates_fault
from tests.model.quantise.onnx.models import normal, save
from tests.projects import Project

TOML = """
    source = "spots.onnx"
    labels = "labels.txt"
    data.test = "pictures"
    input = {range = [0, 1], resize = "letterbox", fill = 20, align = "top-left"}
    camera = {width = 160, height = 120, format = "YUV422"}
    verify.min_boxes_kept = 1
    [detect]
    decoder = "fomo"
    transposed = true
"""


@pytest.fixture
def project(tmp_path):
    """The model finds each cell of 8 by 8 pixels that is bright."""
    project = Project(tmp_path / "project")
    text = """(float[1, 1, 32, 32] x) => (float[1, 2, 4, 4] y) {
        bright = AveragePool<kernel_shape = [8, 8], strides = [8, 8]>(x) dark = Sub(one, bright)
        y = Concat<axis = 1>(dark, bright)
    }"""
    project.write("models/spots.onnx", save(tmp_path, text, one=1).read_bytes())
    project.write("models/spots.toml", TOML)
    project.write("models/labels.txt", "<spot>\n")
    project.write("targets/t.toml", 'board = "esp32c3"\nmodels = ["spots"]')
    (project / "models/pictures").mkdir()
    (picture := Image.new("RGB", (320, 240))).save(project / "models/pictures/dark.png")
    picture.paste("white", (80, 80, 240, 160))
    picture.save(project / "models/pictures/spot.png")
    return project


@pytest.mark.slow
@pytest.mark.parametrize("board", ["esp32c3", "rk3399"])
def test_boxes_are_checked_printed_saved_and_drawn(project, board):
    project.write("targets/t.toml", f'board = "{board}"\nmodels = ["spots"]')
    said = project.doit("report:t", "infer:t", "--input", "models/pictures", "--output", "y.npz", "--draw", "drawn")
    assert "set_frame equals the host bit for bit on a 160x120 YUV422 frame" in said
    assert "pictures/spot.png: <spot> 0.95, from (80, 80) to (240, 160)" in said
    assert "pictures/dark.png: no box scores 0.3 or more" in said
    np.testing.assert_allclose(np.load(project / "y.npz")["boxes"], [[1, 80, 80, 240, 160, 0.95, 0]], atol=0.01)
    red, _, blue = Image.open(project / "drawn/spot.png").getpixel((160, 160))
    assert red > 200 > blue

    found = project.json("build/t/verify.json")["models"]["spots"]
    assert (found["boxes_kept"], found["boxes"]) == (1, {"source": 1, "kept": 1, "added": 0})
    if board == "esp32c3":
        whole = found["instructions"] + found["frame_instructions"] + found["decoding_instructions"]
        assert found["estimate"]["cycles"] > whole > 10 * found["instructions"]
    page = (project / "build/t/report.html").read_text()
    assert page.count('d="M8.0 8.0H24.0V16.0H8.0Z"><title>&lt;spot&gt; 0.95') == 2


@pytest.mark.slow
def test_samples_without_a_box_get_a_warning_and_cannot_pass_the_gate(project):
    (project / "models/pictures/spot.png").unlink()
    said = project.fails("verify:t")
    assert "no test sample makes spots respond" in said
    assert "min_boxes_kept cannot be checked" in said
    assert "would overwrite the input" in project.fails(
        "infer:t", "--input", "models/pictures", "--draw", "models/pictures"
    )


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ('resize = "letterbox", ', "", "fill applies only to a letterbox"),
        ("width = 160", "width = 161", "even width"),
        ("transposed = true", 'coordinates = "pixels"', 'coordinates does not apply to decoder = "fomo"'),
        ('[detect]\n    decoder = "fomo"\n    transposed = true', "", r"min_boxes_kept needs \[detect\]"),
    ],
)
def test_keys_that_cannot_apply_are_refused(project, monkeypatch, old, new, words):
    project.write("models/spots.toml", TOML.replace(old, new))
    monkeypatch.chdir(project.folder)
    with pytest.raises(EdgeError, match=words):
        load_project()


@pytest.mark.parametrize(("most", "missed"), [(2, []), (0, ["max_boxes_added is 0, and the firmware adds 2"])])
def test_added_boxes_have_a_gate_even_where_the_source_finds_none(most, missed):
    assert list(missed_box_gates(BoxCounts(added=2), Gates(max_boxes_added=most), "firmware")) == missed


@pytest.mark.parametrize(("kept", "words"), [(29, 'keeps 29 of .*int16 = "all"'), (28, "the usual fix")])
def test_a_gate_that_only_the_reference_meets_has_its_own_fix(kept, words):
    tested = Mock(deployed=Path("m.firmware.onnx"), exported=Path("m.onnx"), gates=Gates(min_boxes_kept=0.9))
    box_gates_fault(tested, ["missed"], BoxCounts(32, kept), "the usual fix")
    details, fix = tested.gates_fault.call_args.args
    assert re.search(words, " ".join([*details, fix]))


def test_a_box_is_kept_only_by_one_of_its_class_that_covers_half():
    source = np.float32([[0, 0, 10, 10, 0.9, 0], [20, 0, 30, 10, 0.9, 1], [40, 0, 50, 10, 0.9, 0]])
    ours = np.float32([[0, 0, 10, 5, 0.4, 0], [20, 0, 30, 10, 0.9, 2], [40, 0, 50, 4, 0.9, 0]])
    assert count_boxes([ours, ours[:1]], [source, source[:0]]) == BoxCounts(source=3, kept=1, added=3)


@pytest.mark.slow
def test_auto_widens_layers_until_the_boxes_are_kept(tmp_path, monkeypatch):
    """One filter's large, unused output leaves the others few quantisation steps."""
    text = """(float[1, 1, 32, 32] x) => (float[1, 2, 4, 4] y) {
        first = Conv<strides = [8, 8]>(x, w1, b) second = Conv(first, w2) y = Sigmoid(second)
    }"""
    w2 = normal(2, 8, 1, 1, seed=2) * (np.arange(8) > 0)[:, None, None]
    source = save(tmp_path, text, w1=normal(8, 1, 8, 8, seed=1) / 8, b=np.eye(8)[0] * 400, w2=w2)
    monkeypatch.chdir(tmp_path)
    np.save("c.npy", normal(50, 1, 32, 32, seed=3))

    def share_in_int16(**more):
        files, settings = (source, Path("a.onnx"), Path("b.onnx")), Quantise("auto", max_int16_macs=0)
        result = to_int8(*files, Preprocessing({}, "m.toml"), -1, Path("c.npy"), settings=settings, **more)
        assert not any("cannot meet" in each for each in result.warnings)
        return (json.loads(Path("int8.json").read_text())["int16"] or {}).get("macs_share", 0)

    detect = Detect("fomo", min_score=0.9, transposed=True)
    assert share_in_int16() == 0 < share_in_int16(goals=Gates(min_boxes_kept=0.9), detect=detect)
