"""Writes the results as JSON: `memory.json`, and the fuller output of `doit-edge memory --json`."""

from collections.abc import Mapping, Sequence

from msgspec import Struct

from build_rules.base.errors import EdgeError
from build_rules.platforms.memory.analysis import Analysis, Level, RegionUse, Section, breakdown
from build_rules.platforms.memory.comparison import Comparison
from build_rules.platforms.memory.partitions import PartitionTable
from build_rules.platforms.memory.verdict import largest


class ImageSize(Struct, frozen=True):
    size: int
    exact: bool  # If False, `size` is the sum of the sections with contents.


class Findings(Struct, frozen=True, kw_only=True):
    analysis: Analysis | None = None  # None where a partition table is checked alone.
    budget: Mapping[str, int] = {}
    holds: Mapping[str, str] = {}  # What each region is for, if the board's file says.
    comparison: Comparison | None = None
    table: PartitionTable | None = None
    image: ImageSize | None = None
    faults: Sequence[EdgeError] = ()
    warnings: Sequence[str] = ()


def as_json(findings: Findings, levels: Sequence[Level] = ()) -> dict[str, object]:
    analysis = findings.analysis
    report: dict[str, object] = {"schema": 1, "ok": not findings.faults}
    report["regions"] = [_region(each, findings.budget, levels) for each in analysis.regions] if analysis else []
    if analysis:
        report |= {"shared": analysis.shared, "total": analysis.total, "outside": _contents(analysis.outside, levels)}
    if findings.comparison:
        report["diff"] = findings.comparison
    if findings.table:
        keys = ("name", "type", "subtype", "offset", "size", "flags")
        report["partitions"] = [{key: getattr(each, key) for key in keys} for each in findings.table.partitions]
    if findings.image:
        report["image"] = findings.image
    return report | {"faults": [str(fault) for fault in findings.faults], "warnings": findings.warnings}


def _region(region: RegionUse, budget: Mapping[str, int], levels: Sequence[Level]) -> dict[str, object]:
    return {
        "name": region.name,
        "origin": region.origin,
        "length": region.length,
        "used": region.used,
        "overflow": region.overflow,
        "budget": budget.get(region.name),
        "largest": [{"name": name, "size": size} for name, size in largest(region)],
        **_contents(region.sections, levels),
    }


def _contents(sections: Sequence[Section], levels: Sequence[Level]) -> dict[str, object]:
    rows = [{"name": each.name, "address": each.address, "size": each.size, "copy": each.copy} for each in sections]
    return {"sections": rows} | {f"{level}s": breakdown(sections, level) for level in levels if level != "section"}
