"""From a PyTorch module to a running bundle, with mocks for torch_mlu and libcnrt. The oracle is PyTorch."""

import ast
import os
import platform
import subprocess

import numpy as np
import pytest

from build_rules.tools.interpreter import TorchInterpreter
from tests.backends.cambricon.cards import entering, neuware
from tests.projects import Project

pytestmark = pytest.mark.slow

# Affine, as the mock needs.
NETWORK = """
import torch

class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.dense = torch.nn.Conv2d(3, 2, 2), torch.nn.Linear(24, 5)

    def forward(self, picture, offsets):
        features = self.conv(picture)
        return features, self.dense(features.flatten(1)) + offsets

def build():
    return Net()
"""
TRAIN = """
import numpy, torch
from net import build

torch.set_grad_enabled(False)
net, inputs = build(), {"picture": torch.randn(4, 3, 4, 5), "offsets": torch.randn(4, 5)}
torch.save(net.state_dict(), "weights.pth")
numpy.savez("samples.npz", **inputs)
numpy.savez("answers.npz", *net(**inputs))
"""
MODEL = """
source = "../net/net.py:build"
weights = "../net/weights.pth"
[input.picture]
shape = [1, 3, 4, 5]
[input.offsets]
shape = [1, 5]
[data]
calibration = "../net/samples.npz"
"""


@pytest.fixture(scope="module")
def project(tmp_path_factory, torch_python):
    folder = tmp_path_factory.mktemp("cambricon")
    python, *packages = TorchInterpreter(torch_python, "").prepare(folder / "install.log", print)
    project = Project(folder / "project")
    project.write("net/net.py", NETWORK)
    project.write("models/m.toml", MODEL)
    project.write("targets/card.toml", 'board = "mlu270"\nmodels = ["m"]\nmlu_cores = 4')
    env = os.environ | {"PYTHONPATH": "".join(packages)}
    subprocess.run([python, "-B", "-c", TRAIN], cwd=project / "net", env=env, check=True)
    project.env = entering(folder / "vendor", python, *packages) | {"DOIT_EDGE_PYTHON": python}
    return project


def test_the_script_suits_the_vendors_python_and_its_order_of_calls(project):
    output = project.doit("cambricon:card", env=project.env)
    assert "on 4 cores" in output
    assert "output 0: float32 [1, 2, 3, 4]; on the card float16 [1, 3, 4, 2]" in output
    ast.parse((project / "build/card/m.cambricon.py").read_text(), feature_version=(3, 5))


@pytest.mark.skipif(platform.machine() != "x86_64", reason="this machine stands for the MLU270's PC")
def test_the_bundle_answers_as_pytorch_does(project, tmp_path):
    env = project.env | neuware(tmp_path / "neuware", "x86_64")
    assert "--port" in project.fails("verify:card", env=env)
    words = ["--input", "net/samples.npz", "--output", "y.npz", "--port", tmp_path / "pc"]
    project.doit("flash:card", "verify:card", "infer:card", *words, env=env)
    assert project.json("build/card/verify.json")["models"]["m"]["max_abs_error"] < 0.002
    with np.load(project / "y.npz") as ours, np.load(project / "net/answers.npz") as theirs:
        for index in range(2):
            np.testing.assert_allclose(ours[f"output_{index}"], theirs[f"arr_{index}"], atol=0.002)
    assert not list((project / "build/card/bundle").rglob("libcnrt*"))
