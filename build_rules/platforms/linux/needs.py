"""`needs.json`, in which a backend says what its generated code must be linked with."""

from pathlib import Path

import msgspec
from msgspec import Struct

from build_rules.base.json_file import json_bytes

_FILE = "needs.json"


class BoardLibrary(Struct, frozen=True):
    """A library that the board supplies, such as a driver's. It is linked against, and not bundled."""

    soname: str
    kit: str = ""  # The name of the Kit that has a copy of it to link against.
    functions: tuple[str, ...] = ()  # Without a kit: the functions that are called. A stub library is made from them.


class Needs(Struct, frozen=True):
    runtimes: tuple[str, ...] = ()  # Names of the backend's runtimes. Each is linked and bundled, even if unused.
    board_libraries: tuple[BoardLibrary, ...] = ()


def write_needs(needs: Needs, codegen: Path) -> None:
    (codegen / _FILE).write_bytes(json_bytes(needs))


def read_needs(codegen: Path) -> Needs:
    file = codegen / _FILE
    return msgspec.json.decode(file.read_bytes(), type=Needs) if file.exists() else Needs()
