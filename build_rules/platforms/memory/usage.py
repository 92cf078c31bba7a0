"""The use of a board's region, with the details that advice.py needs about its symbols."""

from collections.abc import Sequence
from dataclasses import dataclass

from build_rules.platforms.memory.analysis import Analysis
from build_rules.platforms.memory.verdict import symbol_sizes
from build_rules.project.board import Region


@dataclass(frozen=True)
class Usage:
    region: Region
    used: int
    overflow: int
    symbols: dict[str, int]
    # The models' own symbols. A name is not enough to tell, because an app may have its own `tensor_arena`.
    arenas: set[str]
    weights: set[str]


def usages_in(analysis: Analysis, regions: Sequence[Region]) -> list[Usage]:
    # Every board's linker script defines these symbols: see edge_start.c.
    arenas = range(analysis.values.get("__arenas_start", 0), analysis.values.get("__arenas_end", 0))
    usages = []
    for region, use in zip(regions, analysis.regions, strict=True):
        parts = [(section.name, part) for section in use.sections for part in section.parts]
        symbols = symbol_sizes(use)
        usages.append(
            Usage(
                region,
                use.used,
                use.overflow,
                symbols,
                # After an overflow, two sections can share an address.
                arenas={part.symbol for _, part in parts if part.address in arenas and part.symbol.endswith("_arena")},
                weights={part.symbol for name, part in parts if name == ".flash.weights" and part.symbol in symbols},
            )
        )
    return usages
