"""Tool environments, made by the real uv from a lock of one tiny package."""

import re
import shutil
import subprocess
import sys

import pytest

from build_rules.base.errors import EdgeError
from build_rules.tools.environments import LOCKS, Environment, find_python
from tests.projects import REPOSITORY
from tests.waiting import wait_for

PREPARE = """
import sys
from pathlib import Path
from build_rules.tools.environments import Environment
print(*Environment("tiny", Path(sys.argv[1]), "1 MB").prepare(Path(sys.argv[1] + ".log"), print))
"""


@pytest.fixture
def tiny(tmp_path, monkeypatch):
    monkeypatch.setenv("DOIT_EDGE_TOOLS", str(tmp_path / "tools"))
    locked = re.search(r"^iniconfig==.*\n(?: +--hash.*\n)+", (REPOSITORY / "requirements-dev.txt").read_text(), re.M)
    (tmp_path / "tiny.txt").write_text(locked[0])
    return Environment("tiny", tmp_path / "tiny.txt", "1 MB")


def start(environment):
    command = [sys.executable, "-c", PREPARE, environment.lock]
    return subprocess.Popen(command, cwd=REPOSITORY, stdout=subprocess.PIPE, text=True)


def works(python):
    return subprocess.run([python, "-c", "import iniconfig"]).returncode == 0


def test_builds_at_once_install_once_and_share_the_result(tiny):
    outputs = [build.communicate()[0] for build in [start(tiny) for _ in range(3)]]
    assert "".join(outputs).count("installing the tiny environment") == 1
    (python,) = {output.splitlines()[-1] for output in outputs}
    assert works(python)


def test_an_interrupted_install_is_not_trusted(tiny, tmp_path):
    with start(tiny) as build:
        wait_for(lambda: list(tmp_path.glob("tools/*/venv-*")))
        build.kill()
    for ready in tmp_path.glob("tools/*/ready"):
        ready.unlink()  # On a fast machine the kill can come too late.
    assert tiny.installed() is None
    assert works(*tiny.prepare(tmp_path / "log", print))


def test_an_environment_that_has_lost_its_python_is_made_again(tiny, tmp_path):
    tiny.prepare(tmp_path / "log", print)
    shutil.rmtree(tiny.installed().parent)
    assert works(*tiny.prepare(tmp_path / "log", print))


def test_a_package_that_does_not_match_its_hash_is_refused(tiny, tmp_path):
    tiny.lock.write_text(re.sub(r"sha256:\w{8}", "sha256:00000000", tiny.lock.read_text()))
    with pytest.raises(EdgeError, match="cannot install the tiny environment"):
        tiny.prepare(tmp_path / "log", print)
    assert "Hash mismatch" in (tmp_path / "log").read_text()
    assert tiny.installed() is None


def test_a_python_is_found_in_pyenv_behind_a_stub_that_fails(tmp_path, monkeypatch):
    """Both are mocks."""
    for path, script in (("shims", "exit 127"), ("versions/3.2.1/bin", "echo $0")):
        (tmp_path / path).mkdir(parents=True)
        (tmp_path / path / "python3.2").write_text(f"#!/bin/sh\n{script}")
        (tmp_path / path / "python3.2").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "shims"))
    monkeypatch.setenv("PYENV_ROOT", str(tmp_path))
    assert find_python("3.2") == str(tmp_path / "versions/3.2.1/bin/python3.2")
    assert find_python("3.1") == "3.1"


@pytest.mark.parametrize("lock", [*LOCKS.glob("*.txt"), *REPOSITORY.glob("requirements*.txt")], ids=lambda p: p.name)
def test_a_lock_pins_every_package_by_hash_and_names_no_index(lock):
    entries = [line for line in lock.read_text().replace("\\\n", "").splitlines() if line.strip()[:1] not in "#"]
    assert entries
    assert all(re.match(r"[\w.-]+==\S+ .*--hash=sha256:", entry) and "://" not in entry for entry in entries)
