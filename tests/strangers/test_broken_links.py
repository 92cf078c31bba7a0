"""A link to a disk that is not mounted, or to a folder on a colleague's machine."""

import pytest

from tests.projects import Project

OPTIONAL = ["targets/esp32.tuning.json", "firmware/boards/esp32", "firmware/runtime", "firmware"]


@pytest.mark.parametrize("link", ["build", "models/digits.tflite", "targets/esp32.toml", *OPTIONAL])
def test_a_link_that_leads_nowhere_is_named_with_its_target(tmp_path, link):
    project = Project(tmp_path / "project").add_example()
    (project / link).unlink(missing_ok=True)
    (project / link).parent.mkdir(parents=True, exist_ok=True)
    (project / link).symlink_to("../gone")
    assert f"{link} is a link to ../gone, which does not exist" in project.fails("build:esp32")
