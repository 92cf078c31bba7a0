"""A model that cannot be used still has its tasks, which say why."""

import pytest

from tests.projects import Project
from tests.test_limits import hollow


@pytest.mark.slow
def test_a_model_that_is_refused_at_load_says_why_and_is_never_read(tmp_path):
    project = Project(tmp_path / "p")
    hollow(project / "models/big.onnx", 1 << 40)  # To hash this would take an hour.
    project.write("models/twice.onnx", b"x")
    project.write("models/twice.tflite", b"x")
    assert "models/big.onnx: the model has 1,099,511,627,776 bytes, and the limit is 2 GB" in project.fails("onnx:big")
    assert 'the model "twice" could be' in project.fails("int8:twice")
