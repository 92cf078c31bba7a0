"""Which of a board's backends suits a model."""

from build_rules.project.board import Board
from build_rules.project.cambricon import CARD_FORMATS
from build_rules.project.formats import Format
from build_rules.project.linux import LinuxBoard
from build_rules.project.model import RUNTIME_FORMATS


def backend_for(board: Board | LinuxBoard, source: Format) -> str | None:
    """The first that needs no conversion, or else the first that can read the model at all."""
    backends = board.backends if isinstance(board, LinuxBoard) else (board.backend,)
    readers = [name for name in backends if _reads(name, source)]
    return min(readers, key=lambda name: RUNTIME_FORMATS.get(name, source.exports) != source.exports, default=None)


def _reads(backend: str, source: Format) -> bool:
    return source in CARD_FORMATS if backend == "cambricon" else source.backend in ("", backend)
