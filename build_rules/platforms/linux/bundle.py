"""The action of `image:T` for Linux. It makes a bundle: a folder that runs wherever it is put."""

import hashlib
import shutil
from pathlib import Path

import msgspec

from build_rules.base.json_file import json_bytes
from build_rules.base.result import Result
from build_rules.engine.files import sha256
from build_rules.platforms.linux import manifest
from build_rules.platforms.linux.board_root import real_platform
from build_rules.platforms.linux.elf import read_elf
from build_rules.platforms.linux.libraries import carried_by
from build_rules.platforms.linux.manifest import Manifest, Member
from build_rules.platforms.linux.runtime import Runtime
from build_rules.project.linux import Emulator, Platform

_BUILD_ID_DIGITS = 16


def make_bundle(
    *,
    programs: dict[str, Path],
    objects: list[Path],
    codegen: Path,
    data: Path,
    bundle: Path,
    board: str,
    backend: str,
    platform: Platform,
    emulator: Emulator | None,
    models: tuple[str, ...],
    runtimes: list[Runtime],
    check: Path | None = None,
) -> Result:
    """Copy the programs, libraries, models and data into `bundle`, and write its manifest.

    The keys of `programs` are paths in the bundle. `check` is the ELF check's report, which makes this step wait for
    it.
    """
    carried = carried_by(objects, runtimes)
    libraries = {name: file for each in carried for name, file in each.files.items()}
    sources = programs | {f"lib/{name}": file for name, file in libraries.items()}
    for name, folder in (("models", codegen / "models"), ("data", data)):
        sources |= {f"{name}/{at.relative_to(folder).as_posix()}": at for at in folder.rglob("*") if at.is_file()}
    files = tuple(_add(sources[path], bundle, path, executable=path in programs) for path in sorted(sources))
    needed = {name for file in (*programs.values(), *libraries.values()) for name in read_elf(file).needed}

    without_id = Manifest(
        build_id="",
        board=board,
        backend=backend,
        platform=real_platform(platform),
        emulator=emulator,
        program=manifest.APP if manifest.APP in programs else manifest.BUILTIN,
        models=models,
        libraries=tuple(each.library for each in carried),
        board_libraries=tuple(sorted(needed - set(libraries))),
        files=files,
    )
    build_id = hashlib.sha256(msgspec.json.encode(without_id)).hexdigest()[:_BUILD_ID_DIGITS]
    (bundle / manifest.FILE).write_bytes(json_bytes(msgspec.structs.replace(without_id, build_id=build_id)))
    size = sum(file.size for file in files)
    return Result(summary=f"build {build_id}: {size:,} bytes in {bundle.as_posix()}/; run {without_id.program}")


def _add(source: Path, bundle: Path, path: str, *, executable: bool) -> Member:
    copy = bundle / path
    copy.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(source, copy)
    copy.chmod(0o755 if executable else 0o644)
    return Member(path, copy.stat().st_size, sha256(copy), executable)
