"""The example, from PyTorch and a folder of pictures to the virtual chip."""

import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from tests.projects import Project


def init(folder, board):
    project = Project(folder)
    subprocess.run(
        [sys.executable, "-m", "build_rules", "init", folder, "--board", board], env=project.environment(), check=True
    )
    return project


def test_a_new_esp32_project_gets_nothing_that_needs_torch(tmp_path):
    assert not list(init(tmp_path / "new", "esp32").folder.rglob("*torch*"))


@pytest.mark.slow
def test_a_new_k210_project_flashes_and_takes_pictures_and_real_values_alike(tmp_path, torch_python):
    project, env = init(tmp_path / "new", "k210"), {"DOIT_EDGE_PYTHON": torch_python}
    output = project.doit("flash:k210", "--port", "virtual", env=env)
    layers = project.json("build/k210/placement.json")["models"]["digits_torch"]["layers"]
    assert [layer["device"] for layer in layers if layer["operator"] == "Conv2D"] == ["KPU"] * 3
    assert '"seven", correctly' in output

    picture = next((project / "models/digits-test/three").iterdir())
    enlarged = np.array(Image.open(picture).resize((16, 16), Image.Resampling.BILINEAR))
    (project / "samples").mkdir()
    project.write("samples/a.png", picture.read_bytes())
    np.save(project / "samples/b.npy", enlarged)
    np.save(project / "samples/c.npy", np.float32((enlarged / 255 - 0.3) / 0.3))
    project.doit("infer:k210", "--input", "samples", "--output", "y.npz", env=env)
    scores = np.load(project / "y.npz")["output_0"]
    assert scores.argmax(axis=1).tolist() == [3, 3, 3]
    assert (scores == scores[0]).all()
