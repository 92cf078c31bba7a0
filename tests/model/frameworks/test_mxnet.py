import pytest

from build_rules.tools.environments import MXNET
from tests.model.frameworks.conftest import (
    assert_firmware_agrees,
    assert_same_bytes_elsewhere,
    project_around,
    python_of,
    trained,
)
from tests.model.in_process import refusal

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
