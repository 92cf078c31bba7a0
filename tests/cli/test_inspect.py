"""`doit-edge inspect`."""

import re

import pytest

from build_rules.cli import inspection
from build_rules.model.convert import onnx_file
from build_rules.model.convert.macs import count_macs
from tests.corpus import corpus
from tests.projects import REPOSITORY
from tests.verify.test_self_test import too_large


@pytest.mark.parametrize(
    ("name", "macs"),
    [
        # As MLPerf Tiny's layers give them.
        ("mlperf-tiny/kws_ref_model.tflite", 25 * 5 * 64 * (40 + 4 * (9 + 64)) + 64 * 12),
        ("mlperf-tiny/ad01_int8.tflite", 2 * (640 * 128 + 3 * 128 * 128 + 128 * 8)),
        ("onnx2c/mnist-8/model.onnx", 28 * 28 * 8 * 25 + 14 * 14 * 16 * 200 + 256 * 10),
    ],
)
def test_multiply_accumulates_are_counted(name, macs):
    assert count_macs(corpus(name)) == macs


def test_one_network_has_one_count_in_every_format(tmp_path):
    files = [file for kind in ("onnx", "tflite") for file in corpus("mlonmcu-models").glob(f"micro_kws*/*.{kind}")]
    assert len(files) == 4
    for at, file in enumerate(files):
        if file.suffix == ".onnx":
            files[at] = tmp_path / file.name
            onnx_file.prepare(file, files[at], {}, "m.toml")
    assert len(set(map(count_macs, files))) == 1


@pytest.mark.slow
def test_a_model_is_described_and_tried_on_the_board_and_nothing_is_left(edge, tmp_path):
    output = edge("inspect", REPOSITORY / "models/digits.toml", alone=True)
    assert re.search(r'input 0 +"\S+" int8\[1, 8, 8, 1\], scale 0.00392157, zero point -128', output)
    assert "2 CONV_2D, 1 DEPTHWISE_CONV_2D" in output
    assert f"{64 * (8 * 9 + 16 * 9 + 16 * 16) + 256 * 10:,}" in output
    assert "\nesp32: fits" in output
    assert re.search(r"takes an estimated [\d.]+ ms at 40 MHz\n  set cpu_mhz = 240 for an estimated", output)
    assert re.search(r"an estimated [\d.]+ ms in layer \d \(pointwise\)", output)
    assert "\nphytium-pi: compiles, with litert" in output
    assert [path.name for path in tmp_path.iterdir()] == []


@pytest.mark.slow
def test_a_board_that_cannot_take_the_model_says_why(edge, monkeypatch, tmp_path):
    monkeypatch.setattr(inspection, "board_names", lambda: ["esp32"])
    (tmp_path / "large.tflite").write_bytes(too_large())
    assert "esp32: does not fit\n  dram0_0_seg overflowed by" in edge("inspect", tmp_path / "large.tflite")
    foreign = corpus("tflite-micro/person_detection/person_detect_vela.tflite")
    assert re.search(r'esp32: cannot be compiled\n.*\n.*"ethos-u"', edge("inspect", foreign))


@pytest.mark.slow
def test_an_offline_model_is_described_from_its_twins_file(edge, tmp_path):
    (tmp_path / "m.cambricon").write_bytes(b"\x7fMEF and so on")
    twins = corpus("cambricon/yolov5s.cambricon_twins").read_text()
    (tmp_path / "m.cambricon_twins").write_text(twins.replace("version: ", "version: MLU270"))
    output = edge("inspect", tmp_path / "m.cambricon")
    assert '"input_0" float32[1, 640, 640, 3]' in output
    assert "mlu220: cannot be compiled" in output
    assert "mlu270: compiles" in output
