"""Real frameworks. They are installed on first use, which takes minutes and a few gigabytes."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import filelock
import numpy as np
import pytest
from PIL import Image

from build_rules.tools import environments
from tests.projects import REPOSITORY, Project

TORCH = "torch==2.13.0"
DIGITS = REPOSITORY / "models"
SETTINGS = """
labels = "labels.txt"
[input]
shape = {shape}
range = [0, 1]
mean = [0.3, 0.4, 0.5]
std = [0.5, 0.25, 1]
[data]
calibration = "calibration"
test = "test"
[verify]
min_top1_agreement = 0.95
min_accuracy = 0.95
"""
NCHW, NHWC = [1, 3, 12, 10], [1, 12, 10, 3]


@pytest.fixture(scope="session")
def torch_python():
    """A user's own environment, with torch and nothing else. pip picks the build that suits the machine."""
    if chosen := os.environ.get("DOIT_EDGE_PYTHON"):
        return chosen
    venv = environments.tools_folder() / f"tests-{TORCH.replace('==', '-')}-{sys.implementation.cache_tag}"
    venv.parent.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(f"{venv}.lock"):
        if not (venv / "ready").exists():
            subprocess.run([sys.executable, "-m", "venv", "--clear", venv], check=True)
            subprocess.run([venv / "bin/python", "-m", "pip", "install", "--quiet", TORCH], check=True)
            (venv / "ready").touch()
    return str(venv / "bin/python")


def python_of(environment, folder):
    return environment.prepare(folder / "install.log", print)


def trained(folder, script, python, **env):
    """Run a training script on the example's pictures, preprocessed here as SETTINGS declares."""
    folder = shutil.copytree(Path(__file__).with_name("scripts"), folder / "trained")
    labels = (DIGITS / "digits-labels.txt").read_text().split()
    files = sorted((DIGITS / "digits-test").glob("*/*.png"))
    pixels = np.stack([Image.open(file).convert("RGB").resize((10, 12), Image.Resampling.BILINEAR) for file in files])
    real = (pixels / 255 - [0.3, 0.4, 0.5]) / [0.5, 0.25, 1]
    np.save(folder / "x.npy", real.transpose(0, 3, 1, 2).astype(np.float32))
    np.save(folder / "y.npy", [labels.index(file.parent.name) for file in files])
    run_script(python, script, folder, **env)
    return folder


def run_script(python, script, folder, **env):
    """Rare garbage collections, and no teardown, save seconds of a framework's start and exit."""
    runner = f"import gc, os, runpy; gc.set_threshold(100_000); runpy.run_path({str(script)!r}); os._exit(0)"
    env = os.environ | {"OMP_NUM_THREADS": "1", "TF_ENABLE_ONEDNN_OPTS": "0"} | env
    done = subprocess.run([python, "-c", runner], cwd=folder, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def project_around(files, folder, toml, shape=NCHW):
    """A project whose model "m" is among the `files`, with a float target and an int8 one."""
    project = Project(folder)
    shutil.copytree(files, project / "m")
    for name in ("calibration", "test"):
        shutil.copytree(DIGITS / "digits-test", project / "m" / name)
    shutil.copy(DIGITS / "digits-labels.txt", project / "m/labels.txt")
    text = toml + SETTINGS.format(shape=shape)
    for name in ("labels.txt", "calibration", "test"):
        text = text.replace(f'"{name}"', f'"../m/{name}"')
    project.write("models/m.toml", text)
    project.add_target("float", ["m"])
    project.add_target("int8", ["m"], 'precision = "int8"')
    return project


def assert_firmware_agrees(project, framework):
    """Both targets, fed with the pictures, against what the training script computed from its own preprocessing."""
    answers = np.load(project / "m/answers.npy")
    project.doit("verify")
    for target, largest_error in (("float", 1e-4), ("int8", 0.15)):
        project.doit(f"infer:{target}", "--input", "m/test", "--output", "y.npz")
        got = np.load(project / "y.npz")["output_0"]
        (output,) = project.json(f"build/{target}/codegen/m.json")["outputs"]
        assert got.dtype == ("int8" if target == "int8" else "float32")
        real = (got.astype(float) - output["zero_point"]) * (output["scale"] or 1)
        np.testing.assert_allclose(real, answers, atol=largest_error)
        np.testing.assert_array_equal(real.argmax(axis=1), answers.argmax(axis=1))
        row = project.json(f"build/{target}/verify.json")["models"]["m"]
        assert (row["reference"], row["top1_agreement"], row["samples"]) == (framework, 1, 100)
        assert row["max_abs_error"] == pytest.approx(np.abs(real - answers).max(), abs=1e-5)


def assert_same_bytes_elsewhere(project, folder, *tasks):
    """Convert again in another folder, with an empty store."""
    other = Project(folder / "另一个 place", empty_store=True)
    for name in ("m", "models", "targets"):
        shutil.copytree(project / name, other / name)
    project.doit(*tasks)
    other.doit(*tasks, env={"PYTHONHASHSEED": "9", "TZ": "Asia/Tokyo"})
    assert not other.tasks_that("restored")
    assert other.digests("build/models").items() <= project.digests("build/models").items()
    for file in (other / "build/models/m").iterdir():
        for path in (other.cache, other.folder, environments.tools_folder(), "site-packages"):
            assert os.fsencode(path) not in file.read_bytes()
