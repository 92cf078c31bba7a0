"""A target's memory use: by region for a microcontroller, and by file for a Linux bundle."""

from collections import Counter
from collections.abc import Collection, Iterable
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from build_rules.base.errors import EdgeError
from build_rules.deliver.report.treemap import Item
from build_rules.deliver.tasks import Build
from build_rules.platforms.linux.manifest import Manifest, read_manifest
from build_rules.platforms.memory.advice import occupant
from build_rules.platforms.memory.analysis import RegionUse, Section, analyse
from build_rules.platforms.memory.report import ImageSize
from build_rules.platforms.memory.views import Sum
from build_rules.project.linux import LinuxTarget, Platform
from build_rules.project.target import Target


class Contents(Struct, frozen=True):
    """What one treemap shows."""

    name: str
    items: list[Item]  # The largest first.
    noun: str = "symbol"
    group_noun: str = "section"
    gaps: int = 0  # Bytes between a region's sections. They count as used.

    @property
    def groups(self) -> dict[str, int]:
        sizes: Counter[str] = Counter()
        for item in self.items:
            sizes[item.group] += item.size
        return dict(sizes.most_common())


class Region(Struct, frozen=True):
    use: RegionUse
    contents: Contents
    holds: str = ""
    budget: int | None = None

    @property
    def share(self) -> float:
        return self.use.used / max(self.use.length, 1)

    @property
    def over_budget(self) -> int:
        return 0 if self.budget is None else max(0, self.use.used - self.budget)


class Partition(Struct, frozen=True):
    name: str
    offset: int
    size: int


class Loadable(Struct, frozen=True):
    """A program or shared library of a bundle, with the findings of its ELF check."""

    path: str
    size: int
    needed: list[str]
    glibc: str | None
    glibcxx: str | None
    faults: list[str]


class _Limit(Struct, frozen=True):
    name: str
    budget: int | None


class MemoryFindings(Struct, frozen=True):
    """`memory.json`."""

    regions: list[_Limit] = []
    partitions: list[Partition] = []
    image: ImageSize | None = None
    platform: Platform | None = None
    files: list[Loadable] = []


class Memory(Struct, frozen=True):
    why_missing: str = ""  # Why some of the figures are missing, if they are.
    regions: list[Region] = []
    shared: tuple[Sum, ...] = ()
    maps: list[Contents] = []
    checked: MemoryFindings = MemoryFindings()
    bundle: Manifest | None = None


def memory_of(target: Target | LinuxTarget, build: Build) -> Memory:
    findings, elf = target.output("memory.json"), target.output("firmware.elf")
    if missing := build.why_missing(elf):
        return Memory(f"There is no firmware to measure: {missing}")
    checked = MemoryFindings()
    if not build.why_missing(findings):
        checked = msgspec.json.decode(findings.read_bytes(), type=MemoryFindings)
    of_models = {f"{model.prefix}_{part}" for model in target.models for part in ("arena", "arena2", "weights")}
    try:
        if isinstance(target, LinuxTarget):
            return _of_bundle(target, build, checked, of_models)
        declared = None if target.sdk_owns_layout else target.regions
        analysis = analyse(elf, target.output("firmware.map"), regions=declared)
    except EdgeError as error:
        return Memory(f"The firmware cannot be measured: {error}", checked=checked)
    holds = {region.name: region.holds for region in declared or ()}
    budgets = {region.name: region.budget for region in checked.regions}
    regions = [
        Region(use, _of_region(use, of_models), holds.get(use.name, ""), budgets.get(use.name))
        for use in analysis.regions
    ]
    # Show a region that is too full first, since the reader of a failed build looks for it.
    maps = [each.contents for each in sorted(regions, key=lambda each: not (each.use.overflow or each.over_budget))]
    maps.append(_contents("In no region", analysis.outside, of_models))
    return Memory("", regions, analysis.shared, [each for each in maps if each.items], checked)


def _of_region(use: RegionUse, of_models: Collection[str]) -> Contents:
    gaps = use.used - sum(section.size for section in use.sections)
    return replace(_contents(use.name, use.sections, of_models), gaps=gaps)


def _contents(name: str, sections: Iterable[Section], of_models: Collection[str]) -> Contents:
    sizes: Counter[tuple[str, str, str]] = Counter()
    for section in sections:
        group = section.name + " (load image)" * section.copy
        for part in section.parts:
            source = f"{part.archive}({part.object})" if part.archive else Path(part.object).name
            # Padding and strings would otherwise have a row for each object.
            sizes[part.symbol, group, "" if part.symbol.startswith("(") else source] += part.size
    ranked = ((key, size) for key, size in sizes.most_common() if size)
    return Contents(name, [Item(occupant(symbol, of_models), size, *origin) for (symbol, *origin), size in ranked])


def _of_bundle(target: LinuxTarget, build: Build, checked: MemoryFindings, of_models: Collection[str]) -> Memory:
    sections = analyse(target.output("firmware.elf"), target.output("firmware.map")).outside
    program = _contents("The program", sections, of_models)
    if missing := build.why_missing(target.output("bundle")):
        return Memory(f"There is no bundle: {missing}", maps=[program], checked=checked)
    bundle = read_manifest(target.output("bundle"))
    files = [Item(file.path, file.size, file.path.partition("/")[0] + "/") for file in bundle.files]
    files.sort(key=lambda item: -item.size)
    return Memory(maps=[Contents("The bundle", files, "file", "folder"), program], checked=checked, bundle=bundle)
