import os
import subprocess
import sys

import pytest

from build_rules.cli.main import main
from tests.projects import REPOSITORY, SHARED_STORE


@pytest.fixture
def edge(tmp_path, monkeypatch, capsys):
    """Runs `doit-edge` in tmp_path: in this process, or in a new one if it is given variables or `alone`."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(REPOSITORY))
    monkeypatch.setenv("DOIT_EDGE_CACHE", os.environ[SHARED_STORE])

    def run(*words, code=0, alone=False, **env):
        if alone or env:
            command = [sys.executable, "-m", "build_rules", *map(str, words)]
            done = subprocess.run(command, env=os.environ | env, capture_output=True, text=True)
            returned, output = done.returncode, done.stdout + done.stderr
        else:
            returned, output = main(list(map(str, words))), "".join(capsys.readouterr())
        assert (returned, "Traceback" in output) == (code, False), output
        return output

    return run
