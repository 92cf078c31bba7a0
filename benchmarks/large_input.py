"""Measures the memory that a 500 MB file takes on its way through a step, the store and a remote cache.

.venv/bin/python benchmarks/large_input.py

The remote cache is a folder, unless DOIT_EDGE_REMOTE_CACHE names one; that keeps 500 MB of noise from each run.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from build_rules.engine import settings
from build_rules.engine.files import sha256

DODO = """
from build_rules import Step, project_tasks

def copy(source, result):
    import shutil
    shutil.copyfile(source, result)

task_edge, DOIT_CONFIG = project_tasks([Step("copy", copy, {"source": "data"}, {"result": "build/data"})])
"""


def peak_megabytes(project: Path, store: str, expected: str) -> float:
    """The peak resident memory of doit or of its worker, whichever is larger."""
    variables = {settings.STORE: str(project / store), settings.REMOTE: str(project / "remote")}
    variables[settings.REMOTE] = settings.text(settings.REMOTE) or variables[settings.REMOTE]
    command = [sys.executable, "-m", "doit", "copy"]
    with subprocess.Popen(command, cwd=project, env=os.environ | variables, stdout=subprocess.PIPE, text=True) as doit:
        output = doit.stdout.read()
        _, status, usage = os.wait4(doit.pid, 0)
    assert status == 0, output
    assert expected in output, output
    assert sha256(project / "build/data") == sha256(project / "data")
    (project / "build/data").unlink()
    return usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6


def peaks(megabytes: int) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as folder:
        project = Path(folder)
        (project / "dodo.py").write_text(DODO)
        with open(project / "data", "wb") as data:
            data.writelines([os.urandom(10**6)] * megabytes or [os.urandom(16)])
        return peak_megabytes(project, "first", ".  copy"), peak_megabytes(project, "second", "from the remote cache")


def main() -> None:
    for what, small, large in zip(("run and upload", "download"), peaks(0), peaks(500), strict=True):
        print(f"{what}: {small:.0f} MB for 16 bytes, {large:.0f} MB for 500 MB: {large - small:.0f} MB more")


if __name__ == "__main__":
    main()
