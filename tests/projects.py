"""Makes projects in temporary folders, and runs the real `doit` in them."""

import hashlib
import json
import os
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

REPOSITORY = Path(__file__).parents[1]
SHARED_STORE = "EDGE_TESTS_STORE"  # The variable that names the shared store: see conftest.py.
DODO = "from build_rules import project_tasks\n\ntask_edge, DOIT_CONFIG = project_tasks()\n"


class Project:
    """A project in `folder`.

    By default all the projects of a test run share one store, so that each distinct step runs once. A test that asserts
    which steps ran, or that changes the store, passes `empty_store=True` or names a store of its own in `cache`.
    """

    def __init__(self, folder, cache=None, *, empty_store=False):
        self.folder = Path(folder)
        shared = None if empty_store else os.environ.get(SHARED_STORE)
        self.cache = Path(cache or shared or self.folder.with_name(self.folder.name + "-cache"))
        self.write("dodo.py", DODO)

    def __truediv__(self, name):
        return self.folder / name

    def write(self, name, content):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else textwrap.dedent(content).lstrip("\n").encode())
        return path

    def add_example(self):
        """Copy in the repository's digits model and its esp32 target."""
        for pattern in ("models/digits.*", "models/digits-*", "targets/esp32.toml"):
            for path in REPOSITORY.glob(pattern):
                copy = self.folder / path.relative_to(REPOSITORY)
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copytree(path, copy, dirs_exist_ok=True) if path.is_dir() else shutil.copy2(path, copy)
        return self

    def add_target(self, name, models, more=""):
        self.write(f"targets/{name}.toml", f'board = "esp32"\nmodels = {json.dumps(models)}\n{textwrap.dedent(more)}')

    def environment(self, **extra):
        inherited = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith("DOIT_") or name == "DOIT_EDGE_TOOLS"
        }
        return inherited | {"PYTHONPATH": str(REPOSITORY), "DOIT_EDGE_CACHE": str(self.cache)} | extra

    def start(self, *words, env=None, cwd=".", **popen):
        return subprocess.Popen(
            [sys.executable, "-m", "doit", *map(str, words)],
            cwd=self.folder / cwd,
            env=self.environment(**env or {}),
            **{"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
            | popen,
        )

    def run(self, *words, **options):
        """Run doit, and return its exit code and output. A traceback fails the test."""
        with self.start(*words, **options) as process:
            try:
                output, _ = process.communicate(timeout=900)
            finally:
                process.kill()
        assert "Traceback" not in output, output
        return process.returncode, output

    def doit(self, *words, **options):
        code, output = self.run(*words, **options)
        assert code == 0, output
        return output

    def fails(self, *words, **options):
        code, output = self.run(*words, **options)
        assert code != 0, output
        return output

    def json(self, name):
        return json.loads((self.folder / name).read_text())

    def outcomes(self):
        return {step["task"]: step["outcome"] for step in self.json("build/last-run.json")["steps"]}

    def tasks_that(self, outcome):
        return {task for task, found in self.outcomes().items() if found == outcome}

    def digests(self, folder):
        root = self.folder / folder
        files = sorted(path for path in root.rglob("*") if path.is_file())
        return {path.relative_to(root).as_posix(): hashlib.sha256(path.read_bytes()).hexdigest() for path in files}
