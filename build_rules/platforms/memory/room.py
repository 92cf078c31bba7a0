"""Measures, in a linked firmware, how much RAM the rest of it leaves for the models' arenas."""

from collections.abc import Mapping, Sequence

from msgspec import Struct

from build_rules.platforms.memory.analysis import Analysis, RegionUse
from build_rules.platforms.memory.layout import GUARD_BYTES
from build_rules.platforms.memory.verdict import limit_of

ALIGNMENT = 16  # Of each arena, the heap and the stack.
PAGE = 4096  # A linker script may round up to this: the ESP32-C3's code in RAM, or the weights in flash.


class Room(Struct, frozen=True):
    sizes: tuple[int, ...]  # The bytes for all the arenas, and for all the second arenas if they have a region.
    holds_code: bool = False  # Whether the models' code lies in the same memory, so that more code leaves less room.
    code_is_over: bool = False  # Whether the region of that code is over its length or its budget.


def room_in(analysis: Analysis, names: Sequence[str], prefixes: Sequence[str], budget: Mapping[str, int]) -> Room:
    """`names` are the regions for the arenas, and `prefixes` the models' C names."""
    regions = {region.name: region for region in analysis.regions}
    first, *others = (_spare(regions[name], budget) + arena_bytes(analysis, regions[name], prefixes) for name in names)
    guards = len(prefixes) * 2 * GUARD_BYTES + ALIGNMENT  # The first arenas' guards are already in the link.
    memory = next((each.regions for each in analysis.shared if names[0] in each.regions), names[:1])
    of_code = [regions[name] for prefix in prefixes if (name := region_of(analysis, f"{prefix}_run"))]
    return Room(
        sizes=tuple(max(size, 0) for size in (first, *(other - guards for other in others))),
        holds_code=any(region.name in memory for region in of_code),
        code_is_over=any(region.used > limit_of(region, budget) for region in of_code),
    )


def arena_bytes(analysis: Analysis, region: RegionUse, prefixes: Sequence[str]) -> int:
    """An app may have a static variable of an arena's name, so the address must be that of the global symbol."""
    symbols = {f"{prefix}_{arena}" for prefix in prefixes for arena in ("arena", "arena2")}
    parts = (part for section in region.sections for part in section.parts if part.symbol in symbols)
    return sum(part.size for part in parts if analysis.values.get(part.symbol, part.address) == part.address)


def region_of(analysis: Analysis, symbol: str) -> str | None:
    for region in analysis.regions:
        if any(part.symbol == symbol for section in region.sections if not section.copy for part in section.parts):
            return region.name
    return None


def _spare(region: RegionUse, budget: Mapping[str, int]) -> int:
    """What follows an arena moves in steps of its own alignment, so only whole steps count. It may be negative."""
    step = max([ALIGNMENT, *(section.alignment for section in region.sections)])
    return (limit_of(region, budget) - region.used) // step * step
