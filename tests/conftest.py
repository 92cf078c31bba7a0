import compileall
import os
import shlex
import shutil
import subprocess
import sys
import tempfile

import pytest

from tests.projects import REPOSITORY, SHARED_STORE

LONGEST = ("frameworks", "tuning", "jobs")  # The folders whose modules take minutes.


def pytest_configure(config):
    """Make the store that this run's projects share. The workers of pytest-xdist inherit its name."""
    if SHARED_STORE not in os.environ:
        os.environ[SHARED_STORE] = folder = tempfile.mkdtemp(prefix="doit-edge-tests-")
        config.add_cleanup(lambda: shutil.rmtree(folder, ignore_errors=True))
        # Under PYTHONDONTWRITEBYTECODE, each process that a test starts would compile the edited modules again.
        compileall.compile_dir(REPOSITORY / "build_rules", quiet=2)


def pytest_collection_modifyitems(items):
    """Start the longest modules first, so that the short ones keep every core busy until the end."""
    slow = {item.path for item in items if item.get_closest_marker("slow")}
    items.sort(key=lambda item: (item.path.parent.name not in LONGEST, item.path not in slow))


@pytest.fixture(scope="module")
def shell(tmp_path_factory):
    """Runs a block of the manual, with a virtual chip for the board. Lines that need another host are left out."""
    root = tmp_path_factory.mktemp("manual")
    (root / "bin").mkdir()
    for name, words in {"doit": "-m doit", "doit-edge": "-m build_rules", "python": ""}.items():
        (root / "bin" / name).write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} {words} "$@"\n')
        (root / "bin" / name).chmod(0o755)
    person = {f"GIT_{role}_{key}": "test" for role in ("AUTHOR", "COMMITTER") for key in ("NAME", "EMAIL")}

    def run(project, text):
        env = project.environment(DOIT_EDGE_PORT="virtual", **person)
        env["PATH"] = f"{root / 'bin'}:{env['PATH']}"
        script = "\n".join(line for line in text.split("\n") if "user@board" not in line)
        done = subprocess.run(["bash", "-ec", script], cwd=project.folder, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run
