"""The Corstone-300's jobs."""

import re

import pytest

from tests.projects import Project

pytestmark = pytest.mark.slow


def test_it_is_flashed_and_verified(tmp_path):
    project = Project(tmp_path / "my project").add_example()
    project.write("targets/t.toml", 'board = "corstone-300"\nmodels = ["digits"]\n')
    assert "self-test passed" in project.doit("flash:t", "--port", "virtual")
    output = project.doit("verify:t")
    assert re.search(r"(?s)equals tflite-micro bit for bit on 100 samples.*an estimated \S+ \S+ at 32 MHz", output)
    digits = project.json("build/t/verify.json")["models"]["digits"]
    assert abs(digits["instructions"] - sum(layer["instructions"] for layer in digits["layers"])) < 100
