"""`doit-edge memory`: the memory check for any firmware, whatever built it."""

import argparse
import io
import sys
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from build_rules.base.errors import EdgeError
from build_rules.base.json_file import json_bytes
from build_rules.platforms.memory import elf, partition_file, partitions
from build_rules.platforms.memory.analysis import LEVELS, Analysis, Level, RegionUse, analyse
from build_rules.platforms.memory.comparison import compare
from build_rules.platforms.memory.files import beginning
from build_rules.platforms.memory.report import Findings, ImageSize, as_json
from build_rules.platforms.memory.tables import markdown_of, text_of
from build_rules.platforms.memory.verdict import budget_in, faults_in
from build_rules.project.sizes import size_in

_IMAGE_MAGIC = b"\xe9"  # ESP_IMAGE_HEADER_MAGIC


def add_arguments(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("file", type=Path, metavar="FILE", help="an ELF file, a linker's map, or an ESP-IDF partition table")
    add("--map", type=Path, metavar="F", dest="map_file", help="the ELF file's map (default: the one beside it)")
    add("--ld", type=Path, metavar="F", dest="scripts", action="append", default=[], help="a linker script; repeatable")
    add("--diff", type=Path, metavar="F", help="the ELF file or map of an older build")
    add("--by", choices=LEVELS, dest="levels", action="append", default=[], help="break use down; repeatable")
    add("--top", type=int, metavar="N", default=10, help="rows for each region in a breakdown (default: 10; 0 is all)")
    add("--budget", metavar="REGION=SIZE", action="append", default=[], help="fail above a size or a share; repeatable")
    add("--partitions", type=Path, metavar="F", dest="table", help="check the image against a partition table")
    add("--image", type=Path, metavar="F", help="the app's .bin file (default: the one beside FILE, or an estimate)")
    add("--flash-size", metavar="SIZE", help="check that the partitions fit this flash")
    add("--table-offset", metavar="N", default=hex(partition_file.USUAL_OFFSET), help="where the table lies (0x8000)")
    forms = command.add_mutually_exclusive_group()
    forms.add_argument("--json", action="store_const", const="json", dest="form", help="print JSON")
    forms.add_argument("--markdown", action="store_const", const="markdown", dest="form", help="print Markdown")
    command.set_defaults(run=memory)


def memory(
    *,
    file: Path,
    map_file: Path | None,
    scripts: list[Path],
    diff: Path | None,
    levels: list[Level],
    top: int,
    budget: list[str],
    table: Path | None,
    image: Path | None,
    flash_size: str | None,
    table_offset: str,
    form: str | None,
) -> None:
    if top < 0:
        raise EdgeError("--top cannot be negative")
    if not file.exists() and (beside := _map_beside(file)):
        raise EdgeError("there is no such file", where=str(file), fix=f"if the link failed, name its map: {beside}")
    if file.suffix.lower() == ".csv" or beginning(file).startswith(partition_file.MAGIC):
        if map_file or scripts or diff or levels or budget or table:
            fix = "name the firmware as FILE, and the table with --partitions"
            raise EdgeError("this is a partition table, and those options are for firmware", where=str(file), fix=fix)
        findings, table = Findings(), file
    else:
        findings = _of_firmware(file, map_file, scripts, diff, budget)
    if table:
        findings = _with_partitions(findings, file, table, image, flash_size, size_in("--table-offset", table_offset))
    elif image or flash_size:
        raise EdgeError("--image and --flash-size are checked against a partition table", fix="add --partitions")

    known = _levels_known(findings)
    if missing := [level for level in levels if level not in known]:
        fix = "link with -Wl,-Map=FILE, and name that with --map" + " (or, for the older build, --diff)" * bool(diff)
        raise EdgeError(f"only a map tells the use by {missing[0]}", fix=fix)
    if not levels and findings.analysis:
        levels = ["section", "symbol"] if diff else [] if findings.analysis.regions else ["section"]
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A pipe on Windows has a legacy encoding, and a symbol's name may hold any character.
        sys.stdout.reconfigure(encoding="utf-8" if form else None, errors="backslashreplace")
    if form == "json":
        print(json_bytes(as_json(findings, known)).decode(), end="")
    else:
        print((markdown_of if form == "markdown" else text_of)(findings, levels, top), end="")
    sys.stdout.flush()
    for warning in findings.warnings:
        print(f"warning: {warning}", file=sys.stderr)
    if findings.faults:
        raise EdgeError("\n".join(map(str, findings.faults)))


def _levels_known(findings: Findings) -> Sequence[Level]:
    if findings.comparison and findings.comparison.regions:
        return list(findings.comparison.regions[0].by)
    return findings.analysis.levels if findings.analysis else ()


def _of_firmware(
    file: Path, map_file: Path | None, scripts: list[Path], diff: Path | None, budgets: list[str]
) -> Findings:
    analysis = _analyse(file, map_file, scripts)
    warnings = list(analysis.warnings)
    if not analysis.regions:
        ours = file.parent / "link" / "firmware.ld"  # Where `firmware:T` leaves it.
        fix = f"add --ld {ours}" if ours.is_file() else "name its script with --ld"
        warnings.append(f"{file} names no memory regions, so nothing can overflow; {fix}")
    elif analysis.outside:
        warnings.append(f"in no region: {', '.join(ascii(each.name)[1:-1] for each in analysis.outside[:8])}")
    if (stray := next((each for each in budgets if "=" not in each), None)) is not None:
        raise EdgeError(f"--budget {stray} names no region", fix="write it as in --budget RAM=90% or FLASH=480K")
    budget = budget_in(dict(each.split("=", 1) for each in budgets), analysis)
    comparison = None
    if diff:
        # An ELF file without a map has no regions, so the old build is measured against the new build's.
        old = _analyse(diff, None, [])
        if not old.regions or not analysis.regions:
            old = _analyse(diff, None, scripts, analysis.regions)
        comparison = compare(analysis, old)
    faults = faults_in(analysis, budget)
    return Findings(analysis=analysis, budget=budget, comparison=comparison, faults=faults, warnings=warnings)


def _map_beside(file: Path) -> Path | None:
    return next((each for each in (file.with_suffix(".map"), Path(f"{file}.map")) if each.is_file()), None)


def _analyse(
    file: Path, map_file: Path | None, scripts: list[Path], regions: Sequence[RegionUse] | None = None
) -> Analysis:
    start, beside = beginning(file), _map_beside(file)
    if start != elf.MAGIC and (start or not (map_file or beside)):
        if map_file:
            raise EdgeError("--map goes with an ELF file, and this is not one", where=str(file), fix="name one of them")
        return analyse(None, file, scripts=scripts, regions=regions)
    if map_file or not beside:
        return analyse(file, map_file, scripts=scripts, regions=regions)
    try:
        return analyse(file, beside, scripts=scripts, regions=regions)
    except EdgeError as error:
        if error.where != str(beside) or not start:
            raise
        alone = analyse(file, scripts=scripts, regions=regions)
        return replace(alone, warnings=(f"{beside} is left out: {error.what}", *alone.warnings))


def _with_partitions(
    findings: Findings, file: Path, path: Path, image: Path | None, flash_size: str | None, offset: int
) -> Findings:
    table = partition_file.read_partitions(path, offset)
    faults, warnings = list(findings.faults), [*findings.warnings, *table.warnings]
    if flash_size:
        faults += partitions.flash_faults(table, size_in("--flash-size", flash_size))
    size = _image_size(findings.analysis, file, image)
    if size:
        more_faults, more_warnings = partitions.fit(table, size.size, size.exact)
        faults, warnings = faults + more_faults, warnings + more_warnings
    return replace(findings, table=table, image=size, faults=faults, warnings=warnings)


def _image_size(analysis: Analysis | None, file: Path, image: Path | None) -> ImageSize | None:
    if image:
        if not beginning(image).startswith(_IMAGE_MAGIC):
            fix = "name the app's own .bin file, which `esptool elf2image` writes"
            raise EdgeError("this is not an ESP image: it does not begin with 0xE9", where=str(image), fix=fix)
        return ImageSize(image.stat().st_size, exact=True)
    if not analysis:
        return None
    # A .bin file that is older than the ELF file belongs to an earlier build.
    beside = file.with_suffix(".bin")
    if beside.is_file() and beside.stat().st_mtime >= file.stat().st_mtime and beginning(beside)[:1] == _IMAGE_MAGIC:
        return ImageSize(beside.stat().st_size, exact=True)
    return ImageSize(analysis.stored, exact=False)
