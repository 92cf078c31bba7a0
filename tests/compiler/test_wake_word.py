"""microWakeWord's okay_nabu on the ESP32-C3. Its depthwise filters are too long to stay in registers."""

import numpy as np
import pytest

from tests.compiler.host import tflite_micro
from tests.corpus import corpus
from tests.jobs.test_streaming import ending_before_logistic
from tests.projects import Project


@pytest.mark.slow
def test_okay_nabu_equals_tflite_micro_over_200_streamed_frames(tmp_path):
    """The model ends at its logit here, because its probability is 0 for nearly any input that is not the wake word."""
    project = Project(tmp_path / "project")
    wake_word = corpus("micro-wake-word/okay_nabu.tflite").read_bytes()
    path = project.write("models/wake.tflite", ending_before_logistic(wake_word))
    project.write("targets/c3.toml", 'board = "esp32c3"\nmodels = ["wake"]')
    drift = np.cumsum(np.random.default_rng(0).normal(0, 12, (600, 40)), axis=0)
    frames = np.int8(np.abs(drift % 400 - 200) - 128).reshape(200, 3, 40)
    np.save(project / "x.npy", frames)
    project.doit("infer:c3", "--input", "x.npy", "--output", "y.npz", "--stream")

    run = tflite_micro(path)
    expected = np.concatenate([run(frame[None])[0] for frame in frames])
    assert len(np.unique(expected)) >= 20
    np.testing.assert_array_equal(np.load(project / "y.npz")["output_0"], expected, strict=True)
