"""What a board.toml must say depends on its flasher's record."""

import re

import pytest
from msgspec.structs import replace

from build_rules.base.errors import EdgeError
from build_rules.platforms import catalog
from build_rules.project.firmware import SHIPPED
from build_rules.project.targets import load_board
from build_rules.rules.all import project_nodes
from tests.projects import Project


@pytest.fixture
def copy_board(tmp_path, monkeypatch):
    """Makes the board "mine": a shipped board.toml without some keys."""
    project = Project(tmp_path)
    monkeypatch.chdir(tmp_path)

    def copy(name, without, flasher=None):
        text = re.sub(rf"(?m)^({'|'.join(without)}) = .*\n", "", (SHIPPED / "boards" / name / "board.toml").read_text())
        project.write("firmware/boards/mine/board.toml", text if flasher is None else f'flasher = "{flasher}"\n{text}')
        return project

    return copy


@pytest.mark.parametrize(
    ("name", "flasher", "key"),
    [
        *(("esp32", "esptool", key) for key in ("crystal_mhz", "boot_offset", "flash_mode", "flash_mhz")),
        *(("k210", "kflash", key) for key in ("boot_offset", "flash_mode")),
    ],
)
def test_a_flasher_names_the_key_that_it_needs(copy_board, name, flasher, key):
    copy_board(name, [key])
    with pytest.raises(EdgeError, match=rf"^board.toml: the flasher {flasher} needs `{key}` under \[chip\]"):
        catalog.flasher(load_board("mine"))


def test_a_chip_that_a_debug_probe_flashes_needs_only_a_name(copy_board, monkeypatch):
    """The probe's record is a mock. Its actions are never run."""
    probe = replace(catalog.FLASHERS["kflash"], parts={}, pack="probe:pack", virtual_chip=None, chip_keys=())
    monkeypatch.setitem(catalog.FLASHERS, "probe", probe)
    project = copy_board("esp32c3", ["flasher", "crystal_mhz", "boot_offset", "flash_mode", "flash_mhz"], "probe")
    project.add_example().write("targets/t.toml", 'board = "mine"\nmodels = ["digits"]')
    nodes = {node.name: node for node in project_nodes([])}
    assert nodes["image:t"].action == "probe:pack"
    assert "flash:t" in nodes


@pytest.mark.parametrize(("name", "sdks"), [("k210", ("kendryte",)), ("esp32", ())])
def test_a_board_that_lists_no_sdks_gets_those_of_its_backend(copy_board, name, sdks):
    copy_board(name, ["sdks"])
    assert load_board("mine").sdk_choices == sdks
