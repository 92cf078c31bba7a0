"""Finds a change to a target that would make its firmware fit."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

from build_rules.platforms.memory.analysis import Analysis
from build_rules.platforms.memory.names import source_name
from build_rules.platforms.memory.verdict import symbol_sizes
from build_rules.project.board import Region
from build_rules.project.sizes import show_size

_HEAP, _STACK = "edge_heap", "edge_stack"
_ALIGNMENT = 16  # The alignment of each arena, the heap and the stack.
_MODEST_STACK = 4096  # A smaller stack is never suggested.


@dataclass(frozen=True)
class Usage:
    """The use of a board's region, with the details about its symbols that the advice needs."""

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


def occupant(symbol: str, of_models: Collection[str]) -> str:
    """Describe a symbol in the user's terms, such as "kws arena". `of_models` has the models' symbols."""
    if symbol in of_models:
        return " ".join(symbol.rsplit("_", 1))
    if sample := re.fullmatch(r"edge_sample_\d+_(input|output)_(\d+)", symbol):
        return f"the self-test's {sample[1]} {sample[2]}"
    return {_HEAP: "app heap", _STACK: "stack", "edge_kpu_ram": "feature maps"}.get(symbol) or source_name(symbol)


def advise(
    full: Usage,
    usages: Sequence[Usage],
    limits: Mapping[str, int],
    larger_flash: Mapping[int, Sequence[Region]],
    file: str,
) -> str:
    """Return the fix for the region `full`. `limits` has each region's budget, or else its length."""
    excess = full.used - limits[full.region.name]
    for setting in _memory_settings(full, excess, usages, limits):
        return f"set {setting} under [memory] in {file}"
    for size, regions in sorted(larger_flash.items()):
        if full.overflow and any(each.name == full.region.name and each.length >= full.used for each in regions):
            return f'if the module has that much flash, set flash_size = "{show_size(size)}" in {file}'
    if not full.overflow:
        return f"free {excess:,} bytes, or raise the budget to {full.used} under [memory] in {file}"
    return f"free {excess:,} bytes, with {full.region.savings}"


def _memory_settings(full: Usage, excess: int, usages: Sequence[Usage], limits: Mapping[str, int]) -> Iterator[str]:
    """Yield each setting under [memory] that would be enough, the smallest change first."""
    heap, stack = full.symbols.get(_HEAP, 0), full.symbols.get(_STACK, 0)
    arenas = sum(size + -size % _ALIGNMENT for name, size in full.symbols.items() if name in full.arenas)
    others = [usage for usage in usages if usage is not full and usage.region.ram] if arenas else []
    room = {usage.region.name: limits[usage.region.name] - usage.used - arenas - _ALIGNMENT for usage in others}
    yield from (f'arena = "{name}"' for name, left in room.items() if left >= 0 and arenas >= excess)
    if heap >= excess:
        yield f"heap to {_rounded_down(heap - excess)} or less"
    for usage in others:
        # Move the arenas, and shrink the heap in either their new region or their old one.
        there, here = usage.symbols.get(_HEAP, 0) + room[usage.region.name], heap + arenas - excess
        if min(there, here) >= 0:
            yield f'arena = "{usage.region.name}", and heap to {_rounded_down(here if heap else there)} or less,'
    if stack - excess >= _MODEST_STACK:
        yield f"stack to {_rounded_down(stack - excess)} or less"


def _rounded_down(size: int) -> str:
    return show_size(size - size % (1024 if size >= 1024 else _ALIGNMENT))
