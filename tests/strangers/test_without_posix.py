"""Nothing needs POSIX in order to load. `test_odd_places.py` runs what is offered on Windows under the same mock."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.projects import REPOSITORY
from tests.strangers import WITHOUT_POSIX


def python(*words, package_in=REPOSITORY):
    env = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, [WITHOUT_POSIX, package_in]))}
    return subprocess.run([sys.executable, "-P", *words], env=env, capture_output=True, text=True)


@pytest.mark.slow
def test_every_module_loads():
    done = python(Path(__file__).with_name("import_all.py"))
    assert done.returncode == 0, done.stderr
    assert {"build_rules.platforms.devices.qemu", "build_rules.model.convert.frameworks.pytorch"} <= set(
        done.stdout.split()
    )


@pytest.mark.parametrize(
    "source", ["import fcntl", "from os import geteuid", "import os.path; os.fork", "import signal; signal.SIGKILL"]
)
def test_the_mock_hides_what_windows_lacks(tmp_path, source):
    (tmp_path / "build_rules.py").write_text(source)
    assert python("-c", source).returncode == 0
    assert "build_rules.py" in python("-c", "import build_rules", package_in=tmp_path).stderr
