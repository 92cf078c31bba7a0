import pytest

from build_rules.tools import identity
from build_rules.tools.environments import NNCASE
from tests.backends.nncase.bench import Bench
from tests.model.frameworks.conftest import torch_python  # noqa: F401


@pytest.fixture(scope="session")
def nncase_python(tmp_path_factory):
    return NNCASE.prepare(tmp_path_factory.mktemp("nncase") / "install.log", print)[0]


@pytest.fixture
def bench(tmp_path, nncase_python, monkeypatch):
    project = Bench(tmp_path / "project", nncase_python)
    monkeypatch.chdir(project.folder)
    monkeypatch.setitem(identity.prepared, "nncase", [nncase_python])
    return project
