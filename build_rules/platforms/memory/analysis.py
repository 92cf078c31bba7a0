"""The one analysis behind `memory:T` and `doit-edge memory`: regions, their sections, and the parts of those."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from build_rules.base.errors import EdgeError
from build_rules.platforms.memory.elf import read_elf
from build_rules.platforms.memory.layout import Bounds, Layout, Output
from build_rules.platforms.memory.map_file import read_map
from build_rules.platforms.memory.names import printable, source_name
from build_rules.platforms.memory.parts import UNNAMED, Part, parts_of
from build_rules.platforms.memory.placement import charge
from build_rules.platforms.memory.script import Destination, Script, read_scripts
from build_rules.platforms.memory.views import Sum, memories, views
from build_rules.project.board import Region

Level = Literal["section", "archive", "object", "symbol"]
LEVELS: tuple[Level, ...] = ("section", "archive", "object", "symbol")
_MOST_REGIONS = 256  # Each section is tried against each.


class Section(Struct, frozen=True):
    """An output section in one region. Initialised data is in two: where it runs, and as a `copy` where it loads."""

    name: str
    address: int  # In this region.
    size: int
    copy: bool
    stored: bool  # Whether its contents are in the image.
    parts: tuple[Part, ...]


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
    outside: tuple[Section, ...]  # The sections that are in no region: all of them, where no region is known.
    shared: tuple[Sum, ...]  # The groups of regions that are views of one memory.
    total: Sum
    stored: int  # The bytes of all sections with contents: the image, less its headers and padding.
    levels: tuple[Level, ...]  # Only a map tells of archives and objects.
    values: dict[str, int]  # Of the global symbols.
    warnings: tuple[str, ...]


def analyse(
    elf: Path | None = None,
    map_file: Path | None = None,
    *,
    scripts: Sequence[Path] = (),
    regions: Sequence[Region | Bounds] | None = None,
) -> Analysis:
    """Analyse an ELF file, a map, or both.

    The regions are those of the scripts, or else those given, or else the map's. An empty ELF file beside a map stands
    for a link that failed.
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
    ledger = charge(sections, bounds, script.destinations)
    parts = {id(section): parts_of(section) for section in sections}
    pairs = views(ledger.accounts)
    for first, second in pairs:
        hollow, address = second.charges[0]
        parts[id(hollow)] = (Part(f"(used by {first.bounds.name})", address, hollow.size),)

    def placed(section: Output, address: int) -> Section:
        copy = address != section.address
        return Section(section.name, address, section.size, copy, section.stored, parts[id(section)])

    sums = memories(ledger.accounts, pairs)
    return Analysis(
        regions=tuple(
            RegionUse(
                each.bounds.name,
                each.bounds.origin,
                each.bounds.length,
                each.used,
                tuple(placed(*charged) for charged in each.charges),
            )
            for each in ledger.accounts
        ),
        outside=tuple(placed(section, section.address) for section in ledger.outside),
        shared=tuple(each for each in sums if len(each.regions) > 1),
        total=Sum(tuple(each.name for each in bounds), sum(s.used for s in sums), sum(s.length for s in sums)),
        stored=sum(section.size for section in sections if section.stored),
        levels=LEVELS if map_file else ("section", "symbol"),
        values=layout.values,
        warnings=tuple(map(printable, ledger.warnings)),
    )


def breakdown(sections: Iterable[Section], level: Level) -> dict[str, int]:
    """Bytes by name, the largest first. At each level they add up to the sizes of the sections."""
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
    """The ELF file's flags and symbols, with the map's regions and input sections."""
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
    """A map's sections, with what the script knows of their flags."""
    for section in sections:
        if not (told := destinations.get(section.name)):
            yield section
        elif not told.for_tools:
            yield replace(section, stored=not told.no_load and (section.stored or section.guessed), guessed=False)
