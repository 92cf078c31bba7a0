from pathlib import Path

import pytest

from build_rules.tools.environments import MXNET
from tests.model.frameworks.conftest import (
    assert_firmware_agrees,
    assert_same_bytes_elsewhere,
    project_around,
    python_of,
    run_script,
    trained,
)
from tests.model.in_process import refusal
from tests.projects import Project

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mxnet")
    return trained(folder, "train_mxnet.py", *python_of(MXNET, folder))


@pytest.fixture
def project(files, tmp_path):
    return project_around(files, tmp_path / "project", 'source = "../m/net-symbol.json"')


def test_a_symbol_reaches_the_emulator_in_float_and_in_int8(project):
    assert_firmware_agrees(project, "mxnet")


def test_every_conversion_gives_the_same_bytes_elsewhere(project, tmp_path):
    assert_same_bytes_elsewhere(project, tmp_path, "int8:m")


def test_a_symbol_needs_a_shape_and_one_file_of_parameters(project):
    project.write("models/m.toml", 'source = "../m/net-symbol.json"')
    assert 'does not record the shape of the input "data"' in project.fails("onnx:m")
    project.write("m/net-0007.params", b"")
    assert "net-0000.params, net-0007.params" in refusal(project, "onnx:m")


def test_the_layers_of_old_symbols_give_mxnets_answers_or_are_named(tmp_path):
    project = Project(tmp_path / "project")
    for name in ("old", "odd"):
        project.write(f"models/{name}.toml", f'source = "{name}-symbol.json"\n[input]\nshape = [1, 3, 10, 8]')
    (python,) = python_of(MXNET, tmp_path)
    run_script(python, Path(__file__).with_name("scripts") / "old_mxnet.py", project / "models")
    project.doit("onnx:old")  # This step compares every output with MXNet's, for the symbol as it is.
    assert 'GridGenerator: "grid"' in project.fails("onnx:odd")
