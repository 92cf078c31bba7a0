import shutil

import pytest

from tests.projects import REPOSITORY, Project


@pytest.fixture
def conv2d(tmp_path):
    """The example, with no log, in a folder whose name has a space and is not ASCII."""
    project = Project(tmp_path / "my 项目")
    for name in ("models/conv2d.onnx", "targets/conv2d.toml"):
        (project / name).parent.mkdir()
        shutil.copy(REPOSITORY / name, project / name)
    return project


def share_tuning_steps(project, target):
    """`tune` keeps a store of its own, which it deletes at the end. A link makes it use the tests' shared store."""
    (project / f"build/{target}/tuning").mkdir(parents=True, exist_ok=True)
    (project / f"build/{target}/tuning/store").symlink_to(project.cache)
