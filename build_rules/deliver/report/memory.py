"""Where a target's bytes are: in a microcontroller's regions, or in the files of a bundle."""

from collections import Counter
from collections.abc import Collection, Iterable
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from build_rules.base.errors import EdgeError
from build_rules.deliver.report.tasks import Build
from build_rules.deliver.report.treemap import Item
from build_rules.platforms.linux.manifest import Manifest, read_manifest
from build_rules.platforms.memory.advice import occupant
from build_rules.platforms.memory.analysis import RegionUse, Section, analyse
from build_rules.platforms.memory.views import Sum
from build_rules.project.linux import LinuxTarget, Platform
from build_rules.project.model import Target


class Contents(Struct, frozen=True):
    """What one treemap shows."""

    name: str
    items: list[Item]  # The largest first.
    noun: str = "symbol"
    group_noun: str = "section"
    gaps: int = 0  # Between a region's sections. They count as used.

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
    """A program or library of a bundle, as its check saw it."""

    path: str
    size: int
    needed: list[str]
    glibc: str | None
    glibcxx: str | None
    faults: list[str]


class _Limit(Struct, frozen=True):
    name: str
    budget: int | None


class _Image(Struct, frozen=True):
    size: int


class Checked(Struct, frozen=True):
    """`memory.json`."""

    regions: list[_Limit] = []
    partitions: list[Partition] = []
    image: _Image | None = None
    platform: Platform | None = None
    files: list[Loadable] = []


class Memory(Struct, frozen=True):
    lack: str = ""  # Why a part is left out.
    regions: list[Region] = []
    shared: tuple[Sum, ...] = ()
    maps: list[Contents] = []
    checked: Checked = Checked()
    bundle: Manifest | None = None


def memory_of(target: Target | LinuxTarget, build: Build) -> Memory:
    findings, elf = target.output("memory.json"), target.output("firmware.elf")
    if lack := build.lack_of(elf):
        return Memory(f"There is no firmware to measure: {lack}")
    checked = Checked() if build.lack_of(findings) else msgspec.json.decode(findings.read_bytes(), type=Checked)
    of_models = {f"{model.prefix}_{part}" for model in target.models for part in ("arena", "weights")}
    try:
        if isinstance(target, LinuxTarget):
            return _of_bundle(target, build, checked, of_models)
        analysis = analyse(
            elf, target.output("firmware.map"), regions=None if target.sdk_owns_layout else target.regions
        )
    except EdgeError as error:
        return Memory(f"The firmware cannot be measured: {error}", checked=checked)
    holds = {} if target.sdk_owns_layout else {region.name: region.holds for region in target.regions}
    budgets = {region.name: region.budget for region in checked.regions}
    regions = [
        Region(use, _of_region(use, of_models), holds.get(use.name, ""), budgets.get(use.name))
        for use in analysis.regions
    ]
    # The reader of a failed build looks for the region that is too full.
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
    return Contents(name, [Item(occupant(symbol, of_models), size, *place) for (symbol, *place), size in ranked])


def _of_bundle(target: LinuxTarget, build: Build, checked: Checked, of_models: Collection[str]) -> Memory:
    sections = analyse(target.output("firmware.elf"), target.output("firmware.map")).outside
    program = _contents("The program", sections, of_models)
    if lack := build.lack_of(target.output("bundle")):
        return Memory(f"There is no bundle: {lack}", maps=[program], checked=checked)
    bundle = read_manifest(target.output("bundle"))
    files = [Item(file.path, file.size, file.path.partition("/")[0] + "/") for file in bundle.files]
    files.sort(key=lambda item: -item.size)
    return Memory(maps=[Contents("The bundle", files, "file", "folder"), program], checked=checked, bundle=bundle)
