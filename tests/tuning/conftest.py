import shutil

import pytest

from tests.projects import REPOSITORY, Project


@pytest.fixture(scope="session")
def store(tmp_path_factory):
    return tmp_path_factory.mktemp("tuning-store")


@pytest.fixture
def conv2d(tmp_path, store):
    """The example, with no log, in a folder whose name has a space and is not ASCII."""
    project = Project(tmp_path / "my 项目", store)
    for name in ("models/conv2d.onnx", "targets/conv2d.toml"):
        (project / name).parent.mkdir()
        shutil.copy(REPOSITORY / name, project / name)
    return project
