"""The action of `memory:T`: print each region's use, write `memory.json`, and fail if a region is too full."""

from collections.abc import Callable
from pathlib import Path

from msgspec.structs import replace

from build_rules.base.errors import EdgeError
from build_rules.base.json_file import json_bytes
from build_rules.base.result import Result
from build_rules.platforms.memory.advice import Overflow, Planner, advise_on_board, occupant, usages_in
from build_rules.platforms.memory.analysis import analyse
from build_rules.platforms.memory.report import Findings, as_json
from build_rules.platforms.memory.tables import text_of
from build_rules.platforms.memory.verdict import faults_in, limit_of
from build_rules.project.board import Region


def check_firmware(
    elf: Path,
    report: Path,
    regions: list[Region],
    budget: dict[str, int],
    larger_flash: dict[int, list[Region]],
    file: str,
    planner: Callable[[], Planner | None] = lambda: None,
) -> Result:
    """Check firmware that is laid out in its board's regions. `planner` is called only for an overflow."""
    analysis = analyse(elf, regions=regions)
    for stray in analysis.outside:
        what = f"the section {stray.name} at {stray.address:#x} is in none of the board's regions"
        raise EdgeError(what, fix="place it in the board's linker script, or drop the section attribute")
    usages = {usage.region.name: usage for usage in usages_in(analysis, regions)}
    limits = {region.name: limit_of(region, budget) for region in analysis.regions}
    of_models = {symbol for usage in usages.values() for symbol in usage.arenas | usage.weights}
    faults = faults_in(
        analysis,
        budget,
        lambda region: advise_on_board(
            Overflow(analysis, region, budget), list(usages.values()), larger_flash, file, planner()
        ),
        lambda symbol: occupant(symbol, of_models),
    )
    holds = {region.name: region.holds for region in regions}
    findings = Findings(analysis=analysis, budget=budget, holds=holds, faults=faults, warnings=analysis.warnings)
    # If only the arenas are too large, the models can still run in an emulator with more RAM.
    fits_without_arenas = all(
        usage.used - (sum(usage.symbols[arena] for arena in usage.arenas) if usage.overflow else 0) <= limits[name]
        for name, usage in usages.items()
    )
    return replace(publish(findings, report, total=False), skippable=fits_without_arenas)


def publish(findings: Findings, report: Path, total: bool) -> Result:
    report.write_bytes(json_bytes(as_json(findings)))
    return Result(text_of(findings, total=total), tuple(findings.warnings), "\n".join(map(str, findings.faults)))
