"""git, unaffected by the settings of whoever runs the tests."""

import os
import subprocess

COMMIT_TIME = 1_700_000_000
_ENVIRONMENT = {
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    **{f"GIT_{who}_NAME": "Test" for who in ("AUTHOR", "COMMITTER")},
    **{f"GIT_{who}_EMAIL": "test@example.com" for who in ("AUTHOR", "COMMITTER")},
    "GIT_AUTHOR_DATE": f"{COMMIT_TIME - 1000} +0000",
    "GIT_COMMITTER_DATE": f"{COMMIT_TIME} +0800",
}


def git(folder, *words):
    command = ["git", "-C", str(folder), "-c", "protocol.file.allow=always", *map(str, words)]
    return subprocess.run(command, env=os.environ | _ENVIRONMENT, check=True, capture_output=True, text=True).stdout


def commit_all(folder):
    git(folder, "init", "-q")
    git(folder, "add", "-A")
    git(folder, "commit", "-q", "-m", "A commit")
    return git(folder, "rev-parse", "HEAD").strip()
