"""Makes projects in temporary folders, and runs the real `doit` in them."""

import atexit
import functools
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


@functools.cache
def fork_server(warm):
    """Start the server, with the settings that a worker's Python has."""
    command = [sys.executable, "-P", Path(__file__).with_name("fork_server.py"), *["warm"] * warm]
    env = {"PYTHONPATH": str(REPOSITORY), "PYTHONUNBUFFERED": "1", "PYTHONHASHSEED": "0", "LC_ALL": "C.UTF-8"}
    env["PATH"] = os.environ["PATH"]
    server = subprocess.Popen(command, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    atexit.register(server.communicate)  # It ends when its input is closed.
    return server


class Project:
    """A project in `folder`.

    By default all the projects of a test run share one store, so that each distinct step runs once. A test that asserts
    which steps ran, or that changes the store, passes `empty_store=True` or names a store of its own in `cache`.

    `run` forks doit and its workers from fork_server.py. It starts them as new programs if it is given options for
    Popen, or variables that Python reads as it starts; and always where `forks` is False.
    """

    forks = True
    warm = True  # Whether the workers are forked too.
    workers = True  # If not, a forked doit runs the actions in its own process.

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

    def fork(self, *words, env=None, cwd=".", **more):
        request = {"folder": str(self.folder / cwd), "env": self.environment(**env or {}), "workers": self.workers}
        server = fork_server(self.warm)
        print(json.dumps(request | {"words": list(map(str, words))} | more), file=server.stdin, flush=True)
        reply = json.loads(server.stdout.readline())
        assert "Traceback" not in reply["output"], reply["output"]
        return reply

    def run(self, *words, **options):
        """Run doit, and return its exit code and output. A traceback fails the test."""
        sets_up_python = any(name.startswith(("PYTHON", "LC_")) for name in options.get("env") or ())
        if self.forks and options.keys() <= {"env", "cwd"} and not sets_up_python:
            reply = self.fork(*words, **options)
            return reply["code"], reply["output"]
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
