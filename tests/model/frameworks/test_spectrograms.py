"""Classifiers that start from samples, as their exporters write them."""

import json
from pathlib import Path

import numpy as np
import pytest

from build_rules.model.convert import tflite_file
from build_rules.model.int8.action import to_int8
from build_rules.model.samples.values import dequantise
from build_rules.project.model import Preprocessing
from build_rules.tools.environments import TENSORFLOW
from tests.compiler.host import Compiled, onnx_runtime
from tests.compiler.onnx_models import node, normal, save_onnx
from tests.model.frameworks.conftest import python_of, run_script

pytestmark = pytest.mark.slow


@pytest.fixture
def sounds(tmp_path, monkeypatch):
    """Tones from loud to faint, which no integers could hold before the logarithm."""
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    tones = np.sin(np.arange(16000) * rng.uniform(0.05, 1.5, (12, 1))) + rng.normal(0, 0.01, (12, 16000))
    np.save("x.npy", np.float32(tones * np.logspace(0, -3, 12)[:, None]))
    return np.load("x.npy")[:, None]


def assert_agrees_in_float_and_int8(source, sounds, answers):
    def error(path, folder):
        folder.mkdir()
        model = Compiled(path, folder, prefer="ram")
        assert model.code.arena_bytes < 90_000  # The samples take 64,000 bytes, and all their frames would take more.
        ours = np.array([dequantise(model(x)[0][0], model.code.outputs[0]) for x in sounds])
        return np.abs(ours - answers).max() / np.abs(answers).max()

    assert error(source, source.with_name("float")) < 1e-3
    deployed = source.with_stem("deployed")
    result = to_int8(source, source.with_stem("int8"), deployed, Preprocessing({}, "m.toml"), None, Path("x.npy"))
    assert not result.fault
    assert error(deployed, source.with_name("integers")) < 0.05
    layers = json.loads(source.with_name("integers").joinpath("net.json").read_text())["layers"]
    assert layers[-1]["inputs"][0].startswith("int8")


def test_tf_signal_in_a_keras_model(sounds, tmp_path):
    run_script(
        python_of(TENSORFLOW, tmp_path)[0], Path(__file__).with_name("scripts") / "save_spectrogram_model.py", tmp_path
    )
    exported, source = tmp_path / "exported.tflite", tmp_path / "m.tflite"
    tflite_file.prepare(exported, source, {}, "m.toml")
    assert (tflite_file.flex_operators(exported), tflite_file.flex_operators(source)) == (["FlexStridedSlice"], [])
    assert_agrees_in_float_and_int8(source, sounds, np.load("answers.npy"))


def test_the_nodes_that_torchaudios_mel_spectrogram_becomes(sounds, tmp_path):
    nodes = [
        node("Pad", "x pads", "padded", mode="reflect"),
        node("Unsqueeze", "padded last", "signal"),
        node("STFT", "signal step window", "spectra", onesided=1),
        node("Transpose", "spectra", "turned", perm=[0, 2, 1, 3]),
        node("ReduceL2", "turned last", "sizes", keepdims=0),
        node("Pow", "sizes two", "powers"),
        node("Transpose", "powers", "rows", perm=[0, 2, 1]),
        node("MatMul", "rows bank", "mel"),
        node("Clip", "mel least", "clipped"),
        node("Log", "clipped", "logs"),
        node("Flatten", "logs", "flat"),
        node("Gemm", "flat weights", "y"),
    ]
    bank = np.float32(np.maximum(1 - np.abs(np.arange(201)[:, None] / 10 - np.arange(20)), 0))
    constants = {"pads": [0, 200, 0, 200], "last": [-1], "step": 320, "window": np.float32(np.hanning(400))}
    constants |= {"two": np.float32(2), "bank": bank, "least": np.float32(1e-10), "weights": normal(51 * 20, 4)}
    source = save_onnx(tmp_path, nodes, {"x": (1, 16000)}, constants, opset=18)
    reference = onnx_runtime(source)
    assert_agrees_in_float_and_int8(source, sounds, np.array([reference(x)[0][0] for x in sounds]))
