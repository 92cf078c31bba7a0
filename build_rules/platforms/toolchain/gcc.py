"""Runs a cross compiler that takes GCC's flags, and turns what it prints into errors and warnings."""

import os
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from build_rules.base.errors import EdgeError, fix_for
from build_rules.platforms.toolchain import families

_C = ("-std=gnu17",)
_CXX = ("-std=gnu++17", "-fno-exceptions", "-fno-rtti", "-fno-threadsafe-statics")
CXX_SUFFIXES = (".cc", ".cpp", ".cxx", ".c++", ".CPP")
_LANGUAGES = {".c": _C, ".S": (), ".s": ()} | dict.fromkeys(CXX_SUFFIXES, _CXX)

_DIAGNOSTIC = re.compile(r"(?P<where>\S.*?:\d+)(?::\d+)?: (?:fatal )?(?P<kind>error|warning): (?P<what>.*)", re.I)
_SHOWN_LINES = 30
_ADVICE = {
    r"^[a-z_]+: No such file|^'[a-z_]+' file not found": (
        "there is no C++ library here beyond <new> and the C headers, such as <cstdio>"
    ),
    r": No such file| file not found": (
        "put the file in the app's folder, or name its folder under `include` in the target's file"
    ),
    r"exception handling disabled|with exceptions disabled": "exceptions are off in firmware: return an error instead",
}


def sources_in(folder: Path) -> list[Path]:
    """Return the C, C++ and assembly files at any depth, sorted. Hidden files and folders are left out."""
    return sorted(
        path
        for path in folder.rglob("*")
        if path.suffix in _LANGUAGES
        and path.is_file()
        and not any(part.startswith(".") for part in path.relative_to(folder).parts)
    )


def search(option: str, folders: Iterable[Path]) -> list[str]:
    """Return the flags that add these folders to the search paths of `#include` (by `option`) and `.incbin`."""
    return [flag for folder in folders for flag in (option, str(folder), "-Xassembler", f"-I{folder}")]


def plain_path(path: Path) -> Path:
    """Reach a file through a link to its folder, if a tool would misread that folder's name.

    GNU ld and LLD expand "%" in an output's path. GCC does not escape a quote in the path that it passes to `as`.
    """
    if {"%", '"'}.isdisjoint(str(path.parent)):
        return path
    link = Path(re.sub(r"\W", "-", path.parent.as_posix()))
    if not link.is_symlink():
        link.symlink_to(path.parent, target_is_directory=True)
    return link / path.name


def archive(toolchain: str, made: Path, members: Sequence[Path]) -> None:
    code, output = families.of(toolchain).binutil("ar", ["rcsD", made, *members])
    if code != 0:
        raise EdgeError("ar failed", details=output.splitlines()[-_SHOWN_LINES:])


def compile_file(toolchain: str, board_flags: str, source: Path, made: Path, flags: Sequence[str]) -> list[str]:
    """Compile one file, and return its warnings."""
    made.parent.mkdir(parents=True, exist_ok=True)
    code, output, read = families.of(toolchain).compile(
        [
            *_LANGUAGES[source.suffix],
            *("-g", "-ffunction-sections", "-fdata-sections", *shlex.split(board_flags), *flags),
            # Without "./", a name that starts with - or @ would be read as an option or as a file of options.
            *("-c", f"./{source}" if str(source).startswith(("-", "@")) else source),
        ],
        made,
    )
    if code != 0:
        raise failure(source, output, _ADVICE)
    refuse_undeclared(source, read, [Path(), source.parent, *filter(os.path.isdir, flags)])
    return warnings_in(output)


def warnings_in(output: str) -> list[str]:
    found = filter(None, map(_DIAGNOSTIC.fullmatch, output.splitlines()))
    return [f"{warning['where']}: {warning['what']}" for warning in found]


def refuse_undeclared(source: Path, read: Iterable[str], declared: Iterable[str | Path]) -> None:
    """Refuse a source that reads an undeclared file.

    A step's scratch folder does not hide one that has an absolute path.
    """
    folders = [os.path.realpath(folder) for folder in declared]
    for file in filter(os.path.isfile, read):
        if not any(map(Path(file).resolve().is_relative_to, folders)):
            raise EdgeError(
                f"it reads {file}, whose changes would go unnoticed",
                where=source.as_posix(),
                fix="name its folder under `include` in the target's file, and give its path from that folder",
            )


def failure(source: Path, output: str, advice: Mapping[str, str]) -> EdgeError:
    """Turn a compiler's output into an error: its first error, and the lines after it.

    `advice` maps patterns to fixes.
    """
    lines = [line for line in output.splitlines() if line != "compilation terminated."]
    for number, line in enumerate(lines):
        if (error := _DIAGNOSTIC.fullmatch(line)) and error["kind"].lower() == "error":
            fix = fix_for(error["what"], advice)
            return EdgeError(error["what"], where=error["where"], details=lines[number + 1 :][:_SHOWN_LINES], fix=fix)
    return EdgeError("the compiler failed", where=source.as_posix(), details=lines[:_SHOWN_LINES])
