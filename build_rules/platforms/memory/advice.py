"""Finds the changes to a target that would make its firmware fit. It advises none that it has not checked."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Protocol

from build_rules.platforms.memory.analysis import Analysis, RegionUse
from build_rules.platforms.memory.names import source_name
from build_rules.platforms.memory.room import ALIGNMENT
from build_rules.platforms.memory.verdict import Advice, limit_of, symbol_sizes
from build_rules.project.board import Region
from build_rules.project.sizes import show_size

HEAP, STACK = "edge_heap", "edge_stack"
MODEST_STACK = 4096  # A smaller stack is never suggested.


@dataclass(frozen=True)
class Overflow:
    """A region that is over its length or its budget."""

    analysis: Analysis
    region: RegionUse
    budget: Mapping[str, int]

    @property
    def excess(self) -> int:
        return self.region.used - limit_of(self.region, self.budget)


class Planner(Protocol):
    """The advice that only a backend can check, by planning the models again."""

    def details(self, full: Overflow) -> list[str]: ...

    def settings(self, full: Overflow) -> Iterator[str]:
        """Yield each change under [memory] that would be enough."""

    def changes(self, full: Overflow) -> Iterator[str]:
        """Yield each other fix that would be enough."""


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
    # A board's linker script defines these symbols: see edge_start.c.
    spans = {
        end: range(analysis.values.get(f"__{name}_start", 0), analysis.values.get(f"__{name}_end", 0))
        for end, name in (("arena", "arenas"), ("arena2", "second_arenas"))
    }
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
                arenas={
                    part.symbol for _, part in parts if part.address in spans.get(part.symbol.rpartition("_")[2], ())
                },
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
    return {HEAP: "app heap", STACK: "stack", "edge_kpu_ram": "feature maps"}.get(symbol) or source_name(symbol)


def advise(
    full: Overflow, file: str, planner: Planner | None, settings: Iterable[str] = (), changes: Iterable[str] = ()
) -> Advice:
    """Advise the smallest change under [memory] that is enough, or else all the larger changes that are.

    `settings` and `changes` are those that need no new plan.
    """
    details = planner.details(full) if planner else []
    for setting in chain(planner.settings(full) if planner else (), settings):
        return Advice(details, [f"{setting} under [memory] in {file}"])
    fixes = [*changes, *(planner.changes(full) if planner else ())]
    if not full.region.overflow:
        fixes.append(f"raise the budget to {full.region.used} under [memory] in {file}")
    return Advice(details, fixes)


def advise_on_board(
    full: Overflow,
    usages: Sequence[Usage],
    larger_flash: Mapping[int, Sequence[Region]],
    file: str,
    planner: Planner | None,
) -> Advice:
    limits = {region.name: limit_of(region, full.budget) for region in full.analysis.regions}
    (usage,) = (each for each in usages if each.region.name == full.region.name)
    flashes = [
        f'if the module has that much flash, set flash_size = "{show_size(size)}" in {file}'
        for size, regions in sorted(larger_flash.items())
        if usage.overflow and any(each.name == usage.region.name and each.length >= usage.used for each in regions)
    ]
    settings = (f"set {setting}" for setting in _memory_settings(usage, full.excess, usages, limits))
    advice = advise(full, file, planner, settings, flashes[:1])
    savings = f", with {usage.region.savings}" * bool(usage.region.savings)
    return advice if advice.fixes else Advice(advice.details, [f"free {full.excess:,} bytes{savings}"])


def _memory_settings(full: Usage, excess: int, usages: Sequence[Usage], limits: Mapping[str, int]) -> Iterator[str]:
    """Yield each setting under [memory] that would be enough, the smallest change first."""
    heap, stack = full.symbols.get(HEAP, 0), full.symbols.get(STACK, 0)
    arenas = sum(size + -size % ALIGNMENT for name, size in full.symbols.items() if name in full.arenas)
    others = [usage for usage in usages if usage is not full and usage.region.ram] if arenas else []
    others = [usage for usage in others if not usage.arenas]  # `arena` names one region for them all.
    room = {usage.region.name: limits[usage.region.name] - usage.used - arenas - ALIGNMENT for usage in others}
    yield from (f'arena = "{name}"' for name, left in room.items() if left >= 0 and arenas >= excess)
    if heap >= excess:
        yield f"heap to {rounded_down(heap - excess)} or less"
    for usage in others:
        # Move the arenas, and shrink the heap in either their new region or their old one.
        there, here = usage.symbols.get(HEAP, 0) + room[usage.region.name], heap + arenas - excess
        if min(there, here) >= 0:
            yield f'arena = "{usage.region.name}", and heap to {rounded_down(here if heap else there)} or less,'
    if stack - excess >= MODEST_STACK:
        yield f"stack to {rounded_down(stack - excess)} or less"


def rounded_down(size: int) -> str:
    return show_size(size - size % (1024 if size >= 1024 else ALIGNMENT))
