"""Asks git for the project's commit, its tag and its uncommitted files."""

import os
import shutil
from collections.abc import Iterable
from pathlib import Path

from build_rules.base.errors import EdgeError
from build_rules.base.text import decode
from build_rules.tools import process

# Git sets these variables for a hook. If the hook runs doit, they may name another repository than the project's.
_HOOK_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")


class Repository:
    def __init__(self, top: Path) -> None:
        self.top = top
        self.commit = self._git("rev-list", "--ignore-missing", "-1", "HEAD", "--").strip() or None
        self.tracked = self._paths("ls-files", "-z", "--recurse-submodules")

    @classmethod
    def around_project(cls) -> "Repository | None":
        """Look for .git itself, so that a missing or failing git program is not mistaken for a project outside git."""
        here = Path.cwd()
        top = next((folder for folder in (here, *here.parents) if (folder / ".git").exists()), None)
        if top and not shutil.which("git"):
            raise EdgeError(f"{top} is a git repository, and git is not installed", fix="install git")
        return cls(top) if top else None

    def time(self) -> int | None:
        return int(self._git("rev-list", "--timestamp", "-1", self.commit).split()[0]) if self.commit else None

    def tag(self) -> str | None:
        """Return the commit's tag with the highest version. A suffix lowers a version: v1.2-rc1 is below v1.2."""
        if not self.commit:
            return None
        order = ("--sort=-version:refname", "--format=%(refname:strip=2)")
        tags = self._git("-c", "versionsort.suffix=-", "for-each-ref", *order, "--points-at", self.commit, "refs/tags")
        return next(iter(tags.split()), None)

    def holds(self, path: str | Path) -> bool:
        return Path(path).resolve().is_relative_to(self.top)

    def uncommitted(self, files: Iterable[str], watched: Iterable[str | Path]) -> dict[str, str]:
        """Say which of `files`, and of the tracked files in or under `watched`, differ from the commit, and how."""
        wanted = {each for file in files for each in _link_and_target(file) if each.is_relative_to(self.top)}
        folders = {each for path in watched for each in _link_and_target(path)}
        # Git reports a changed submodule or symbolic link, and not the files within it.
        above = {folder for file in wanted for folder in file.parents}
        difference = ("diff", "-z", "--name-only", "--no-renames", "--ignore-submodules=untracked")
        changed = self._paths(*difference, self.commit, "--") if self.commit else self.tracked
        found = {
            file: "is changed" if os.path.lexists(file) else "is deleted"
            for file in changed | self._hidden_changes(wanted)
            if file in wanted or file in above or folders.intersection([file, *file.parents])
        }
        untracked = [file for file in wanted if not self.tracked.intersection([file, *file.parents])]
        found |= dict.fromkeys(untracked, "is not in git")
        return dict(sorted((Path(os.path.relpath(file)).as_posix(), how) for file, how in found.items()))

    def _hidden_changes(self, wanted: set[Path]) -> set[Path]:
        """Find changes that `git diff` skips: in files marked assume-unchanged or skip-worktree (git-ls-files(1))."""
        entries = [entry for entry in self._git("ls-files", "-z", "-v", "--stage").split("\0") if entry]
        marked = [entry.partition("\t") for entry in entries if entry[0].islower() or entry[0] == "S"]
        return {
            self.top / name
            for head, _, name in marked
            if self.top / name in wanted and self._git("hash-object", "--", name).strip() != head.split()[2]
        }

    def _paths(self, *words: str) -> set[Path]:
        return {self.top / name for name in self._git(*words).split("\0") if name}

    def _git(self, *words: str) -> str:
        env = {name: value for name, value in os.environ.items() if name not in _HOOK_VARIABLES}
        with process.start(["git", "-C", self.top, *words], stderr=process.PIPE, env=env) as git:
            output, errors = git.communicate()
        if git.returncode != 0:
            lines = [line for line in decode(errors).splitlines() if line.strip()]
            raise EdgeError("git cannot read the repository", where=str(self.top), details=lines)
        return os.fsdecode(output)


def _link_and_target(path: str | Path) -> set[Path]:
    return {Path(os.path.abspath(path)), Path(path).resolve()}
