"""Runs CMake in a build folder that is kept, so that builds are incremental."""

import os
import re
import shutil
from collections.abc import Sequence
from pathlib import Path

from build_rules.base.errors import EdgeError, ToolError
from build_rules.base.progress import working
from build_rules.base.text import path_to_text, read_output
from build_rules.tools import process

_ERRORS_SHOWN = 8
_FIXED_DATE = "315532800"  # For __DATE__ and __TIME__, so that a release builds the same twice.
_ERROR = re.compile(r"[Ee]rror: |CMake Error|undefined reference|overflowed")


def quote(path: Path) -> str:
    """Quote a path as a CMake bracket argument. Refuse the characters that a list of sources would still expand."""
    text = path_to_text(path.absolute())
    if found := re.search(r"[;$\\\[\]]", text):
        raise EdgeError(f'CMake cannot take a path with "{found[0]}" in it', where=str(path), fix="rename it")
    return f"[[{text}]]"


def mirror(source: Path, folder: Path) -> None:
    """Make `folder` a copy of `source`. An unchanged file keeps its time, so that it is not compiled again."""
    folder.mkdir(parents=True, exist_ok=True)
    for stale in set(os.listdir(folder)) - set(os.listdir(source)):
        shutil.rmtree(folder / stale) if (folder / stale).is_dir() else (folder / stale).unlink()
    for file in source.iterdir():
        if file.is_dir():
            mirror(file, folder / file.name)
        elif not (folder / file.name).is_file() or (folder / file.name).read_bytes() != file.read_bytes():
            shutil.copyfile(file, folder / file.name)


def clear_if_stale(folder: Path, settings: Sequence[str]) -> bool:
    """Return whether a build folder must be configured. It keeps its first settings, so a change deletes it."""
    record, wanted = folder.with_name("configured-with.txt"), os.fsencode("\n".join(settings))
    is_configured = any((folder / name).is_file() for name in ("build.ninja", "Makefile"))
    if is_configured and record.is_file() and record.read_bytes() == wanted:
        return False
    shutil.rmtree(folder, ignore_errors=True)
    record.write_bytes(wanted)
    return True


def succeeds(command: process.Arguments, log: Path) -> bool:
    """Run CMake, or a program that runs it. CMake 4 needs the policy variable for a project that asks for below 3.5."""
    environment = {"CMAKE_POLICY_VERSION_MINIMUM": "3.5", **os.environ, "SOURCE_DATE_EPOCH": _FIXED_DATE}
    with (
        working("building with the SDK"),
        open(log, "ab") as stream,
        process.start(command, stdout=stream, env=environment) as program,
    ):
        return program.wait() == 0


def failure(log: Path) -> ToolError:
    lines = [line.strip() for line in read_output(log).splitlines() if line.strip()]
    first = next((at for at, line in enumerate(lines) if _ERROR.search(line)), max(0, len(lines) - _ERRORS_SHOWN))
    return ToolError("the SDK's build failed", details=lines[first : first + _ERRORS_SHOWN])
