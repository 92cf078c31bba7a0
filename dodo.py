"""This repository as a project: the plugin's tasks for the example, and its own for development."""

import os
import subprocess
import sys
from typing import Any

from build_rules import project_tasks

task_edge, DOIT_CONFIG = project_tasks()


def _tool(*words: str) -> bool:
    return subprocess.run([sys.executable, "-m", *words], check=False).returncode == 0


def task_test() -> dict[str, Any]:
    """Run the tests"""

    def test(quick: bool) -> bool:
        # One more than the cores, since many tests wait: for a download, a server or a time-out.
        workers = ["-n", str((os.cpu_count() or 1) + 1), "--dist", "loadscope", "--no-loadscope-reorder"]
        return _tool("pytest", "-q", *workers, *(["-m", "not slow"] if quick else []))

    flag = {"name": "quick", "long": "quick", "type": bool, "default": False, "help": "leave out the slow tests"}
    return {"actions": [test], "params": [flag], "verbosity": 2}


def task_lock() -> dict[str, Any]:
    """Write the hash-locked requirement files anew"""
    uv = ["uv", "pip", "compile", "-q", "--universal", "--generate-hashes", "--no-annotate"]
    uv += ["--custom-compile-command=./doit lock"]
    locks = "build_rules/tools/locks"
    # Each file, the oldest Python that it serves, and what it is made from.
    files = {
        "requirements.txt": ("3.11", "pyproject.toml", "--group=checkout"),
        "requirements-dev.txt": ("3.11", "--group=dev", "--constraints=requirements.txt"),
        f"{locks}/tensorflow.txt": ("3.11", f"{locks}/tensorflow.in", f"--overrides={locks}/tensorflow.overrides"),
        f"{locks}/onnx2tf.txt": ("3.12", f"{locks}/onnx2tf.in"),
        f"{locks}/mxnet.txt": ("3.11", f"{locks}/mxnet.in"),
        f"{locks}/flex.txt": ("3.11", f"{locks}/flex.in"),
        f"{locks}/nncase.txt": ("3.10", f"{locks}/nncase.in"),
        f"{locks}/torch-export.txt": ("3.10", f"{locks}/torch-export.in"),
        f"{locks}/picolibc.txt": ("3.11", f"{locks}/picolibc.in"),
        f"{locks}/zig.txt": ("3.11", f"{locks}/zig.in"),
    }
    actions = [(_tool, [*uv, "-o", file, "--python-version", *words]) for file, words in files.items()]
    return {"actions": actions, "verbosity": 2}


def task_docs() -> dict[str, Any]:
    """Write the manual's generated pages anew"""
    return {"actions": [(_tool, [f"docs.make_{page}"]) for page in ("operators", "reference")], "verbosity": 2}


def task_lint() -> dict[str, Any]:
    """Check the style and the types"""
    checks = [["ruff", "check"], ["ruff", "format", "--check"], ["mypy", "--strict"]]
    return {"actions": [(_tool, words) for words in checks], "verbosity": 2}
