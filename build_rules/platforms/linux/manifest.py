"""`bundle.json`: what a bundle holds, and what it needs from the board."""

from pathlib import Path

import msgspec
from msgspec import Struct

from build_rules.base.errors import EdgeError
from build_rules.project.linux import Emulator, Platform

FILE = "bundle.json"
BUILTIN, APP = "bin/edge", "bin/app"


class Member(Struct, frozen=True):
    path: str
    size: int
    sha256: str
    executable: bool


class Library(Struct, frozen=True):
    name: str
    version: str
    licence: str  # An SPDX expression, or NOASSERTION for a user's own.
    files: tuple[str, ...]
    wheel: str = ""  # The PyPI package that it comes from, as "name==version".
    sha256: str = ""  # Of that package's wheel or source distribution.
    linked: str = "dynamically"  # Or "statically", into the built-in program. It then has no `files`.


class Manifest(Struct, frozen=True, kw_only=True):
    schema: int = 1
    build_id: str  # firmware/linux/runtime/edge.c reads this, and expects it to be the second key.
    board: str
    backend: str
    platform: Platform
    emulator: Emulator | None  # The emulator that runs the bundle without a board.
    program: str  # The user's app if there is one, else the built-in program.
    models: tuple[str, ...]
    libraries: tuple[Library, ...]
    board_libraries: tuple[str, ...]
    files: tuple[Member, ...]  # Every file except bundle.json.


def read_manifest(bundle: Path) -> Manifest:
    try:
        return msgspec.json.decode((bundle / FILE).read_bytes(), type=Manifest)
    except (FileNotFoundError, msgspec.DecodeError) as error:
        raise EdgeError(f"this is not a bundle: {error}", where=bundle.as_posix(), fix="build it again") from None
