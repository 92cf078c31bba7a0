"""The default board has the name that the installed Zephyr knows. West is a stand-in."""

import sys

import pytest

from build_rules.deliver.sdks.application import Job
from build_rules.deliver.sdks.zephyr import ZEPHYR
from build_rules.project.load import load_project
from build_rules.rules.sdk import sdk_steps
from tests.deliver.sdks.bench import STAND_INS
from tests.projects import Project

# From Zephyr's doc/releases/migration-guide-4.2.rst and boards/deprecated.cmake.
OLD, NEW = "esp32_devkitc_wroom/esp32/procpu", "esp32_devkitc/esp32/procpu"
INSTALLED = {"zephyr": (4, 1), "v3.7": (3, 7), "v4.2": (4, 2), "v4.10": (4, 10), "v5.0": (5, 0)}


@pytest.mark.parametrize(
    ("zephyr_base", "west_config", "lines", "board"),
    [
        ("v3.7", None, 'board = "esp32"', OLD),
        ("v4.2", None, 'board = "esp32"', NEW),
        ("v4.10", None, 'board = "esp32"', NEW),
        ("v5.0", None, 'board = "esp32"', NEW),
        (None, "", 'board = "esp32"', OLD),
        (None, "base = v4.2", 'board = "esp32"', NEW),
        ("v4.2", "base = v3.7", 'board = "esp32"', NEW),
        ("v4.2", "base = v3.7\nbase-prefer = configfile", 'board = "esp32"', OLD),
        (None, None, 'board = "esp32"', NEW),  # The build then says that there is no workspace.
        ("v3.7", None, 'board = "esp32c3"', "esp32c3_devkitm"),
        ("v4.2", None, 'board = "esp32s3"', "esp32s3_devkitc/esp32s3/procpu"),
        ("v3.7", None, 'board = "esp32"\nsdk_board = "mine"', "mine"),
    ],
)
def test_the_board_follows_the_zephyr_that_west_will_use(tmp_path, monkeypatch, zephyr_base, west_config, lines, board):
    project = Project(tmp_path / "project")
    project.write("models/m.tflite", "")
    project.write("targets/t.toml", f'{lines}\nmodels = ["m"]\nsdk = "zephyr"')
    for folder, (major, minor) in INSTALLED.items():
        project.write(tmp_path / folder / "VERSION", f"VERSION_MAJOR = {major}\nVERSION_MINOR = {minor}\n")
    if west_config is not None:
        project.write(tmp_path / ".west/config", f"[zephyr]\n{west_config}\n")
    monkeypatch.chdir(project.folder)
    monkeypatch.setenv("PATH", str(STAND_INS / "zephyr/bin"))
    monkeypatch.setenv("STAND_IN_PYTHON", sys.executable)
    monkeypatch.setenv("ZEPHYR_BASE", str(tmp_path / zephyr_base) if zephyr_base else "")
    firmware, _ = sdk_steps(load_project([]).targets[0])
    command = ZEPHYR.plan(Job(firmware.options["settings"], tmp_path, [], None, tmp_path)).first
    assert command[command.index("-b") + 1] == board
