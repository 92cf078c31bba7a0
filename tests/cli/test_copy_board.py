"""`doit-edge copy-board`, and the import that did its job in 0.1.0."""

import subprocess
import sys

import pytest
from msgspec.structs import replace

from build_rules.cli.main import main
from build_rules.project.load import load_project
from build_rules.project.targets import load_board
from tests.projects import REPOSITORY, Project


@pytest.fixture
def project(tmp_path, monkeypatch):
    project = Project(tmp_path / "project")
    monkeypatch.chdir(project.folder)
    return project


@pytest.mark.parametrize(
    ("words", "board", "name"), [(["ESP32-C3", "mine"], "esp32c3", "mine"), (["k210"], "k210", "k210")]
)
def test_the_copy_is_whole_and_a_target_can_name_it(project, words, board, name):
    assert main(["copy-board", *words]) == 0
    original, copied = load_board(board), project.digests(f"firmware/boards/{name}")
    folders = [*(f"shared/{each}" for each in original.shared), f"boards/{board}"]
    shipped = {
        file: digest for each in folders for file, digest in project.digests(REPOSITORY / "firmware" / each).items()
    }
    assert copied == shipped | {"board.toml": copied["board.toml"]}
    project.write("models/m.onnx", "")
    project.write("targets/t.toml", f'board = "{name}"\nmodels = ["m"]')
    assert load_project().targets[0].board_folder.as_posix() == f"firmware/boards/{name}"
    assert load_project().targets[0].board == replace(original, shared=())


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["esp23"], 'did you mean "esp32"?'),
        (["esp32", "../apps"], 'a board cannot be called "../apps"'),
        (["esp32", "mine"], "firmware/boards/mine: this already exists"),
    ],
)
def test_a_refusal_changes_nothing(project, capsys, words, message):
    project.write("firmware/boards/mine/board.toml", "# Edited.")
    before = project.digests(".")
    assert main(["copy-board", *words]) == 1
    assert message in capsys.readouterr().err
    assert project.digests(".") == before


def test_outside_a_project_nothing_is_written(project, capsys):
    (project / "dodo.py").unlink()
    assert main(["copy-board", "esp32"]) == 1
    assert "no dodo.py" in capsys.readouterr().err
    assert project.digests(".") == {}


def test_the_import_that_0_1_0_documented_still_finds_the_boards(project):
    code = "from build_rules.project.firmware import SHIPPED; print(SHIPPED)"
    shipped = subprocess.check_output([sys.executable, "-c", code], env=project.environment(), text=True)
    assert shipped == f"{REPOSITORY / 'firmware'}\n"
