"""The action of `memory:T` for Linux: checks that the board's loader will accept each file of the bundle."""

import posixpath
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from build_rules.base.errors import EdgeError
from build_rules.base.json_file import json_bytes
from build_rules.base.result import Result
from build_rules.platforms.linux.board_root import prepared_root, real_platform
from build_rules.platforms.linux.elf import Elf, number, read_elf
from build_rules.platforms.linux.libraries import carried_by, expected_of_board
from build_rules.platforms.linux.runtime import Kit, Runtime
from build_rules.project.linux import FORMS, Platform

# Every board has glibc's libraries, libstdc++ and libgcc_s.
_ON_EVERY_BOARD = frozenset(
    {
        *("libc.so.6", "libm.so.6", "libdl.so.2", "libpthread.so.0", "librt.so.1", "libutil.so.1", "libresolv.so.2"),
        *("libanl.so.1", "ld-linux-aarch64.so.1", "ld-linux-x86-64.so.2", "libstdc++.so.6", "libgcc_s.so.1"),
    }
)
# Symbol versions that are not named after a release, and the first release that has each. Sources: glibc's NEWS, and
# libstdc++'s "ABI Policy".
_FIRST_IN = {
    "GLIBC_ABI_DT_RELR": "GLIBC_2.36",
    "CXXABI_1.3.8": "GLIBCXX_3.4.20",
    "CXXABI_1.3.9": "GLIBCXX_3.4.21",
    "CXXABI_1.3.10": "GLIBCXX_3.4.22",
    "CXXABI_1.3.11": "GLIBCXX_3.4.23",
    "CXXABI_1.3.12": "GLIBCXX_3.4.26",
    "CXXABI_1.3.13": "GLIBCXX_3.4.29",
    "CXXABI_1.3.14": "GLIBCXX_3.4.31",
    "CXXABI_1.3.15": "GLIBCXX_3.4.33",
}
_ORIGIN = re.compile(r"\$(ORIGIN|\{ORIGIN\})(?=/|$)")


@dataclass(frozen=True)
class Board:
    """The system that the bundle must run on."""

    platform: Platform
    libraries: frozenset[str]
    file: str  # The target's file, which the advice names.
    from_sysroot: bool = False


def check_bundle(
    *,
    programs: dict[str, Path],
    objects: list[Path],
    report: Path,
    platform: Platform,
    runtimes: list[Runtime],
    kits: list[Kit],
    file: str,
) -> Result:
    """Check every program and library.

    The keys of `programs` are paths in the bundle; `objects` were linked into them.
    """
    root = prepared_root(platform.arch)
    supplied = [
        *(root.shared_libraries() if root else _ON_EVERY_BOARD),
        *expected_of_board(objects, kits, platform.arch),
    ]
    board = Board(real_platform(platform), frozenset(supplied), file, root is not None)
    paths = programs | {f"lib/{name}": at for each in carried_by(objects, runtimes) for name, at in each.files.items()}
    files = {name: read_elf(path) for name, path in paths.items()}
    faults = {name: list(faults_of(name, files, board)) for name in files}
    rows = [
        {
            "path": name,
            "size": paths[name].stat().st_size,
            "arch": elf.arch,
            "needed": elf.needed,
            "rpath": elf.rpath,
            "glibc": _newest(elf, "glibc"),
            "glibcxx": _newest(elf, "glibcxx"),
            "faults": [fault.what for fault in faults[name]],
        }
        for name, elf in files.items()
    ]
    errors = [str(fault) for each in faults.values() for fault in each]
    findings = {"schema": 1, "ok": not errors, "regions": [], "platform": board.platform, "files": rows}
    report.write_bytes(json_bytes(findings))
    return Result(summary=_table(files, paths, board.platform), fault="\n".join(errors))


def faults_of(name: str, files: Mapping[str, Elf], board: Board) -> Iterator[EdgeError]:
    """Yield each reason why the loader would refuse the bundle's file `name`."""
    elf, platform = files[name], board.platform
    if elf.arch != platform.arch:
        what = f"{name} is built for {elf.arch}, and the board is {platform.arch}"
        yield EdgeError(what, fix=f"replace it with a build for {platform.arch}")
        return
    for folder in elf.rpath:
        if not _ORIGIN.match(folder):
            fix = "link it with -Wl,-rpath,'$ORIGIN', or run: patchelf --set-rpath '$ORIGIN' FILE"
            yield EdgeError(f"{name} has {folder} in its RPATH, a path of the machine that built it", fix=fix)
    for library in elf.needed:
        yield from _missing_library(name, library, files, board)
    for key in ("glibc", "glibcxx"):
        if (needed := _newest(elf, key)) and number(needed) > number(has := getattr(platform, key)):
            yield EdgeError(
                f"{name} needs {key.upper()}_{needed}, and the board has {key} {has}",
                fix=_advice_on_version(key, needed, board),
            )


def require_versions(files: Mapping[str, Elf], versions: Mapping[str, str], where: str) -> None:
    """Refuse a bundle whose `files` need newer `versions` of "glibc" or "glibcxx" than a real board has reported."""
    too_new = [
        (name, key, needed)
        for key, version in versions.items()
        for name, elf in files.items()
        if (needed := _newest(elf, key)) and number(needed) > number(version)
        if key == "glibc" or "lib/libstdc++.so.6" not in files
    ]
    if not too_new:
        return
    keys = dict.fromkeys(key for _, key, _ in too_new)
    settings = " and ".join(f'`{key} = "{version}"`' for key, version in versions.items())
    fix = f"set {settings} in the target's file, or copy its `sysroot` again if it has one"
    if libraries := dict.fromkeys(name for name, _, _ in too_new if name.startswith("lib/")):
        fix += f"; and replace {', '.join(libraries)} by choosing another `backend`, or an older build if it is yours"
    raise EdgeError(
        f"the board has {' and '.join(f'{key} {versions[key]}' for key in keys)}, too old for this bundle",
        where=where,
        details=[*(f"{name} needs {key.upper()}_{needed}" for name, key, needed in too_new), "nothing was copied"],
        fix=f"{fix}; or update the board's system",
    )


def _missing_library(name: str, library: str, files: Mapping[str, Elf], board: Board) -> Iterator[EdgeError]:
    if "/" in library:
        fix = "link that library with -Wl,-soname,NAME, and then this one again"
        yield EdgeError(f"{name} needs {library}, a path of the machine that built it", fix=fix)
    elif library in board.libraries:
        return
    elif f"lib/{library}" not in files:
        on_board = "copy the sysroot again" if board.from_sysroot else f"set `sysroot` in {board.file}"
        fix = f"put it in the app's folder, to have it bundled; or if the board has it, {on_board}"
        yield EdgeError(f"{name} needs {library}, which is neither in the bundle nor known to be on the board", fix=fix)
    else:
        # The loader searches the file's own RUNPATH, unless the program has loaded the library already.
        folders = [posixpath.normpath(_ORIGIN.sub(posixpath.dirname(name), folder)) for folder in files[name].rpath]
        users = [elf for path, elf in files.items() if path.startswith("bin/") and Path(name).name in elf.needed]
        if "lib" not in folders and not (users and all(library in elf.needed for elf in users)):
            fix = "link it with -Wl,-rpath,'$ORIGIN'"
            yield EdgeError(f"{name} will not find lib/{library}: its RPATH does not lead there", fix=fix)


def _newest(elf: Elf, key: str) -> str | None:
    """Return the newest version that a file needs of "glibc" or "glibcxx"."""
    stem = f"{key.upper()}_"
    names = (_FIRST_IN.get(name, name) for each in elf.versions.values() for name in each)
    versions = [name.removeprefix(stem) for name in names if name.startswith(stem) and number(name)]
    return max(versions, key=number, default=None)


def _advice_on_version(key: str, needed: str, board: Board) -> str:
    record = "copy the sysroot again" if board.from_sysroot else f"set `{key}` in {board.file}"
    return (
        f"if the board has {needed} or later (`{FORMS[key][2]}` shows it), {record};"
        " else update its system, or choose another `backend` or an older build of the library"
    )


def _table(files: Mapping[str, Elf], paths: Mapping[str, Path], platform: Platform) -> str:
    rows = [("file", "bytes", "glibc", "glibcxx", "needs")]
    for name, elf in files.items():
        versions = (_newest(elf, "glibc") or "", _newest(elf, "glibcxx") or "")
        rows.append((name, f"{paths[name].stat().st_size:,}", *versions, " ".join(elf.needed)))
    rows.append((f"the board ({platform.arch})", "", platform.glibc, platform.glibcxx, ""))
    names, sizes = (max(len(row[column]) for row in rows) for column in (0, 1))
    return "\n".join(f"{a:<{names}}  {b:>{sizes}}  {c:<5}  {d:<7}  {e}".rstrip() for a, b, c, d, e in rows)
