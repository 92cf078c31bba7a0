"""Tools that are installed programs, shared libraries, or packages of this Python environment."""

import functools
import hashlib
import os
import shutil
import sys
from pathlib import Path

from msgspec import Struct

from build_rules.base.errors import EdgeError
from build_rules.tools import apt, process, wrappers
from build_rules.tools.identity import Memory


class Program(Struct, frozen=True):
    """A program on PATH."""

    name: str
    packages: tuple[str, ...] = ()  # The Debian packages that install it and its parts.
    parts: tuple[str, ...] = ()  # Flags that each make it print the path of a file that it uses, such as cc1.
    elsewhere: str = ""  # Advice for a system without apt.
    version_flag: str = "--version"

    def path(self) -> Path:
        if not shutil.which(self.name):
            self._supply(f"{self.name} is not installed")
        return Path(shutil.which(self.name) or self.name)

    def version(self) -> str:
        """Return the first line of its version. A program with no `packages` is a user's, and is never run for this."""
        if not self.packages:
            return ""
        return process.run([self.path(), self.version_flag], timeout=30)[1].strip().partition("\n")[0]

    def missing(self) -> bool:
        """Whether the program, or a part of it, is absent."""
        return not shutil.which(self.name) or not all(os.path.isfile(part) for part in self._find_parts())

    def advice(self) -> str:
        """Return advice on how to install the program."""
        if self.packages and apt.available():
            return f"run `doit-edge setup`, or: {apt.command_line(self.packages)}"
        return self.elsewhere or "install it, or add its folder to PATH"

    def identity(self, memory: Memory) -> str:
        path = self.path()
        digest = " ".join(map(memory.digest, [path, *wrappers.called_by(path, memory)]))
        question = f"{path} {digest} {self.parts} {self._behind_wrapper(path)}"
        version, *parts = memory.answer(question, self._probe)
        if not all(os.path.isfile(part) for part in parts):
            version, *parts = self._probe()
        digests = " ".join([digest, *(memory.digest(Path(part)) for part in parts)])
        return f"{version} {hashlib.sha256(digests.encode()).hexdigest()}".strip()

    def _behind_wrapper(self, path: Path) -> str:
        """Ask a wrapper which program it calls now, since it may choose by a settings file or by PATH.

        A wrapper is a script, or a link to a program of another name, such as ccache. For any other program this starts
        no process.
        """
        if not self.packages or (self.name in path.resolve().name and not wrappers.is_script(path)):
            return ""
        return process.run([path, *(self.parts[:1] or [self.version_flag])], timeout=30)[1]

    def _find_parts(self) -> list[str]:
        answers = [process.run([self.path(), flag], timeout=30)[1].strip() for flag in self.parts]
        return [answer if os.path.isabs(answer) else shutil.which(answer) or answer for answer in answers]

    def _probe(self) -> list[str]:
        if absent := [part for part in self._find_parts() if not os.path.isfile(part)]:
            self._supply(f"{self.name} is installed without its {absent[0]}")
        return [self.version(), *self._find_parts()]

    def _supply(self, complaint: str) -> None:
        if self.packages and apt.allowed() and apt.available():
            apt.install(self.packages)
        if self.missing():
            raise EdgeError(complaint, fix=self.advice(), skippable=True)


class SharedLibrary(Program, frozen=True):
    """A shared library of the system. Its `name` is its path."""

    def path(self) -> Path:
        if self.missing():
            self._supply(f"{self.name} is not installed")
        return Path(self.name)

    def version(self) -> str:
        return self.name

    def missing(self) -> bool:
        return not os.path.isfile(self.name)

    def identity(self, memory: Memory) -> str:
        return memory.digest(self.path())


class Package(Struct, frozen=True):
    """A distribution in this Python environment. One that is absent has the identity "absent"."""

    name: str

    def version(self) -> str | None:
        return _installed().get(self.name.replace("-", "_").lower())

    def identity(self, memory: Memory) -> str:
        return self.version() or "absent"


@functools.cache
def _installed() -> dict[str, str]:
    return distributions(sys.path)


def distributions(search_path: list[str]) -> dict[str, str]:
    """Return each package's version, from the names of the `.dist-info` folders. importlib.metadata is far slower."""
    versions: dict[str, str] = {}
    for folder in filter(os.path.isdir, search_path):
        for entry in os.listdir(folder):
            if entry.endswith(".dist-info"):
                name, _, version = entry.removesuffix(".dist-info").rpartition("-")
                versions.setdefault(name.replace("-", "_").lower(), version)
    return versions
