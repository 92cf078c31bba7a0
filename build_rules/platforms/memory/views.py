"""Finds regions that are two views of one memory, such as a RAM that is on both the instruction and the data bus."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import permutations

from msgspec import Struct

from build_rules.platforms.memory.layout import Output
from build_rules.platforms.memory.placement import PlacedRegion

_SLACK, _WIDEST_SLACK = 16, 0x1000  # A script may round up the space that it reserves.
_PAGE = 0x10000  # The page size of the ESP32 family's flash cache.


class Sum(Struct, frozen=True):
    """The total of several regions, with each byte counted once."""

    regions: tuple[str, ...]
    used: int
    length: int


def views(regions: Sequence[PlacedRegion]) -> list[tuple[PlacedRegion, PlacedRegion]]:
    """Return the pairs of regions that are one memory at two addresses. The second reserves space for the first."""
    used = [region for region in regions if region.placed]
    return [(first, second) for first, second in permutations(used, 2) if _makes_room_for(second, first)]


def memories(regions: Sequence[PlacedRegion], pairs: Iterable[tuple[PlacedRegion, PlacedRegion]]) -> list[Sum]:
    """Group the regions by physical memory. Most groups have one region."""
    origins = {region.bounds.name: region.bounds.origin for region in regions}
    for first, second in pairs:
        origins[second.bounds.name] = first.bounds.end - second.bounds.length
    groups: list[list[PlacedRegion]] = []
    end = -1
    for region in sorted(regions, key=lambda each: origins[each.bounds.name]):
        origin = origins[region.bounds.name]
        if origin >= end:
            groups.append([])
        groups[-1].append(region)
        end = max(end, origin + region.bounds.length)
    return [
        Sum(
            tuple(each.bounds.name for each in group),
            used=_covered((origins[each.bounds.name], each.used) for each in group),
            length=_covered((origins[each.bounds.name], each.bounds.length) for each in group),
        )
        for group in groups
    ]


def reservations(first: PlacedRegion, second: PlacedRegion) -> Iterator[tuple[Output, int, str]]:
    """For a pair of views, yield each section that only reserves space, its address, and the region that uses it."""
    if _skipped(first, second):
        yield *first.placed[0], second.bounds.name
    if reserved := _reserved(first, second):
        yield *reserved, first.bounds.name


def _is_empty(section: Output) -> bool:
    return not (section.stored or section.pieces or any(symbol.size for symbol in section.symbols))


def _skipped(first: PlacedRegion, second: PlacedRegion) -> int:
    """The bytes that `first` leaves to what `second` begins with, as our ESP32-S3's code does for the stack."""
    (section, _), *others = first.placed
    return section.size if others and _is_empty(section) and not _is_empty(second.placed[0][0]) else 0


def _reserved(first: PlacedRegion, second: PlacedRegion) -> tuple[Output, int] | None:
    skipped = _skipped(first, second)
    for section, address in second.placed[bool(skipped) :][:1]:
        if address == second.bounds.origin + skipped and _is_empty(section):
            return section, address
    return None


def _makes_room_for(second: PlacedRegion, first: PlacedRegion) -> bool:
    """Return whether `second` has an empty section that just covers what `first` holds in the same memory.

    The linker does not know that two regions are one memory, so scripts keep them apart with such a section (ESP-IDF's
    .dram0.dummy). Both regions end at the same byte, but the first may begin earlier, as on the ESP32-S3.
    """
    if not (reserved := _reserved(first, second)):
        return False
    section, skipped = reserved[0], _skipped(first, second)
    head_start = first.bounds.length - second.bounds.length
    excess = skipped + section.size - (first.used - head_start)
    if head_start == 0 and all(
        each.bounds.attributes and "w" not in each.bounds.attributes for each in (first, second)
    ):
        return 0 <= excess <= _PAGE
    slack = _SLACK if head_start else max(_SLACK, min(section.size & -section.size, _WIDEST_SLACK))
    is_stored = first.placed[bool(skipped)][0].stored
    return head_start >= 0 and first.used > head_start and 0 <= excess < slack and is_stored


def _covered(spans: Iterable[tuple[int, int]]) -> int:
    total, end = 0, 0
    for start, size in sorted(spans):
        total += max(0, start + size - max(start, end))
        end = max(end, start + size)
    return total
