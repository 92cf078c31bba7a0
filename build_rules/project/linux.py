"""Boards that run Linux, and their targets."""

import os
import re
import sys
from typing import Annotated, Literal

from msgspec import Meta, Struct

from build_rules.project.backends import BACKENDS
from build_rules.project.model import Named
from build_rules.project.target import CommonTarget

Arch = Literal["aarch64", "x86_64"]
Emulator = Literal["qemu-user", "host"]  # "host": this machine runs the board's programs itself.
_ONLY_ARCH: dict[Emulator | None, Arch] = {"qemu-user": "aarch64"}  # The emulators that run only one architecture.

OLDEST_GLIBC = "2.17"  # The first version that supports aarch64.

# For each text field of a Platform: its pattern, an example, and the command that prints its value on the board.
FORMS = {
    "cpu": (r"[a-z0-9][a-z0-9-]*", "cortex-a53", "lscpu"),
    "glibc": (r"2\.\d\d", "2.31", "ldd --version"),
    "glibcxx": (r"3\.4\.\d\d?", "3.4.28", "strings /usr/lib/*/libstdc++.so.6 | grep ^GLIBCXX_3"),
}


def host_arch() -> Arch | None:
    """Return this machine's architecture, or None if it cannot run any board's programs natively."""
    arches: dict[str, Arch] = {"aarch64": "aarch64", "x86_64": "x86_64"}
    return arches.get(os.uname().machine) if sys.platform == "linux" else None


class Platform(Struct, frozen=True, forbid_unknown_fields=True):
    """The board's processor, and the versions of its system libraries."""

    arch: Arch
    cpu: str  # As LLVM names it. If the cores differ, a CPU whose instructions they all support.
    cores: Annotated[int, Meta(ge=1)]
    glibc: str
    glibcxx: str  # The newest GLIBCXX_ version that its libstdc++ defines.

    def __post_init__(self) -> None:
        for key, (form, example, _) in FORMS.items():
            if not re.fullmatch(form, getattr(self, key)):
                raise ValueError(f'{key} must be written like "{example}"')


class Mlu(Struct, frozen=True, forbid_unknown_fields=True):
    """A Cambricon card."""

    version: Literal["MLU220", "MLU270"]
    cores: Annotated[int, Meta(ge=1)]


class LinuxBoard(Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    """The schema of a `board.toml` that has a [linux] table."""

    description: str
    backends: Annotated[tuple[str, ...], Meta(min_length=1)]  # The choices; the first is the default.
    emulator: Emulator | None = None
    linux: Platform
    mlu: Mlu | None = None

    def __post_init__(self) -> None:
        for name, backend in BACKENDS.items():
            if name in self.backends and backend.uses_card and self.mlu is None:
                raise ValueError(f'backend "{name}" needs an [mlu] table, with `version` and `cores`')
        if (arch := _ONLY_ARCH.get(self.emulator, self.linux.arch)) != self.linux.arch:
            raise ValueError(f'emulator "{self.emulator}" is for {arch}; an {self.linux.arch} board takes "host"')

    @property
    def backend(self) -> str:
        return self.backends[0]


class LinuxHardware(Struct, frozen=True, tag=True):
    """The settings of a Linux target that `verify` and `infer` need."""

    own_app: bool
    virtual: str  # The folder that `--port virtual` uses as the board.
    sysroot: str = ""  # Empty for a cached step, whose key must hold no path. That step gets the sysroot as a tool.


class LinuxTarget(CommonTarget, frozen=True, kw_only=True):
    board: LinuxBoard
    platform: Platform  # The board's platform, with the target's overrides.
    sysroot: Named | None  # A copy of the board's root folder, for its headers and libraries.
    libraries: tuple[str, ...]  # The sysroot's libraries that the app is linked with, named as for `-l`.
    backend: str
    flex: bool  # Whether TensorFlow's own operators may be bundled.
    mlu_cores: int | None  # How many of the card's cores a model is compiled for. None means all.

    @property
    def has_emulator(self) -> bool:
        """Whether `verify` and `infer` can run without a board."""
        return self.board.emulator is not None
