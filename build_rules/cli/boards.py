"""Boards, as the commands name them."""

from build_rules.base.errors import EdgeError, unknown
from build_rules.project.backends import BACKENDS
from build_rules.project.board import Board
from build_rules.project.firmware import board_names
from build_rules.project.formats import Format
from build_rules.project.linux import LinuxBoard
from build_rules.project.spelling import look_alike


def board_named(typed: str) -> str:
    if (name := look_alike(typed, board_names())) is None:
        raise EdgeError(unknown("board", typed, board_names()))
    return name


def backend_for(board: Board | LinuxBoard, source: Format) -> str | None:
    """The first that needs no conversion, or else the first that can read the model at all."""
    backends = board.backends if isinstance(board, LinuxBoard) else (board.backend,)
    readers = [name for name in backends if name in BACKENDS and source in BACKENDS[name].reads]
    return min(readers, key=lambda name: BACKENDS[name].interprets not in ("", source.exports), default=None)
