"""The action of `memory:T` for firmware that an SDK links. The regions come from the SDK's linker map."""

from pathlib import Path
from typing import Any

from build_rules.backends.tvm.memory import lazy_planner
from build_rules.backends.tvm.settings import Choices, Compiler
from build_rules.base.errors import EdgeError
from build_rules.base.result import Result
from build_rules.deliver.sdks.linked import Linked
from build_rules.platforms.memory.advice import Overflow, Planner, advise, occupant
from build_rules.platforms.memory.analysis import analyse
from build_rules.platforms.memory.check import publish
from build_rules.platforms.memory.partition_file import USUAL_OFFSET, read_partitions
from build_rules.platforms.memory.partitions import fit, flash_faults
from build_rules.platforms.memory.report import Findings, ImageSize
from build_rules.platforms.memory.verdict import Advice, budget_in, faults_in, symbol_sizes


def check_firmware(
    *,
    elf: Path,
    map_file: Path,
    linked: Path,
    partitions: list[Path],
    report: Path,
    budget: dict[str, str],
    prefixes: list[str],
    flash_size: int,
    file: str,
    compiler: Compiler,
    choices: Choices,
    **files: Any,
) -> Result:
    """`partitions` holds the target's own table, if it names one. The image must fit that table and the SDK's."""
    analysis, record = analyse(elf, map_file), Linked.read(linked)
    try:
        limits = budget_in(budget, analysis)
    except EdgeError as error:
        raise EdgeError(error.what, where=file, fix=error.fix) from None
    of_models = {f"{prefix}_{part}" for prefix in prefixes for part in ("arena", "weights")}
    planner = lazy_planner(compiler, choices, **files)
    faults = faults_in(
        analysis,
        limits,
        lambda region: _advice(Overflow(analysis, region, limits), file, planner()),
        lambda symbol: occupant(symbol, of_models),
    )
    warnings, table = list(analysis.warnings), None
    # Link-time optimisation adds a suffix to a symbol, as in digits_run.constprop.0.
    present = {name.partition(".")[0] for region in analysis.regions for name in symbol_sizes(region)}
    warnings += [
        f"the application never runs {prefix}, so the linker dropped it and these figures leave it out"
        for prefix in prefixes
        if present.isdisjoint({f"{prefix}_run", f"{prefix}_weights"})
    ]
    offset = next((part.offset for part in record.parts if part.file == record.table), USUAL_OFFSET)
    image = ImageSize((linked / record.app).stat().st_size, exact=True) if record.app else None
    for path in [*partitions, *([linked / record.table] if record.table else [])]:
        table = read_partitions(path, offset)
        too_large, fit_warnings = fit(table, image.size, exact=True) if image else ([], [])
        beyond = flash_faults(table, flash_size, f"shrink the partitions, or raise `flash_size` in {file}")
        faults, warnings = faults or too_large + beyond, [*warnings, *table.warnings, *fit_warnings]
    if not faults and not record.complete:
        faults = [
            EdgeError("the SDK found the firmware too large for its partition", fix="see the firmware task's log")
        ]
    findings = Findings(analysis=analysis, budget=limits, table=table, image=image, faults=faults, warnings=warnings)
    return publish(findings, report, total=True)


def _advice(full: Overflow, file: str, planner: Planner) -> Advice:
    advice = advise(full, file, planner)
    free = f"free {full.excess:,} bytes; `doit-edge memory --by archive`, given firmware.map, shows what uses them"
    return Advice(advice.details, advice.fixes or [free])
