"""Projects in git, which the settings of whoever runs the tests do not affect."""

import os
import subprocess
import sys
from pathlib import Path

from tests.projects import SHARED_STORE, Project

COMMIT_TIME = 1_700_000_000
_ENVIRONMENT = {
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    **{f"GIT_{who}_NAME": "Test" for who in ("AUTHOR", "COMMITTER")},
    **{f"GIT_{who}_EMAIL": "test@example.com" for who in ("AUTHOR", "COMMITTER")},
    "GIT_AUTHOR_DATE": f"{COMMIT_TIME - 1000} +0000",
    "GIT_COMMITTER_DATE": f"{COMMIT_TIME} +0800",
}
DESCRIBING = r"""
import subprocess
from pathlib import Path


def describe():
    words = subprocess.run(["git", "describe", "--tags", "--dirty"], capture_output=True, text=True).stdout.strip()
    Path("app/described.h").write_text(f'#define DESCRIBED "{words}"\n')
"""
TASK = """
from describing import describe


def task_describe():
    return {"actions": [describe], "targets": ["app/described.h"]}
"""


def git(folder, *words):
    command = ["git", "-C", str(folder), "-c", "protocol.file.allow=always", *map(str, words)]
    return subprocess.run(command, env=os.environ | _ENVIRONMENT, check=True, capture_output=True, text=True).stdout


def commit_all(folder):
    git(folder, "init", "-q")
    git(folder, "add", "-A")
    git(folder, "commit", "-q", "-m", "A commit")
    return git(folder, "rev-parse", "HEAD").strip()


class Checkout(Project):
    """A project that is a sub-folder of its repository."""

    def __init__(self, top, cache=None):
        self.top, self.folder, self.cache = top, top / "project", Path(cache or os.environ[SHARED_STORE])

    def clone(self, top, cache=None):
        git(self.top, "clone", "-q", ".", top)
        return Checkout(top, cache or self.cache)

    def edge(self, *words, code=0):
        command = [sys.executable, "-m", "build_rules", *map(str, words)]
        done = subprocess.run(command, cwd=self.folder, env=self.environment(), capture_output=True, text=True)
        assert (done.returncode, "Traceback" in done.stderr) == (code, False), done.stdout + done.stderr
        return done.stdout + done.stderr

    def environment(self, **extra):
        return super().environment(**{"SOURCE_DATE_EPOCH": ""} | extra)

    def lock_and_tag(self):
        self.write(".gitignore", "/build/\n/dist/\n.doit.db*\n__pycache__/\n/app/described.h\n")
        self.edge("lock")
        commit_all(self.top)
        git(self.top, "tag", "v1.2.0")
