"""Libraries that a backend's code is linked with: runtimes out of wheels, and vendors' kits on this machine."""

import hashlib
import os
from collections.abc import Callable
from pathlib import Path

import msgspec
from msgspec import Struct

from build_rules.base.errors import EdgeError
from build_rules.tools.environments import tools_folder
from build_rules.tools.identity import Memory


class Runtime(Struct, frozen=True, kw_only=True):
    """Shared libraries taken from one hash-pinned wheel. They are fetched on first use, and shared by all projects."""

    name: str  # The distribution.
    version: str
    licence: str  # An SPDX expression.
    sha256: str  # Of the wheel.
    platform: str  # With `python`, chooses that wheel: as `uv --python-platform` takes it.
    python: str = "3.12"
    size: str  # In words, for the announcement.
    libraries: dict[str, str]  # The wheel's members, by the name that each has in the bundle's lib/: its soname.
    indirect: tuple[str, ...] = ()  # Those of them that only the others need. The program is not linked to them.
    headers: tuple[str, ...] = ()  # Folders of the wheel that go on the include path of the generated code.
    component: tuple[str, str] | None = None  # Their own name and version, where the wheel merely carries them.

    def identity(self, memory: Memory) -> str:
        return self._digest

    def prepare(self, log: Path, say: Callable[[str], None]) -> list[str]:
        """Fetch the runtime unless it is there, and return its folder, which has `lib/` and `include/`."""
        if not self.folder.is_dir():
            from build_rules.platforms.linux.wheels import fetch

            fetch(self, log, say)
        return [str(self.folder)]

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
    files: tuple[str, ...]  # Those that it must have, and whose change links the program again.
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
