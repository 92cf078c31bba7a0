"""Finds and copies the board that a command names, and chooses its backend for a model."""

import os
import re
import tomllib
from collections.abc import Collection
from pathlib import Path

from build_rules.base.errors import EdgeError, unknown
from build_rules.engine.files import walk
from build_rules.project.backends import BACKENDS
from build_rules.project.board import Board
from build_rules.project.firmware import SHIPPED
from build_rules.project.formats import Format
from build_rules.project.linux import LinuxBoard
from build_rules.project.spelling import look_alike


def board_named(typed: str, names: Collection[str]) -> str:
    if (name := look_alike(typed, names)) is None:
        raise EdgeError(unknown("board", typed, names))
    return name


def backend_for(board: Board | LinuxBoard, source: Format) -> str | None:
    """Return the board's first backend that needs no conversion, or else the first that can read the model."""
    backends = board.backends if isinstance(board, LinuxBoard) else (board.backend,)
    readers = [name for name in backends if name in BACKENDS and source in BACKENDS[name].reads]
    return min(readers, key=lambda name: BACKENDS[name].interprets not in ("", source.exports), default=None)


def copy_board(board: str, name: str | None) -> None:
    """`doit-edge copy-board`: copy a shipped board into the project in the current folder, to be edited there."""
    board = board_named(board, [path.parent.name for path in SHIPPED.glob("boards/*/board.toml")])
    name = board if name is None else name
    if not re.fullmatch(r"\w[\w.-]*", name):
        raise EdgeError(f'a board cannot be called "{name}"', fix="use letters, digits, dots, hyphens and underscores")
    if not Path("dodo.py").is_file():
        raise EdgeError("there is no dodo.py in this folder", fix="run this in the project's folder")
    source, copy = SHIPPED / "boards" / board, Path("firmware", "boards", name)
    if os.path.lexists(copy):
        raise EdgeError("this already exists", where=copy.as_posix(), fix="give the copy another name, or remove this")
    shared = tomllib.loads((source / "board.toml").read_text(encoding="utf-8")).get("shared", ())
    for folder in (*(SHIPPED / "shared" / each for each in shared), source):
        for member in walk(str(folder)):  # Not copytree, which would keep the modes of a read-only installation.
            (copy / member).parent.mkdir(parents=True, exist_ok=True)
            (copy / member).write_bytes((folder / member).read_bytes())
    # The copy has the shared files too, so no upgrade changes it.
    (copy / "board.toml").write_bytes(re.sub(rb"(?m)^shared = .*\n", b"", (source / "board.toml").read_bytes()))
    print(f'wrote {copy.as_posix()}; a target uses it with board = "{name}"')
