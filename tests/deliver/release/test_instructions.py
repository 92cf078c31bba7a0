"""FLASHING.md, for every shipped board."""

import pytest
from msgspec.structs import replace

from build_rules.deliver.release import instructions, manifest
from build_rules.project.firmware import SHIPPED
from build_rules.project.load import load_project
from tests.projects import REPOSITORY, Project

RELEASE = REPOSITORY / "tests/released/release"


@pytest.fixture
def page(tmp_path, monkeypatch):
    def page(board, **changes):
        project = Project(tmp_path)
        model = "m.cambricon" if board.startswith("mlu") else "m.kmodel" if board == "k210" else "m.tflite"
        project.write(f"models/{model}", "")
        project.write("targets/t.toml", f'board = "{board}"\nmodels = ["m"]')
        monkeypatch.chdir(tmp_path)
        (target,) = load_project([]).targets
        return instructions.text_of(target, replace(manifest.read(RELEASE), **changes), RELEASE).decode()

    return page


@pytest.mark.parametrize("board", sorted(path.name for path in (SHIPPED / "boards").iterdir()))
def test_every_board_has_a_command_that_writes_the_release(page, board):
    _, command, *_ = (line for line in page(board).splitlines() if line.startswith("    "))
    assert " PORT " in command or command.endswith(("USER@HOST:", " DRIVE", " DRIVE/SOFTWARE/"))


def test_the_command_for_an_esp32_is_the_one_of_the_first_release(page):
    (command,) = (line for line in (RELEASE / "FLASHING.md").read_text().splitlines() if "write-flash" in line)
    assert command in page("esp32").splitlines()
