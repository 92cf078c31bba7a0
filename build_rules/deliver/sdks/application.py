"""The action of `firmware:T` with ESP-IDF or Zephyr: the SDK builds an application and the exported models."""

import os
import re
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from msgspec.structs import replace

from build_rules.base.errors import EdgeError, ToolError
from build_rules.base.json_file import json_bytes
from build_rules.base.result import Result
from build_rules.base.text import read_output, text_to_path
from build_rules.deliver.sdks import cmake
from build_rules.deliver.sdks.linked import RECORD, Linked
from build_rules.deliver.sdks.settings import Settings
from build_rules.platforms.devices.image import Part
from build_rules.platforms.memory.analysis import analyse

# GNU ld has two messages for a full region. ESP-IDF's check_sizes.py has one for a full partition.
_OVERFLOW = re.compile(r"region .\S+ overflowed by|will not fit in region")
_TOO_LARGE = re.compile(r"Error: .* too small for binary")


@dataclass(frozen=True)
class Job:
    """What an SDK is asked to build. All paths are absolute."""

    settings: Settings
    app: Path
    modules: list[Path]  # The exported library, and then the folders of `include`.
    partitions: Path | None
    home: Path  # The SDK's work folder, which is kept from one build to the next.

    @property
    def build(self) -> Path:
        return self.home / "build"


@dataclass(frozen=True)
class Plan:
    first: list[str]  # The command for a new build folder.
    again: list[str]  # The command for a build folder that is already configured.
    also_depends_on: str = ""  # Settings that the SDK reads only once. A change needs a new build folder.
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True)
class Products:
    elf: Path
    parts: Mapping[int, Path]  # By their offsets in flash.
    app: Path
    table: Path | None = None


class Sdk(Protocol):
    title: str
    map_folder: str  # The folder of the linker maps, relative to the build folder.

    def plan(self, job: Job) -> Plan: ...

    def check(self, job: Job, log: str) -> None:
        """Raise an error if the build shows that the SDK or the app is set up wrongly, even if the build passed."""

    def library(self, job: Job) -> str:
        """Return the folder in which the SDK found the models' library, or "" if the build does not say."""

    def products(self, job: Job) -> Products: ...

    def version(self, job: Job) -> str: ...


def build(
    sdk: Sdk,
    *,
    settings: Settings,
    export: Path,
    sources: list[Path],
    include: list[Path],
    partitions: list[Path],
    elf: Path,
    map_file: Path,
    linked: Path,
    log: Path,
) -> Result:
    """Run the SDK. If the link overflows, this succeeds with an empty ELF file, and `memory:T` explains the map.

    `partitions` has one path, or none. `sources` is not read here: the SDK finds the application's files itself.
    """
    if settings.psram and not settings.chip_has_psram:
        raise EdgeError(f"the {settings.chip} cannot have PSRAM", where=settings.file, fix="remove `arena_section`")
    job = _job(settings, export, include, partitions)
    plan = sdk.plan(job)
    is_new = cmake.clear_if_stale(job.build, [*plan.first, plan.also_depends_on])
    failed = not cmake.succeeds(plan.first if is_new else plan.again, log)
    printed = read_output(log)
    sdk.check(job, printed)
    if os.path.isdir(taken := text_to_path(sdk.library(job))) and not os.path.samefile(taken, job.modules[0]):
        what = f"{sdk.title} takes this copy of {settings.library}, and not the one that has just been exported"
        shutil.rmtree(job.build, ignore_errors=True)  # The build folder would keep using the copy.
        raise EdgeError(what, where=taken, fix="remove the copy: doit-edge passes the current models to the SDK")
    overflowed = _overflowed_map(job.build / sdk.map_folder) if failed and _OVERFLOW.search(printed) else None
    if failed and not overflowed and not _TOO_LARGE.search(printed):
        raise cmake.failure(log)

    shutil.rmtree(linked, ignore_errors=True)
    linked.mkdir()
    record = Linked(sdk=settings.sdk, version=sdk.version(job), complete=not failed)
    if overflowed:
        elf.write_bytes(b"")
        shutil.copyfile(overflowed, map_file)
    else:
        products = sdk.products(job)
        shutil.copyfile(products.elf, elf)
        shutil.copyfile(products.elf.with_suffix(".map"), map_file)
        record = _collect(products, linked, record)
    (linked / RECORD).write_bytes(json_bytes(record))
    what = "the project" if settings.app == "." else settings.app or "the export's example"
    outcome = "found that it does not fit" if failed else "built it"
    return Result(f"{what}: {sdk.title} {record.version}".rstrip() + f" {outcome}", plan.warnings)


def _job(settings: Settings, export: Path, include: list[Path], partitions: list[Path]) -> Job:
    home, example = Path(settings.folder).absolute(), Path("examples", settings.sdk)
    # Build from a copy: ESP-IDF names a component after its folder, and unchanged files must keep their times.
    library = home / settings.library
    cmake.mirror(export, library)
    if settings.app and not Path(settings.app, "CMakeLists.txt").is_file():
        fix = f"make `app` name a project for {settings.sdk}, as is {(export / example).as_posix()}"
        raise EdgeError(f"{settings.app} has no CMakeLists.txt", where=settings.file, fix=fix)
    folders = [Path(os.path.abspath(each)) for each in (settings.app or library / example, library, *include)]
    for folder in folders:
        cmake.quote(folder)
    return Job(settings, folders[0], folders[1:], Path(os.path.abspath(partitions[0])) if partitions else None, home)


def _overflowed_map(folder: Path) -> Path | None:
    """Return the newest map, since Zephyr links in passes. Return None if something else, a bootloader, overflowed."""
    newest = max(folder.glob("*.map"), key=lambda each: each.stat().st_mtime_ns, default=None)
    return newest if newest and any(region.overflow for region in analyse(None, newest).regions) else None


def _collect(products: Products, folder: Path, record: Linked) -> Linked:
    names: dict[Path | None, str] = {}
    parts: list[Part] = []
    for offset, file in sorted(products.parts.items()):
        if not file.is_file():
            if record.complete:
                raise ToolError(f"the SDK lists {file} for the flash, and did not build it")
            continue
        taken = file.name in (RECORD, *(part.file for part in parts))
        names[file] = f"{offset:#x}-{file.name}" if taken else file.name
        shutil.copyfile(file, folder / names[file])
        parts.append(Part(names[file], offset, file.stat().st_size))
    app, table = (names.get(file, "") for file in (products.app, products.table))
    return replace(record, parts=tuple(parts), app=app, table=table)
