"""`cambricon:T` through doit, on ready models and on the mock of Cambricon Caffe."""

import ast
import os
import shutil
import subprocess

import numpy as np
import pytest
from PIL import Image

from build_rules.platforms.linux.launcher import under_qemu
from build_rules.platforms.linux.manifest import read_manifest
from tests.backends.cambricon.cards import entering, neuware
from tests.corpus import corpus
from tests.model.in_process import refusal
from tests.projects import Project

pytestmark = pytest.mark.slow


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path / "project")
    project.write("targets/card.toml", 'board = "mlu220"\nmodels = ["m"]')
    return project


@pytest.fixture
def ready(project):
    project.write("models/m.cambricon", b"\x7fMEF and so on")
    shutil.copy(corpus("cambricon/yolov5s.cambricon_twins"), project / "models/m.cambricon_twins")
    return project


@pytest.fixture
def caffe(project):
    project.write("net/net.prototxt", 'input: "data"\ninput_dim: [10, 3, 4, 6]')
    project.write("net/net.caffemodel", b"weights")
    (project / "net/pictures").mkdir()
    for index, pixels in enumerate(np.random.default_rng(0).integers(0, 256, (3, 4, 6, 3), np.uint8)):
        Image.fromarray(pixels).save(project / f"net/pictures/{index}.png")
    project.write(
        "models/m.toml",
        """
        source = "../net/net.prototxt"
        weights = "../net/net.caffemodel"
        [input]
        color = "BGR"
        range = [0, 255]
        mean = [104, 117, 123]
        std = 50
        [data]
        calibration = "../net/pictures"
        """,
    )
    return project


def test_a_ready_model_needs_no_tools_and_is_described_from_its_twins_file(ready, tmp_path):
    ready.cache = tmp_path / "store"  # Only a step that runs prints its summary.
    output = ready.doit("cambricon:card", "codegen:card")
    assert "output 0: float32 [1, 1, 1, 7232]; on the card float16 [1, 1, 1, 7232]" in output
    assert "names no core version" in output
    assert (ready / "build/card/m.cambricon").read_bytes() == (ready / "models/m.cambricon").read_bytes()
    assert "#define M_INPUT_0_BYTES 4915200" in (ready / "build/card/codegen/m.h").read_text()


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        ("models/m.cambricon_twins", "Parallelism: 4", "Parallelism: 16", "needs 16 cores, and the MLU220 has 4"),
        ("models/m.cambricon_twins", "version: ", "version: MLU270", "is for the MLU270, and the board has an MLU220"),
        ("models/m.cambricon", "MEF", "ELF", "this is not a Cambricon offline model"),
        (
            "targets/card.toml",
            "models",
            "mlu_cores = 16\nmodels",
            "targets/card.toml:2: the MLU220 has 4 cores, not 16",
        ),
        ("targets/card.toml", "models", "mlu_cores = 1\nmodels", "needs 4 cores, and the target has mlu_cores = 1"),
        ("targets/card.toml", "mlu220", "rk3399", "only the cambricon backend reads"),
    ],
)
def test_a_model_that_does_not_suit_the_card_is_refused(ready, file, old, new, message):
    ready.write(file, (ready / file).read_text().replace(old, new))
    assert message in refusal(ready, "codegen:card")
    assert not (ready / "build/card/m.cambricon").exists()


def test_a_missing_twins_file_is_named(ready):
    (ready / "models/m.cambricon_twins").unlink()
    assert "models/m.cambricon_twins" in refusal(ready, "cambricon:card")


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("", "DOIT_EDGE_CAMBRICON is not set"),
        ("true", "wrote no offline model"),
        ("env", "generate_quantized_pt is neither under CAFFE_HOME nor on PATH"),
    ],
)
def test_without_the_vendors_tools_no_model_is_written(caffe, command, message):
    assert message in caffe.fails("cambricon:card", env={"DOIT_EDGE_CAMBRICON": command})
    assert not (caffe / "build/card/m.cambricon").exists()


def test_the_remote_caches_credentials_do_not_reach_the_vendors_side(caffe):
    secrets = ("DOIT_EDGE_REMOTE_CACHE_TOKEN", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
    env = dict.fromkeys(secrets, "sesame") | {"DOIT_EDGE_CAMBRICON": "sh -c env", "DOCKER_CONTEXT": "mine"}
    caffe.fails("cambricon:card", env=env)
    logs = "".join(log.read_text() for log in (caffe / "build/logs").iterdir())
    assert "DOCKER_CONTEXT=mine" in logs
    assert "sesame" not in logs


def test_caffe_calibrates_on_the_declared_preprocessing(caffe, tmp_path):
    env = entering(tmp_path / "vendor") | {"MOCK_CAFFE_SEEN": str(tmp_path / "seen.npy")}
    output = caffe.doit("cambricon:card", env=env)
    assert "input 0: float32 [1, 3, 4, 6]; on the card float32 [1, 4, 6, 3]" in output
    pictures = np.stack([Image.open(caffe / f"net/pictures/{index}.png") for index in range(3)])
    np.testing.assert_allclose(
        np.load(tmp_path / "seen.npy"), (pictures[..., ::-1] - [104.0, 117, 123]) / 50, atol=1e-5
    )
    ast.parse((caffe / "build/card/m.cambricon.py").read_text(), feature_version=(3, 5))


def test_the_mlu220s_bundle_classifies_a_picture_and_frees_everything(caffe, tmp_path):
    env = entering(tmp_path / "vendor") | {"MOCK_CAFFE_SEEN": str(tmp_path / "seen.npy")}
    caffe.write("models/labels.txt", "blue\ngreen\nred")
    caffe.write("models/m.toml", 'labels = "labels.txt"\n' + (caffe / "models/m.toml").read_text())
    assert "NEUWARE_HOME is not set" in caffe.fails("build:card", env=env | {"NEUWARE_HOME": ""})
    assert "x86" in caffe.fails("build:card", env=env | neuware(tmp_path / "other", "x86_64"))
    env |= neuware(tmp_path / "neuware", "aarch64")
    caffe.doit("build:card", env=env)
    assert "there is no reference" in caffe.fails("verify:card", "--port", tmp_path / "module", env=env)

    Image.new("RGB", (9, 7), "red").save(tmp_path / "red.png")
    bundle = caffe / "build/card/bundle"
    # The mock's network gives the mean of each channel: for red, (255 - 123) / 50, as a half.
    with under_qemu(bundle, read_manifest(bundle).platform) as qemu:
        for words, said in (([], "checks only that the model runs"), ([tmp_path / "red.png"], '2.641  class 2 "red"')):
            command = qemu.command(["bin/edge", *words])
            done = subprocess.run(command, env=os.environ | env, capture_output=True, text=True, check=True)
            assert said in done.stdout
            assert done.stderr.endswith(" 0 leaks\n")
