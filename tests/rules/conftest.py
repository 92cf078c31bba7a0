import pytest

from tests.projects import Project


@pytest.fixture
def project(tmp_path, monkeypatch):
    """An empty project, which is also the current folder."""
    project = Project(tmp_path / "project")
    monkeypatch.chdir(project.folder)
    return project
