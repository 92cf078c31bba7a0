"""Assigns each section to its regions, as GNU ld does (binutils, ld/ldlang.c, lang_size_sections_1).

The linker keeps a cursor in each region, and `used` is the cursor's offset. After an overflow, a section can begin
beyond its region, even inside the next one. So if no script names a section's region, we take the region whose cursor
is nearest below the section.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from build_rules.platforms.memory.layout import Bounds, Output
from build_rules.platforms.memory.script import Destination

# The largest alignment to assume if a map gives none, and the address is inside another region.
_USUAL_ALIGNMENT = 0x1000
_SMALL_ALIGNMENT, _LARGEST_ALIGNMENT = 0x100, 0x10000


@dataclass
class PlacedRegion:
    """A region, and the sections that have been placed in it so far."""

    bounds: Bounds
    used: int = 0
    placed: list[tuple[Output, int]] = field(default_factory=list)  # Each section, and its address here.
    last_index: int = -1  # The index of the last section that was placed here.

    @property
    def cursor(self) -> int:
        return self.bounds.origin + self.used

    def has(self, address: int) -> bool:
        return self.bounds.origin <= address < self.bounds.end


@dataclass
class Placement:
    regions: list[PlacedRegion]
    outside: list[Output] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def assign_regions(
    sections: Sequence[Output],
    bounds: Sequence[Bounds],
    script: Mapping[str, Destination],
) -> Placement:
    result = Placement([PlacedRegion(each) for each in bounds])
    named = {region.bounds.name: region for region in result.regions}

    def region_for(address: int, name: str | None, alignment: int) -> PlacedRegion | None:
        if name in named and address >= named[name].bounds.origin:
            return named[name]
        return None if name is None else _by_address(result.regions, address, alignment)

    for index, section in enumerate(sections):
        destination = script.get(section.name)
        runs_in = region_for(section.address, destination.region if destination else "", section.alignment)
        if runs_in and not destination and (before := _might_spill_into(runs_in, section, result.regions)):
            result.warnings.append(
                f"{section.name} is counted in {runs_in.bounds.name}, but may have overflowed into it from "
                f"{before.bounds.name}. To be sure, give the script with --ld"
            )
        if runs_in:
            _add(runs_in, section, section.address, index)
        elif section.size:
            result.outside.append(section)
        moved = section.load_address != section.address or (destination and destination.load_region)
        if not moved or not (section.stored or (destination and destination.aligned_with_input)):
            continue
        store = region_for(section.load_address, destination.load_region if destination else "", section.alignment)
        if store and store is not runs_in:
            _add(store, section, section.load_address, index)
            if section.guessed:
                result.warnings.append(_noload_warning(section, store, "is"))
        elif not store and section.size and (holder := _by_address(result.regions, section.load_address, 0)):
            beyond = section.load_address + section.size - holder.bounds.end
            result.warnings.append(
                f"{section.name} is stored in {holder.bounds.name} by AT(address), so the linker does not count its "
                f"{section.size:,} bytes there" + f"; they end {beyond:,} bytes beyond the region" * (beyond > 0)
            )
    for section in sections:
        if section.guessed and not section.stored and (store := _by_address(result.regions, section.load_address, 0)):
            result.warnings.append(_noload_warning(section, store, "is not"))
    return result


def _might_spill_into(runs_in: PlacedRegion, section: Output, regions: Sequence[PlacedRegion]) -> PlacedRegion | None:
    """Find a nearly full region that ends where the section begins. Only for a map: an overflow leaves no ELF file."""
    if section.alignment or not section.size or section.address != runs_in.bounds.origin:
        return None
    adjoining = (each for each in regions if each.used and each.bounds.end == section.address)
    return next((each for each in adjoining if 0 < section.address - each.cursor < _SMALL_ALIGNMENT), None)


def _noload_warning(section: Output, store: PlacedRegion, verb: str) -> str:
    return (
        f"a map does not say whether {section.name} is NOLOAD; it {verb} counted in {store.bounds.name} "
        f"({section.size:,} bytes). To be sure, give the ELF file or --ld"
    )


def _add(region: PlacedRegion, section: Output, address: int, index: int) -> None:
    region.used = max(region.used, address + section.size - region.bounds.origin)
    region.last_index = index
    if section.size:
        region.placed.append((section, address))


def _by_address(regions: Sequence[PlacedRegion], address: int, alignment: int) -> PlacedRegion | None:
    around = [region for region in regions if region.has(address)]
    # An alignment gap before a section is smaller than the lowest set bit of its address.
    widest_gap = min(address & -address or 1, max(alignment or _USUAL_ALIGNMENT, 16) if around else _LARGEST_ALIGNMENT)
    leading = [
        region
        for region in regions
        if region.cursor <= address and (region.has(address) or address - region.cursor < widest_gap)
    ]
    if leading:
        return min(leading, key=lambda region: (address - region.cursor, not region.has(address), -region.last_index))
    return min(around, key=lambda region: region.bounds.length, default=None)
