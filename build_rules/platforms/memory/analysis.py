"""The analysis behind `memory:T` and `doit-edge memory`: regions, their sections, and the parts of each section."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from build_rules.base.errors import EdgeError
from build_rules.base.text import printable
from build_rules.platforms.memory.elf import read_elf
from build_rules.platforms.memory.layout import Bounds, Layout, Output
from build_rules.platforms.memory.map_file import read_map
from build_rules.platforms.memory.names import source_name
from build_rules.platforms.memory.parts import UNNAMED, Part, parts_of
from build_rules.platforms.memory.placement import assign_regions
from build_rules.platforms.memory.script import Destination, Script, read_scripts
from build_rules.platforms.memory.views import Sum, memories, reservations, views
from build_rules.project.board import Region

Level = Literal["section", "archive", "object", "symbol"]
LEVELS: tuple[Level, ...] = ("section", "archive", "object", "symbol")
_MOST_REGIONS = 256  # The time grows with the number of sections times the number of regions.


class Section(Struct, frozen=True):
    """An output section in one region.

    Initialised data appears twice: where it runs, and as a `copy` where it is loaded.
    """

    name: str
    address: int  # The address in this region.
    size: int
    copy: bool
    stored: bool  # Whether its contents are in the image.
    parts: tuple[Part, ...]
    alignment: int = 0  # 0 where it is not known.


class RegionUse(Struct, frozen=True):
    name: str
    origin: int
    length: int
    used: int  # From the origin to the end of the last section, gaps included. It may exceed the length.
    sections: tuple[Section, ...]

    @property
    def overflow(self) -> int:
        return max(0, self.used - self.length)


class Analysis(Struct, frozen=True):
    regions: tuple[RegionUse, ...]
    outside: tuple[Section, ...]  # The sections that are in no region. If no region is known, that is all of them.
    shared: tuple[Sum, ...]  # The groups of regions that are views of one memory.
    total: Sum
    stored: int  # The bytes of all sections with contents: the image without its headers and padding.
    levels: tuple[Level, ...]  # Archives and objects are known only from a map.
    values: dict[str, int]  # The values of the global symbols.
    warnings: tuple[str, ...]


def analyse(
    elf: Path | None = None,
    map_file: Path | None = None,
    *,
    scripts: Sequence[Path] = (),
    regions: Sequence[Region | RegionUse] | None = None,
) -> Analysis:
    """Analyse an ELF file, a map, or both.

    The regions come from `scripts`, or else from `regions`, or else from the map. An empty ELF file with a map means
    that the link failed, and only the map is read.
    """
    if elf and map_file and not elf.stat().st_size:
        elf = None
    layouts = [read(path) for read, path in ((read_elf, elf), (read_map, map_file)) if path]
    layout = layouts[0] if len(layouts) == 1 else _joined(layouts[0], layouts[1], elf, map_file)
    script = read_scripts(scripts, layout.values) if scripts else Script()
    given = [Bounds(region.name, region.origin, region.length) for region in regions or ()]
    bounds = script.regions or (layout.regions if regions is None else given)
    if len(bounds) > _MOST_REGIONS:
        what = f"there are {len(bounds):,} memory regions, and the limit is {_MOST_REGIONS}"
        raise EdgeError(what, where=str(scripts[0] if scripts else map_file))
    if scripts and not script.regions:
        fix = "add the script that has it, with another --ld"
        raise EdgeError("this script has no MEMORY block", where=str(scripts[0]), fix=fix)
    sections = list(layout.sections if elf else _corrected(layout.sections, script.destinations))
    placement = assign_regions(sections, bounds, script.destinations)
    parts = {id(section): parts_of(section) for section in sections}
    pairs = views(placement.regions)
    for pair in pairs:
        for reserved, address, user in reservations(*pair):
            parts[id(reserved)] = (Part(f"(used by {user})", address, reserved.size),)

    def placed(section: Output, address: int) -> Section:
        copy = address != section.address
        return Section(section.name, address, section.size, copy, section.stored, parts[id(section)], section.alignment)

    sums = memories(placement.regions, pairs)
    return Analysis(
        regions=tuple(
            RegionUse(
                each.bounds.name,
                each.bounds.origin,
                each.bounds.length,
                each.used,
                tuple(placed(section, address) for section, address in each.placed),
            )
            for each in placement.regions
        ),
        outside=tuple(placed(section, section.address) for section in placement.outside),
        shared=tuple(each for each in sums if len(each.regions) > 1),
        total=Sum(tuple(each.name for each in bounds), sum(s.used for s in sums), sum(s.length for s in sums)),
        stored=sum(section.size for section in sections if section.stored),
        levels=LEVELS if map_file else ("section", "symbol"),
        values=layout.values,
        warnings=tuple(map(printable, placement.warnings)),
    )


def breakdown(sections: Iterable[Section], level: Level) -> dict[str, int]:
    """Return the bytes of each name at this level, the largest first. They add up to the sizes of the sections."""
    sizes: Counter[str] = Counter()
    for section in sections:
        for part in section.parts:
            sizes[section.name if level == "section" else _LABELS[level](part)] += part.size
    return dict(sorted(sizes.items(), key=lambda item: (-item[1], item[0])))


def _without_object(part: Part) -> str:
    return part.symbol if part.symbol.startswith("(") and part.symbol != UNNAMED else "(no object)"


_LABELS: dict[Level, Callable[[Part], str]] = {
    "archive": lambda part: part.archive or ("(no archive)" if part.object else _without_object(part)),
    "object": lambda part: f"{part.archive}({part.object})" if part.archive else part.object or _without_object(part),
    "symbol": lambda part: source_name(part.symbol),
}


def _joined(linked: Layout, listed: Layout, elf: Path | None, map_file: Path | None) -> Layout:
    """Combine the ELF file's flags and symbols with the map's regions and input sections."""
    in_map = {(section.name, section.address): section for section in listed.sections}
    names = {name for name, _ in in_map}
    unrelated = names.isdisjoint(each.name for each in linked.sections)
    sections = []
    for section in linked.sections:
        twin = in_map.get((section.name, section.address))
        if twin and twin.size == section.size:
            named = any(symbol.size for symbol in section.symbols)
            section = replace(section, pieces=twin.pieces, symbols=section.symbols if named else twin.symbols)
        elif section.size and (section.name in names or unrelated):
            raise EdgeError(
                f"this map is not of the link that made {elf}: they differ on {printable(section.name)}",
                where=str(map_file),
                fix="link again; or, as a link that fails leaves the old ELF file, name the map alone",
            )
        sections.append(section)
    return Layout(tuple(sections), listed.regions, listed.values | linked.values)


def _corrected(sections: Iterable[Output], destinations: dict[str, Destination]) -> Iterable[Output]:
    """Correct the flags that were guessed for a map's sections, with what the script says."""
    for section in sections:
        if not (destination := destinations.get(section.name)):
            yield section
        elif not destination.not_allocated:
            yield replace(
                section, stored=not destination.no_load and (section.stored or section.guessed), guessed=False
            )
