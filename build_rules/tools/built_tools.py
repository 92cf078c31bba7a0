"""Tools that are compiled on this machine from locked sources, on first use, and shared by all projects."""

import hashlib
import os
import shutil
import sys
import sysconfig
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from pathlib import Path

from build_rules.base import dotted, progress
from build_rules.base.errors import EdgeError, ToolError
from build_rules.tools import identity, zig
from build_rules.tools.environments import Environment, tools_folder
from build_rules.tools.programs import Package, Program

SOURCES = Path(__file__).with_name("c")


class BuiltTool(ABC):
    """A tool that is a folder of compiled files. Zig compiles them, unless `environments` leaves it out."""

    name: str
    described: str  # A description for the user, with the time that it takes to compile.
    environments: Sequence[Environment] = (zig.ENVIRONMENT,)  # Its compiler and its sources.
    recipe: Sequence[Path]  # The other files that decide its contents.

    @abstractmethod
    def make(self, folder: Path) -> None:
        """Fill an empty folder. The environments are installed."""

    def identity(self, memory: identity.Memory) -> str:
        return " ".join([*(each.identity(memory) for each in self.environments), *map(memory.digest, self.recipe)])

    def installed(self) -> Path | None:
        return self._home if self._home.is_dir() and all(each.installed() for each in self.environments) else None

    def prepare(self, log: Path, say: Callable[[str], None]) -> list[str]:
        """Compile the tool if it is missing. Return its folder, followed by what `Zig.prepare` returns."""
        for environment in self.environments:
            environment.prepare(log, say)
        if not self._home.is_dir():
            import filelock

            with filelock.FileLock(f"{self._home}.lock"):
                if not self._home.is_dir():
                    say(f"compiling {self.described}")
                    unfinished = Path(f"{self._home}.new")
                    shutil.rmtree(unfinished, ignore_errors=True)
                    unfinished.mkdir()
                    with progress.working(f"compiling {self.name}"):
                        self.make(unfinished)
                    unfinished.rename(self._home)
        return [str(self._home), *(zig.ZIG.prepare(log, say) if zig.ENVIRONMENT in self.environments else ())]

    def path(self) -> Path:
        """Return the tool's folder. In a step that lists this tool, this also prepares `zig.run`."""
        if self.name not in identity.prepared:
            identity.prepared[self.name] = self.prepare(Path(os.devnull), progress.announce)
        home, *zig_paths = identity.prepared[self.name]
        if zig_paths:
            identity.prepared[zig.ZIG.name] = zig_paths
        return Path(home)

    @property
    def _home(self) -> Path:
        files = [*(each.lock for each in self.environments), *self.recipe]
        digest = hashlib.sha256(b"".join([*map(Path.read_bytes, files), sysconfig.get_platform().encode()]))
        return tools_folder() / f"{self.name}-{digest.hexdigest()[:12]}"

    def _zig(self, arguments: Sequence[str | Path]) -> None:
        code, output = zig.run(arguments)
        if code != 0:
            fix = "check the free space; if that is not it, please report this"
            raise ToolError(f"cannot compile {self.name}", details=output.splitlines()[-8:], fix=fix)


class _HostLibrary(BuiltTool):
    """A shared library for this machine, from the first file of its recipe."""

    _LIBRARY = {"win32": "library.dll", "darwin": "library.dylib"}.get(sys.platform, "library.so")

    def make(self, folder: Path) -> None:
        # It links no C library, but only on Linux does a library load without one.
        bare = {"linux": ["-nostdlib", "-ffreestanding"], "darwin": ["-undefined", "dynamic_lookup"]}.get(sys.platform)
        # Compile for a baseline CPU, because the tools folder may be shared with or restored on another machine.
        self._zig(
            ["cc", "-mcpu=baseline", "-O2", "-shared", *(bare or ()), self.recipe[0], "-o", folder / self._LIBRARY]
        )

    def library(self) -> Path:
        return self.path() / self._LIBRARY


class InstructionCounter(_HostLibrary):
    """Unicorn calls it to count and to price the instructions that it emulates."""

    name = "instruction-counter"
    described = "the emulator's instruction counter (some seconds, once)"
    recipe = (SOURCES / "counter.c", SOURCES / "meter.h")

    def identity(self, memory: identity.Memory) -> str:
        return f"{super().identity(memory)} {Package('unicorn').identity(memory)}"


class QemuMeter(_HostLibrary):
    """A plugin by which QEMU prices instructions. A step runs without it, if Zig cannot be installed."""

    name = "qemu-meter"
    described = "the emulator's cycle meter (some seconds, once)"
    recipe = (SOURCES / "qemu_meter.c", SOURCES / "meter.h")

    def identity(self, memory: identity.Memory) -> str:
        """A result without the meter must not pass for one with it, so this already compiles it."""
        return super().identity(memory) if self.is_available() else "missing"

    def prepare(self, log: Path, say: Callable[[str], None]) -> list[str]:
        return super().prepare(log, say) if self.installed() else []

    def is_available(self) -> bool:
        if self.name not in identity.prepared:
            try:
                identity.prepared[self.name] = super().prepare(Path(os.devnull), progress.announce)
            except (EdgeError, OSError):
                identity.prepared[self.name] = []
        return bool(identity.prepared[self.name])

    def path(self) -> Path:
        if not self.is_available():
            identity.prepared[self.name] = super().prepare(
                Path(os.devnull), progress.announce
            )  # This says what is wrong.
        return super().path()


class GuestCode(BuiltTool):
    """Code that an emulator runs beside the firmware. The chip's own compiler builds it."""

    environments = ()

    def __init__(self, name: str, gcc: Program, *, make: dotted.Dotted, recipe: Sequence[Path]) -> None:
        """`make` takes the compiler's path and an empty folder."""
        self.name, self.described, self.recipe = name, f"{name} for the emulator (a second, once)", recipe
        self._gcc, self.maker = gcc, make

    def make(self, folder: Path) -> None:
        dotted.load(self.maker)(self._gcc.path(), folder)
