"""What a model's code reads, beyond the step's inputs."""

import subprocess
import sys

from tests.projects import REPOSITORY

SCRIPT = """
import sys
sys.path += sys.argv[1:]
from build_rules.model.convert.frameworks.outside_files import warn_of_outside_files
warnings = []
with warn_of_outside_files(warnings):
    import wave, numpy, own, editable
    open(sys.argv[1] + "/best.pth").read()
    open(sys.argv[1] + "/train.log", "w").close()
print(*warnings)
"""


def test_an_editable_package_and_an_absolute_path_are_named(tmp_path):
    for name in ("scratch/own.py", "work/editable.py", "work/best.pth"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    command = [sys.executable, "-c", SCRIPT, tmp_path / "work", REPOSITORY]
    done = subprocess.run(command, cwd=tmp_path / "scratch", capture_output=True, text=True, check=True)
    assert "reads work/best.pth, work/editable.py from outside the build" in done.stdout
