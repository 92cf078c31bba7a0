"""Finds the folders of `firmware/`: the project's own first, then those that ship with the plugin."""

import functools
import os
from pathlib import Path

from build_rules.base.errors import broken_link

_PACKAGE = Path(__file__).parent.parent


def shipped_folder(name: str) -> Path:
    """Find a top-level folder of the repository. An installed wheel keeps it in build_rules/_shipped/."""
    return (_PACKAGE / "_shipped" if (_PACKAGE / "_shipped").is_dir() else _PACKAGE.parent) / name


SHIPPED = shipped_folder("firmware")  # The scripts of users of 0.1.0 import this name to copy a board.


def firmware_folder(name: str) -> Path:
    """The folder `firmware/NAME`, for a name such as "runtime" or "boards/esp32"."""
    if os.path.isdir(own := f"firmware/{name}"):
        return Path(own)
    if broken := broken_link(own):  # The shipped folder must not stand in for the user's copy.
        raise broken
    return _shipped_firmware(name)


@functools.cache  # Rules ask several times for each target.
def _shipped_firmware(name: str) -> Path:
    return SHIPPED / name


@functools.cache
def shipped_boards() -> dict[str, Path]:
    """Return the `board.toml` of each board that ships with the plugin."""
    return {file.parent.name: file for file in sorted(SHIPPED.glob("boards/*/board.toml"))}


def board_names() -> list[str]:
    folders = filter(os.path.isdir, ("firmware/boards", f"{SHIPPED}/boards"))
    listed = ((folder, name) for folder in folders for name in os.listdir(folder))
    return sorted({name for folder, name in listed if os.path.isfile(f"{folder}/{name}/board.toml")})
