"""Whole jobs, as a user types them."""

import pytest

from tests.projects import Project


@pytest.fixture
def example(tmp_path):
    """A built copy of the example."""
    project = Project(tmp_path / "project").add_example()
    project.doit()
    return project
