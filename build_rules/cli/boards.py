"""Which of a board's backends suits a model."""

from build_rules.project.backends import BACKENDS
from build_rules.project.board import Board
from build_rules.project.formats import Format
from build_rules.project.linux import LinuxBoard


def backend_for(board: Board | LinuxBoard, source: Format) -> str | None:
    """The first that needs no conversion, or else the first that can read the model at all."""
    backends = board.backends if isinstance(board, LinuxBoard) else (board.backend,)
    readers = [name for name in backends if name in BACKENDS and source in BACKENDS[name].reads]
    return min(readers, key=lambda name: BACKENDS[name].interprets not in ("", source.exports), default=None)
