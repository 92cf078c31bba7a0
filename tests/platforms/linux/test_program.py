"""The built-in program's command line, with models of other shapes than the example's."""

import shutil
import subprocess

import numpy as np
import pytest
from PIL import Image

from build_rules.base.errors import EdgeError
from build_rules.base.signature import Tensor
from build_rules.model.samples.dataset import Reader
from build_rules.platforms.linux.client import serve
from build_rules.platforms.linux.launcher import Launcher, native
from build_rules.project.model import Preprocessing
from build_rules.project.schema import InputSpec
from tests.compiler.onnx_models import node, save_onnx

pytestmark = pytest.mark.slow

SPEC = InputSpec(color="BGR", resize="letterbox", range=(0, 1), mean=(0.1, 0.2, 0.3), std=(0.5, 0.6, 0.7))
PAIR = 'a "pair" ??'


@pytest.fixture(scope="module")
def project(pc, tmp_path_factory):
    project = pc.twin(tmp_path_factory.mktemp("program") / "project")
    models = project / "models"
    save_onnx(models, [node("Neg", "x", "y")], {"x": [1, 3, 6, 10]}).rename(models / "negative.onnx")
    nodes = [node("Add", "a b", "sum"), node("Mul", "a b", "product")]
    save_onnx(models, nodes, {"a": [1, 2], "b": [1, 2]}, outputs="sum product").rename(models / f"{PAIR}.onnx")
    declared = 'color = "BGR"\nresize = "letterbox"\nrange = [0, 1]\nmean = [0.1, 0.2, 0.3]\nstd = [0.5, 0.6, 0.7]'
    project.write("models/negative.toml", f'source = "negative.onnx"\n[input]\n{declared}\n')
    project.set_target(models=f"['negative', '{PAIR}']")
    project.doit("image:t")
    project.write("a.bin", np.float32([1, 2]).tobytes())
    project.write("b.bin", np.float32([3, 0.5]).tobytes())
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (31, 23, 3), np.uint8)).save(project / "photo.jpg")
    return project


def edge(project, *words, code=0, **env):
    done = subprocess.run([project.bundle / "bin/edge", *words], cwd=project.folder, capture_output=True, env=env)
    assert done.returncode == code, done
    return (done.stdout + done.stderr).decode()


def test_a_picture_is_preprocessed_as_on_the_host(project):
    edge(project, "--model", "negative", "--output", "y.out", "photo.jpg")
    (feed,) = Reader([Tensor("x", "float32", (1, 3, 6, 10))], Preprocessing({"": SPEC}, "")).feeds
    np.testing.assert_array_equal(
        -np.fromfile(project / "y.out", np.float32), feed.from_image(project / "photo.jpg").ravel()
    )


def test_each_output_is_shown_where_there_are_no_classes(project):
    assert edge(project, "--model", PAIR, "a.bin", "b.bin").splitlines()[1:] == [
        '  output 0, "sum" float32[1, 2]: 4 2.5',
        '  output 1, "product" float32[1, 2]: 3 1',
    ]
    assert f"{PAIR}: self-test passed\n" in edge(project)
    assert 'input 1: "b" float32[1, 2]' in edge(project, "--help")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["photo.jpg"], "give --model one of"),
        (["--model", "negative", "gone.png"], "gone.png: No such file"),
        (["--model", "negative", "models"], "models: Is a directory"),
        (["--model", "negative", "a.bin"], 'a.bin has 8 bytes, and the input "x" float32[1, 3, 6, 10] has 720'),
        (["--model", "negative", "--output", "./photo.jpg", "photo.jpg"], "would overwrite the input"),
        (["--model", PAIR, "a.bin"], "a file for each of its inputs"),
        (["--model", PAIR, "a.bin", "photo.jpg"], "takes a .bin file of 8 bytes, and no picture"),
        (["--runs", "0", "a.bin"], "--runs takes a number"),
    ],
)
def test_a_wrong_argument_is_named(project, words, message):
    assert message in edge(project, *words, code=1)


def test_a_wrong_number_of_threads_is_refused(project):
    assert "EDGE_THREADS" in edge(project, code=1, EDGE_THREADS="many")


def test_a_program_that_cannot_start_is_quoted(project, tmp_path):
    broken = shutil.copytree(project.bundle, tmp_path / "bundle", ignore=shutil.ignore_patterns("libjpeg*"))
    with (
        pytest.raises(EdgeError, match=r"(?s)status 127 here.*libjpeg.*fix: install"),
        serve(native(broken, "board", "here")),
    ):
        pass


@pytest.mark.parametrize(
    ("script", "message"), [("exec sleep 600", "did not answer within"), ("kill -ILL $$", "CPU is older")]
)
def test_a_hang_and_a_crash_are_told_apart(script, message):
    launcher = Launcher(lambda words: ["sh", "-c", script], "board", "here")
    with pytest.raises(EdgeError, match=message), serve(launcher, patience=0.1 if "sleep" in script else 600):
        pass
