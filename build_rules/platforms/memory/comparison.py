"""Compares two builds. Every figure is the new value minus the old one."""

from collections import Counter
from collections.abc import Sequence

from msgspec import Struct

from build_rules.platforms.memory.analysis import Analysis, Level, Section, breakdown

OUTSIDE = "(no region)"


class Change(Struct, frozen=True):
    name: str  # The name of a region in either build, or OUTSIDE.
    used: int
    length: int
    by: dict[Level, dict[str, int]]  # The largest change first. What did not change is left out.


class Comparison(Struct, frozen=True):
    regions: tuple[Change, ...]
    total: int


def compare(new: Analysis, old: Analysis) -> Comparison:
    levels = [level for level in new.levels if level in old.levels]
    after, before = _by_region(new), _by_region(old)
    changes = []
    for name in after | before:
        used, length, sections = after.get(name, (0, 0, ()))
        old_used, old_length, old_sections = before.get(name, (0, 0, ()))
        by = {level: _difference(sections, old_sections, level) for level in levels}
        changes.append(Change(name, used - old_used, length - old_length, by))
    return Comparison(tuple(changes), new.total.used - old.total.used)


def _by_region(analysis: Analysis) -> dict[str, tuple[int, int, Sequence[Section]]]:
    outside = {OUTSIDE: (sum(each.size for each in analysis.outside), 0, analysis.outside)} if analysis.outside else {}
    return {**{region.name: (region.used, region.length, region.sections) for region in analysis.regions}, **outside}


def _difference(new: Sequence[Section], old: Sequence[Section], level: Level) -> dict[str, int]:
    sizes = Counter(breakdown(new, level))
    sizes.subtract(breakdown(old, level))
    return {name: size for name, size in sorted(sizes.items(), key=lambda item: (-abs(item[1]), item[0])) if size}
