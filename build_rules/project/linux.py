"""Boards that run Linux, and their targets."""

import os
import re
import sys
from typing import Annotated, Literal

from msgspec import Meta, Struct

from build_rules.project.backends import BACKENDS
from build_rules.project.model import CommonTarget, Named

Arch = Literal["aarch64", "x86_64"]
Emulator = Literal["qemu-user", "host"]  # "host": this machine runs the board's programs itself.
_ONLY_ARCH: dict[Emulator | None, Arch] = {"qemu-user": "aarch64"}  # The emulators that run only one architecture.

OLDEST_GLIBC = "2.17"  # The first for aarch64.

# For each key of a Platform that is text: its form, an example, and the command that tells it on the board.
FORMS = {
    "cpu": (r"[a-z0-9][a-z0-9-]*", "cortex-a53", "lscpu"),
    "glibc": (r"2\.\d\d", "2.31", "ldd --version"),
    "glibcxx": (r"3\.4\.\d\d?", "3.4.28", "strings /usr/lib/*/libstdc++.so.6 | grep ^GLIBCXX_3"),
}


def host_arch() -> Arch | None:
    """The architecture of the boards whose programs this machine can run itself, if any."""
    arches: dict[str, Arch] = {"aarch64": "aarch64", "x86_64": "x86_64"}
    return arches.get(os.uname().machine) if sys.platform == "linux" else None


class Platform(Struct, frozen=True, forbid_unknown_fields=True):
    """What a program can count on, on the board."""

    arch: Arch
    cpu: str  # As LLVM names it. Where the cores differ, the one whose instructions they all have.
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
    """What `verify` and `infer` must know of a Linux target, beside its bundles."""

    own_app: bool
    virtual: str  # The folder that stands for the board under `--port virtual`.
    sysroot: str = ""  # A cached step leaves it out of its key, and finds it among its tools.


class LinuxTarget(CommonTarget, frozen=True, kw_only=True):
    board: LinuxBoard
    platform: Platform  # The board's, with what the target overrides.
    sysroot: Named | None  # A copy of the board's root folder, for its headers and libraries.
    libraries: tuple[str, ...]  # Those of the sysroot that the app is linked with, as `-l` names them.
    backend: str
    flex: bool  # Whether TensorFlow's own operators may be bundled.
    mlu_cores: int | None  # How many a model is compiled for. None for all that the card has.

    @property
    def has_emulator(self) -> bool:
        """Whether `verify` and `infer` can run without a board."""
        return self.board.emulator is not None
