"""The wheel has all that a build needs, and no more."""

import contextlib
import os
import shutil
import subprocess
import sys
import zipfile

import pytest
from hatchling.build import build_wheel

from tests.projects import REPOSITORY, Project

pytestmark = pytest.mark.slow

STRAYS = ["firmware/runtime/edge.h~", "firmware/.DS_Store", "build_rules/plugin.py.orig", "models/__pycache__/a.pyc"]


def files_in(folder):
    files = (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    return {path.as_posix() for path in files if "__pycache__" not in path.parts}


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Built from a copy of the checkout in which editors have left their files."""
    source = tmp_path_factory.mktemp("source")
    for name in ("build_rules", "firmware", "models"):
        shutil.copytree(REPOSITORY / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore", "dodo.py"):
        shutil.copy(REPOSITORY / name, source)
    for name in STRAYS:
        (source / name).parent.mkdir(exist_ok=True)
        (source / name).touch()
    with contextlib.chdir(source), zipfile.ZipFile(build_wheel(".")) as archive:
        yield archive


def test_it_has_every_template_lock_and_c_file_and_nothing_stray(wheel):
    packed = {name.removeprefix("build_rules/_shipped/") for name in wheel.namelist() if ".dist-info/" not in name}
    models = {name for name in packed if name.startswith("models/")}
    sources = {f"{top}/{name}" for top in ("build_rules", "firmware") for name in files_in(REPOSITORY / top)}
    assert packed - models == {name for name in sources if not name.endswith(("~", ".orig")) and "/." not in name}
    # Just the examples that `init` writes.
    assert {name.split("/")[1] for name in models} == {
        *("README.md", "digits-labels.txt", "digits-test", "digits.tflite", "digits.toml", "train_digits.py"),
        *("digits_torch", "digits_torch.toml"),
    }


def test_a_new_project_flashes_with_nothing_but_the_wheel(wheel, tmp_path):
    wheel.extractall(tmp_path / "site")
    env = {"PYTHONPATH": str(tmp_path / "site")}
    command = [sys.executable, "-m", "build_rules", "init", "new"]
    subprocess.run(command, cwd=tmp_path, env=os.environ | env, check=True, capture_output=True)
    project = Project(tmp_path / "new", empty_store=True)  # The wheel must run every step itself.
    assert "digits: self-test passed" in project.doit("flash:esp32", "--port", "virtual", env=env)
    # `./doit` installs the checkout too, which must not have stood in.
    receipts = b"".join(path.read_bytes() for path in (project / "build/.edge").rglob("*") if path.is_file())
    assert bytes(tmp_path / "site/build_rules/_shipped/firmware") in receipts
    assert bytes(REPOSITORY / "firmware") not in receipts
