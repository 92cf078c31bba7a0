"""Libraries that a program is linked with: runtimes from PyPI, and vendors' kits that are installed on this machine."""

import hashlib
import os
from collections.abc import Callable
from pathlib import Path

import msgspec
from msgspec import Struct

from build_rules.base import progress
from build_rules.base.errors import EdgeError
from build_rules.tools.environments import tools_folder
from build_rules.tools.identity import Memory


class StaticLibrary(Struct, frozen=True):
    """A C library that is compiled into the program."""

    name: str
    version: str
    licence: str  # An SPDX expression.


class Runtime(Struct, frozen=True, kw_only=True):
    """Libraries and headers from one hash-pinned PyPI package. They are fetched on first use, for all projects."""

    name: str  # The package.
    version: str
    licence: str  # An SPDX expression.
    sha256: str  # Of the wheel or source distribution.
    platform: str | None  # Chooses the wheel, as `uv --python-platform` takes it. None for the source distribution.
    python: str = "3.12"  # The Python version of the wheel.
    size: str  # The size to announce before the download.
    libraries: dict[str, str] = {}  # The path of each shared library in the wheel, by its soname.
    indirect: tuple[str, ...] = ()  # Sonames that only the other libraries need. The program is not linked to them.
    headers: tuple[str, ...] = ()  # Folders of the package that go on the include path.
    component: tuple[str, str] | None = None  # The libraries' own name and version, if not the package's.
    static: tuple[StaticLibrary, ...] = ()  # The libraries whose sources are in the `headers` folders.

    def identity(self, memory: Memory) -> str:
        return self._digest

    def prepare(self, log: Path, say: Callable[[str], None]) -> list[str]:
        """Fetch the runtime unless it is there, and return its folder, which has `lib/` and `include/`."""
        if not self.folder.is_dir():
            with progress.working(f"fetching {self.name}"):
                self._fetch(log, say)
        return [str(self.folder)]

    def _fetch(self, log: Path, say: Callable[[str], None]) -> None:
        import shutil

        from build_rules.platforms.linux import download

        with download.workspace(self.folder) as temporary:
            if self.folder.is_dir():  # Another build fetched it while we waited for the lock.
                return
            say(f"fetching {self.name} {self.version} for the board (about {self.size}, once) into {self.folder}")
            if self.platform:
                package = download.wheel(self.requirement, self.sha256, self.python, self.platform, temporary, log)
            else:
                package = download.source(self.requirement, self.sha256, self.headers, temporary, log)
            kept = temporary / "kept"
            (kept / "lib").mkdir(parents=True)
            for soname, member in self.libraries.items():
                os.replace(package / member, kept / "lib" / soname)
            for headers in self.headers:
                shutil.copytree(package / headers, kept / "include", dirs_exist_ok=True)
            os.replace(kept, self.folder)

    @property
    def requirement(self) -> str:
        return f"{self.name}=={self.version}"

    @property
    def folder(self) -> Path:
        return tools_folder() / f"{self.name}-{self.version}-{self._digest[:12]}"

    @property
    def _digest(self) -> str:
        return hashlib.sha256(msgspec.json.encode([self.sha256, self.libraries, self.headers])).hexdigest()


class Kit(Struct, frozen=True, kw_only=True):
    """A vendor's headers and libraries, which the user installs and names in an environment variable."""

    name: str
    variable: str
    files: tuple[str, ...]  # The files that it must have. A change to one links the program again.
    include: str = "include"
    lib: str = "lib64"
    advice: str  # How to get it.

    def identity(self, memory: Memory) -> str:
        return " ".join(memory.digest(self.home() / file) for file in self.files)

    def prepare(self, log: Path, say: Callable[[str], None]) -> list[str]:
        return [str(self.home())]

    def home(self) -> Path:
        if not (text := os.environ.get(self.variable)):
            raise EdgeError(f"{self.variable} is not set", fix=self.advice)
        home = Path(text).expanduser().absolute()
        if absent := [file for file in self.files if not (home / file).is_file()]:
            raise EdgeError(f"{self.variable} is {home}, which has no {absent[0]}", fix=self.advice)
        return home
