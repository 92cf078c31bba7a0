"""Checks regions against their lengths and budgets."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence

from msgspec import Struct

from build_rules.base.errors import EdgeError, either, unknown
from build_rules.base.text import printable
from build_rules.platforms.memory.analysis import Analysis, RegionUse
from build_rules.platforms.memory.names import source_name
from build_rules.platforms.memory.parts import NAMELESS
from build_rules.project.sizes import size_in

_OCCUPANTS_SHOWN = 4


class Advice(Struct, frozen=True):
    details: Sequence[str] = ()
    fixes: Sequence[str] = ()  # Any one of them will do.


def budget_in(written: Mapping[str, str], analysis: Analysis) -> dict[str, int]:
    """Convert the budgets that a user wrote, as sizes or percentages, to bytes by region."""
    lengths = {region.name: region.length for region in analysis.regions}
    if (unknown_name := next((name for name in written if name not in lengths), None)) is not None:
        raise EdgeError(f"the budget names an {unknown('region', unknown_name, map(printable, lengths))}")
    return {name: size_in(name, text, whole=lengths[name]) for name, text in written.items()}


def limit_of(region: RegionUse, budget: Mapping[str, int]) -> int:
    return min(region.length, budget.get(region.name, region.length))


def symbol_sizes(region: RegionUse) -> dict[str, int]:
    """Return the bytes of each symbol, by the linker's name. Padding and other unnamed bytes are left out."""
    sizes: Counter[str] = Counter()
    for section in region.sections:
        for part in section.parts:
            if part.symbol not in NAMELESS:
                sizes[part.symbol] += part.size
    return sizes


def largest(region: RegionUse) -> list[tuple[str, int]]:
    occupants = symbol_sizes(region)
    if (unnamed := region.used - sum(occupants.values())) > region.used // 10:
        occupants["(strings, padding and other unnamed bytes)"] = unnamed
    return sorted(occupants.items(), key=lambda item: (-item[1], item[0]))[:_OCCUPANTS_SHOWN]


def faults_in(
    analysis: Analysis,
    budget: Mapping[str, int],
    advise: Callable[[RegionUse], Advice] = lambda _: Advice(),
    shown: Callable[[str], str] = source_name,
) -> list[EdgeError]:
    """Return an error for each region that is too full. `shown` turns a symbol into the name to show."""
    faults = []
    for region in analysis.regions:
        if region.used > (limit := limit_of(region, budget)):
            advice = advise(region)
            details = ["largest: " + ", ".join(f"{shown(name)} {size:,}" for name, size in largest(region))]
            details += advice.details
            what = printable(_describe_excess(region, limit))
            faults.append(EdgeError(what, details=map(printable, details), fix=either(advice.fixes)))
    return faults


def _describe_excess(region: RegionUse, limit: int) -> str:
    if region.overflow:
        return f"{region.name} overflowed by {region.overflow:,} bytes ({region.used:,} of {region.length:,})"
    return f"{region.name} is over its budget by {region.used - limit:,} bytes ({region.used:,} of {limit:,})"
