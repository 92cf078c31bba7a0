"""Finds the shipped boards that have room for models which the target's own board cannot hold."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from build_rules.backends.tvm.plans import Plans, total
from build_rules.backends.tvm.settings import Choices
from build_rules.base.signature import c_prefix
from build_rules.platforms.memory.analysis import Analysis
from build_rules.platforms.memory.room import arena_bytes, region_of
from build_rules.project.board import Board
from build_rules.project.linux import LinuxBoard
from build_rules.project.sizes import show_size
from build_rules.project.targets import read_board

# That board's compiler may not be installed, so its code is taken to be at most this many times as large as ours.
_CODE_FACTOR = 2


def boards_that_would_do(
    models: Sequence[Plans], analysis: Analysis, files: Mapping[str, Path], choices: Choices
) -> Iterator[str]:
    """Yield the setting for each microcontroller that would do, or else for one Linux board."""
    boards = {name: read_board(file) for name, file in files.items()}
    chips = {name: it for name, it in boards.items() if isinstance(it, Board) and it.backend == choices.backend}
    others = (
        _on_chip(models, analysis, name, board, choices) for name, board in chips.items() if name != choices.board
    )
    linux = [name for name, it in boards.items() if isinstance(it, LinuxBoard) and it.backends[0] == choices.backend]
    yield from list(filter(None, others)) or [f'board = "{name}", which runs Linux' for name in linux[:1]]


def _on_chip(models: Sequence[Plans], analysis: Analysis, name: str, board: Board, choices: Choices) -> str:
    """Count all that does not lie in its flash against that board's one region for arenas."""
    prefixes = [c_prefix(each.model.name) for each in models]
    used = {region.name: region.used for region in analysis.regions}
    of_weights, of_code = (region_of(analysis, f"{prefixes[0]}_{part}") or "" for part in ("weights", "run"))
    flash, code = used.get(of_weights, 0), used.get(of_code, 0)
    if of_code == of_weights:
        sections = (section for region in analysis.regions for section in region.sections)
        code = sum(each.size for each in sections if any(part.symbol == f"{prefixes[0]}_run" for part in each.parts))
        flash -= code
    arenas = sum(arena_bytes(analysis, region, prefixes) for region in analysis.regions)
    rest = analysis.total.used - arenas - flash + (_CODE_FACTOR - 1) * code
    if any(region.flash_offset == 0 for region in board.regions):  # Its code runs from the flash.
        flash, rest = flash + _CODE_FACTOR * code, rest - _CODE_FACTOR * code

    def length(region: str, flash_size: int) -> int:
        return next(each.length for each in board.regions_with(flash_size) if each.name == region)

    usual = board.flash_sizes[0]
    sizes = [
        size for size in sorted(board.flash_sizes) if size >= usual and length(board.placement.weights, size) > flash
    ]
    if not sizes or (room := length(board.placement.arena, usual) - rest) <= 0:
        return ""
    there = [Plans(each.model, board.isa, each.prefer) for each in models]
    least, _ = total({each: each.smallest for each in there})
    larger = f' and flash_size = "{show_size(sizes[0])}"' * (sizes[0] != usual)
    return f'board = "{name}"{larger}, which has an estimated {room:,} bytes for arenas of {least:,}' * (least <= room)
