"""The `./doit` script."""

import os
import shutil
import subprocess

import pytest

from tests.projects import REPOSITORY


def ready_checkout(checkout):
    (checkout / ".venv/bin").mkdir(parents=True)
    shutil.copy(REPOSITORY / "doit", checkout)
    for name in ("requirements.txt", "pyproject.toml"):
        (checkout / name).touch()
        (checkout / ".venv" / f".{name}").touch()
    (checkout / ".venv/.made-for").write_text(f"{checkout}\n")
    for name in ("python", "doit"):
        (checkout / ".venv/bin" / name).write_text('#!/bin/sh\necho ran "$@"\n')
        (checkout / ".venv/bin" / name).chmod(0o755)
    return checkout


@pytest.mark.parametrize("route", ["check out/doit", "linked folder/doit", "linked script"])
def test_a_ready_venv_is_found_by_any_route_to_the_script(tmp_path, route):
    checkout = ready_checkout(tmp_path.resolve() / "check out")
    (tmp_path / "linked folder").symlink_to(checkout)
    (tmp_path / "linked script").symlink_to(checkout / "doit")
    # With no Python to be found, a script that sets out to install fails at once.
    done = subprocess.run([tmp_path / route, "list"], env=os.environ | {"PYTHON": "false"}, capture_output=True)
    assert (done.stdout, done.stderr) == (b"ran list\n", b"")


@pytest.mark.parametrize(
    ("words", "installs"),
    [
        (["flash:k210", "--port", "virtual"], True),
        (["verify"], True),
        (["flash:esp32", "--port", "virtual"], False),
        ([], False),
        (["clean", "image:k210"], False),
    ],
)
def test_torch_is_installed_once_and_only_for_a_task_that_needs_it(tmp_path, words, installs):
    """The venv's Python, and so pip, is a mock."""
    script = ready_checkout(tmp_path.resolve()) / "doit"
    env = {name: value for name, value in os.environ.items() if name != "DOIT_EDGE_PYTHON"}
    for expected in (installs, False):
        said = subprocess.run([script, "-v", "2", *words], env=env, cwd=tmp_path, capture_output=True, text=True).stderr
        assert ("installing torch==2.13.0" in said, "ran -m pip install" in said) == (expected, expected)


@pytest.mark.parametrize("code", [0, 3])
def test_pips_output_is_shown_only_if_it_fails(tmp_path, code):
    checkout = ready_checkout(tmp_path.resolve())
    (checkout / "requirements.txt").write_text("new")
    (checkout / ".venv/bin/python").write_text(f'#!/bin/sh\n[ "$2" != pip ] || echo chatter >&2\nexit {code}\n')
    done = subprocess.run([checkout / "doit", "list"], capture_output=True, text=True)
    said = "./doit: installing the Python packages in requirements.txt (about 700 MB)\n"
    assert (done.returncode, done.stderr) == (code, said + "chatter\n" * bool(code))
    assert (checkout / ".venv/.requirements.txt").read_text() == ("" if code else "new")
