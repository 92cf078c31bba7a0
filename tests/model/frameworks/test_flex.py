"""SavedModels that need Flex operators, on the Phytium Pi under QEMU. TensorFlow's own answers are the oracle."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from build_rules.platforms.linux.needs import read_needs
from build_rules.tools.environments import TENSORFLOW
from tests.interpreted import add_target, running
from tests.model.frameworks.conftest import python_of, run_script
from tests.projects import Project

pytestmark = pytest.mark.slow

MODELS = ["lstm", "erf", "detector", "ready"]
LISTS = "FlexTensorListReserve, FlexTensorListSetItem, FlexTensorListStack"


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("flex") / "project")
    (project / "models").mkdir()
    script = Path(__file__).with_name("scripts") / "save_flex_models.py"
    run_script(*python_of(TENSORFLOW, project.folder), script, project / "models")
    for name, source in (("detector", "detector"), ("ready", "ready.tflite")):
        project.write(f"models/{name}.toml", f'source = "{source}"\n[input]\nshape = [1, 16, 24, 3]')
    add_target(project, "flex", MODELS, 'flex = true\nprecision = "dynamic"')
    add_target(project, "lstm", ["lstm"], "flex = true")
    add_target(project, "plain", ["lstm", "erf"])
    project.printed = project.doit("image:flex")
    yield project
    shutil.rmtree(project.folder.parent)  # It holds TensorFlow's library.


@pytest.fixture(scope="module")
def run(project):
    with running(project, "flex", MODELS) as run:
        yield run


def assert_answers_as_tensorflow(project, run, model, saved, error):
    rows = [run(model, sample) for sample in np.load(project / f"models/{saved}_samples.npy")]
    got = [np.concatenate(column) for column in zip(*rows, strict=True)]
    wanted = list(np.load(project / f"models/{saved}_answers.npz").values())
    if model == "ready":  # Its converter chose the order of its outputs.
        got, wanted = (sorted(arrays, key=np.shape) for arrays in (got, wanted))
    for ours, theirs in zip(got, wanted, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=error, strict=True)


def test_a_keras_lstm_loses_its_flex_operators_and_needs_no_tensorflow_on_the_board(project, run):
    assert f"removed {LISTS}; within" in project.printed
    assert_answers_as_tensorflow(project, run, "lstm", "lstm", 1e-5)
    project.doit("codegen:lstm")
    assert read_needs(project / "build/lstm/codegen").runtimes == ("ai-edge-litert",)


def test_erf_is_refused_by_name_without_the_key(project):
    printed = project.fails("build:plain")
    assert 'targets/plain.toml: "erf" needs Flex operators, which LiteRT lacks: FlexErf\n' in printed
    assert "fix: add `flex = true` to this target" in printed


def test_erf_runs_with_the_key(project, run):
    assert "erf: its conversion is within" in project.printed
    assert_answers_as_tensorflow(project, run, "erf", "erf", 1e-5)


@pytest.mark.parametrize("model", ["detector", "ready"])
def test_a_detector_keeps_its_loop_and_runs_with_dynamic_range_weights(project, run, model):
    (line,) = [line for line in project.printed.splitlines() if f" {model}: dynamic, " in line]
    assert line.endswith(f"run by TensorFlow 2.16.1 for {LISTS}")
    assert_answers_as_tensorflow(project, run, model, "detector", 0.02)
