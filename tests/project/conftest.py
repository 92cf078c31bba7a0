import pytest

from tests.projects import Project


@pytest.fixture
def project(tmp_path, monkeypatch):
    """The current folder: a project with the model kws, an empty file, and the esp32 target t."""
    project = Project(tmp_path / "project")
    project.write("models/kws.tflite", "")
    project.add_target("t", ["kws"])
    monkeypatch.chdir(project.folder)
    return project
