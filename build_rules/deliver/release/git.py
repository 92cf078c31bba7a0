"""What git knows of the project."""

import os
import shutil
from collections.abc import Iterable
from pathlib import Path

from build_rules.base.errors import EdgeError
from build_rules.base.text import decode
from build_rules.tools import process

# A hook that runs doit has these set for a repository that need not be the project's.
_OF_A_HOOK = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")


class Repository:
    def __init__(self, top: Path) -> None:
        self.top = top
        self.commit = self._ask("rev-list", "--ignore-missing", "-1", "HEAD", "--").strip() or None
        self.tracked = self._paths("ls-files", "-z", "--recurse-submodules")

    @classmethod
    def around_project(cls) -> "Repository | None":
        """The marker decides, so that a git that is absent or refuses cannot pass for "not in git"."""
        here = Path.cwd()
        top = next((folder for folder in (here, *here.parents) if (folder / ".git").exists()), None)
        if top and not shutil.which("git"):
            raise EdgeError(f"{top} is a git repository, and git is not installed", fix="install git")
        return cls(top) if top else None

    def time(self) -> int | None:
        return int(self._ask("rev-list", "--timestamp", "-1", self.commit).split()[0]) if self.commit else None

    def tag(self) -> str | None:
        """Of several tags of the commit, the highest version. With a suffix, as in v1.2-rc1, it is below v1.2."""
        if not self.commit:
            return None
        order = ("--sort=-version:refname", "--format=%(refname:strip=2)")
        tags = self._ask("-c", "versionsort.suffix=-", "for-each-ref", *order, "--points-at", self.commit, "refs/tags")
        return next(iter(tags.split()), None)

    def holds(self, path: str | Path) -> bool:
        return Path(path).resolve().is_relative_to(self.top)

    def uncommitted(self, files: Iterable[str], watched: Iterable[str | Path]) -> dict[str, str]:
        """How each of `files` differs from the commit, and each tracked file that is `watched` or lies under such."""
        wanted = {spelling for file in files for spelling in _spellings(file) if spelling.is_relative_to(self.top)}
        folders = {spelling for path in watched for spelling in _spellings(path)}
        # A changed submodule or link stands for the files behind it.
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
        """`git diff` does not look at a file that is marked assume-unchanged or skip-worktree: see git-ls-files(1)."""
        entries = [entry for entry in self._ask("ls-files", "-z", "-v", "--stage").split("\0") if entry]
        marked = [entry.partition("\t") for entry in entries if entry[0].islower() or entry[0] == "S"]
        return {
            self.top / name
            for head, _, name in marked
            if self.top / name in wanted and self._ask("hash-object", "--", name).strip() != head.split()[2]
        }

    def _paths(self, *words: str) -> set[Path]:
        return {self.top / name for name in self._ask(*words).split("\0") if name}

    def _ask(self, *words: str) -> str:
        env = {name: value for name, value in os.environ.items() if name not in _OF_A_HOOK}
        with process.start(["git", "-C", self.top, *words], stderr=process.PIPE, env=env) as git:
            output, errors = git.communicate()
        if git.returncode != 0:
            lines = [line for line in decode(errors).splitlines() if line.strip()]
            raise EdgeError("git cannot read the repository", where=str(self.top), details=lines)
        return os.fsdecode(output)


def _spellings(path: str | Path) -> set[Path]:
    """A link, and what it leads to."""
    return {Path(os.path.abspath(path)), Path(path).resolve()}
