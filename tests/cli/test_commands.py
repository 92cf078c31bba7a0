"""The `doit-edge` command."""

import pytest

from build_rules.engine.graph import Graph
from build_rules.project.load import load_project
from build_rules.rules.all import project_nodes
from tests.compiler.onnx_models import node, save_onnx
from tests.projects import DODO, REPOSITORY, Project

pytestmark = pytest.mark.slow


def test_a_new_project_flashes_as_it_stands_and_with_every_hint_taken(edge, tmp_path):
    assert "doit flash:esp32 --port virtual" in edge("init", "new", "--board", "ESP32")
    assert (tmp_path / "new/dodo.py").read_text() == DODO
    project = Project(tmp_path / "new")
    assert '"seven", correctly' in project.doit("flash:esp32", "--port", "virtual")
    lines = (project / "targets/esp32.toml").read_text().splitlines()
    project.write(
        "targets/esp32.toml", "\n".join(line[2:] if line[:1] == "#" and " = " in line else line for line in lines)
    )
    app = project / "firmware/apps/example/main.c"
    app.write_text(f"{app.read_text()}// {tmp_path}\n")  # So that the shared store cannot have it.
    _, on_the_chip = project.doit("flash:esp32", "--port", "virtual").split("flashing build")
    assert "self-test" not in on_the_chip
    assert "_compile:esp32:app" in project.tasks_that("ran")


def test_init_takes_the_users_model(edge, tmp_path):
    model = tmp_path / 'my "best" v2.1.tflite'
    model.write_bytes((REPOSITORY / "models/digits.tflite").read_bytes())
    edge("init", "new", "--model", model)
    project = Project(tmp_path / "new")
    project.doit(f"tflite:{model.stem}")
    assert (project / "build/models" / model.stem / model.name).read_bytes() == model.read_bytes()
    assert "my__best__v2_1_run()" in (project / "firmware/apps/example/main.c").read_text()


def test_init_overwrites_nothing(edge, tmp_path):
    (tmp_path / "dodo.py").write_text("# Mine.")
    assert "Add these lines to dodo.py" in edge("init", ".")
    assert (tmp_path / "dodo.py").read_text() == "# Mine."
    (tmp_path / "models/digits.tflite").write_text("mine too")
    assert "another file of this name is in the way" in edge("init", ".", code=1)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["init", "new", "--board", "esp23"], 'did you mean "esp32"?'),
        (["init", "new", "--model", "best.pth"], 'write a TOML file in models/ with source = "net.py:build"'),
        (["inspect", "net.py:build"], 'write a TOML file in models/ with source = "net.py:build"'),
        (["init", "new", "--model", "gone.onnx"], "gone.onnx: No such file"),
        (["setup", "esp23"], 'did you mean "esp32"?'),
    ],
)
def test_wrong_arguments_write_nothing(edge, tmp_path, words, message):
    assert message in edge(*words, code=1)
    assert not (tmp_path / "new").exists()


def test_doctor_passes_here_and_names_what_another_machine_lacks(edge, tmp_path):
    assert "ok    xtensa-lx106-elf-gcc" in edge("doctor")
    output = edge("doctor", code=1, PATH=str(tmp_path))
    assert "FAULT qemu-system-xtensa is not installed" in output
    assert "WSL" in output


def test_setup_says_what_it_installs_and_asks_apt_for_just_that(edge, tmp_path):
    """apt-get and sudo are mocks, and QEMU is hidden by a PATH that has only the compiler."""
    tools = tmp_path / "bin"
    tools.mkdir()
    for name in ("env", "ln", "xtensa-lx106-elf-gcc", "xtensa-lx106-elf-as", "xtensa-lx106-elf-ld"):
        (tools / name).symlink_to(f"/usr/bin/{name}")
    (tools / "sudo").symlink_to("/usr/bin/env")
    (tools / "apt-get").write_text(
        f'#!/bin/sh\necho "$@" >> {tmp_path}/asked\n[ $1 = update ] || ln -s /usr/bin/qemu-system-xtensa {tools}\n'
    )
    (tools / "apt-get").chmod(0o755)
    assert "installing Debian packages: qemu-system-misc\n" in edge("setup", "esp32", PATH=str(tools))
    assert "installing" not in edge("setup", "ESP32", PATH=str(tools))
    assert [line.split()[-1] for line in (tmp_path / "asked").read_text().splitlines()] == [
        "update",
        "qemu-system-misc",
    ]


@pytest.mark.parametrize("board", ["rk3399", "phytium-pi", "mlu220"])
def test_a_linux_project_loads_with_every_hint_taken(edge, tmp_path, monkeypatch, board):
    assert f"doit {'build' if board == 'mlu220' else 'flash'}:{board}" in edge("init", "new", "--board", board)
    project, target = Project(tmp_path / "new"), f"targets/{board}.toml"
    lines = (project / target).read_text().splitlines()
    project.write(target, "\n".join(line[2:] if line[:1] == "#" and " = " in line else line for line in lines))
    monkeypatch.chdir(project.folder)
    assert load_project().targets[0].app is not None
    assert f"image:{board}" in Graph(project_nodes([])).steps


def test_init_chooses_the_backend_that_needs_no_conversion(edge, tmp_path):
    model = save_onnx(tmp_path, [node("Neg", "x", "y")], {"x": [1, 2]})
    edge("init", "new", "--board", "phytium-pi", "--model", model)
    assert '\nbackend = "onnxruntime"\n' in (tmp_path / "new/targets/phytium-pi.toml").read_text()
    assert "cannot read this model" in edge("init", "other", "--board", "mlu220", "--model", model, code=1)
