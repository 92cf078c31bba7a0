"""The actions that compile the parts of a firmware, each into a folder of objects."""

import shlex
import shutil
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from build_rules.base.dotted import Dotted, load
from build_rules.base.result import Result
from build_rules.platforms.memory.layout import GUARD_BYTES
from build_rules.platforms.toolchain import configure, gcc
from build_rules.platforms.toolchain.app import compile_folder, compile_with_library, staging_flags
from build_rules.project.board import Uart

_OWN_CODE = ("-Os", "-Wall", "-Wextra")
_USERS_CODE = ("-O2", "-Wall", "-ffp-contract=off")
_GUARD = Path(__file__).with_name("guard.S.j2")
# The link step assembles this file, because it knows the sizes of the heap and the stack.
RESERVE = "edge_reserve.S"


def compile_model(*, files: list[Path], objects: Path, toolchain: str, flags: str, model_flags: str) -> None:
    """Compile a model's code and weights, and the guard bytes on both sides of its arena."""
    files = [gcc.plain_path(file) for file in files]
    folders = dict.fromkeys(file.parent for file in files)
    own_flags = ["-DEDGE_PROFILE", *shlex.split(model_flags), *gcc.search("-iquote", folders)]
    for source in files:
        if source.suffix in (".c", ".S"):
            gcc.compile_file(toolchain, flags, source, objects / f"{source.name}.o", own_flags)
        if source.suffix == ".c":
            for side in ("before", "past"):  # Objects are linked in name order, which puts P.c.o between these two.
                guard = Path("guards", f"{source.name}.{side}.S")
                configure.render(_GUARD, guard, prefix=source.stem, side=side, size=GUARD_BYTES)
                gcc.compile_file(toolchain, flags, guard, objects / f"{guard.stem}.o", [])


def compile_again(
    *, compiler: Dotted, drafts: list[Path], finals: list[Path], drafted: Path, objects: Path, **arguments: Any
) -> None:
    """Copy the objects in `drafted`, which were compiled from `drafts`. If `finals` differ, call `compiler` instead."""
    if all(draft.read_bytes() == final.read_bytes() for draft, final in zip(drafts, finals, strict=True)):
        shutil.copytree(drafted, objects, dirs_exist_ok=True)
    else:
        load(compiler)(objects=objects, **arguments)


def compile_runtime(
    *,
    runtime: Path,
    board: Path,
    objects: Path,
    toolchain: str,
    flags: str,
    uart: Uart,
    cpu_mhz: int,
    baud: int,
    file: str,
    flash: tuple[str, int] | None = None,
    shared: Sequence[Path] = (),
) -> Result:
    """Compile the runtime and the board's own code. `flash` is a mode and a clock, if the start-up code sets them."""
    configure.check_baud(uart, cpu_mhz, baud, file)
    own_flags = [*_OWN_CODE, f"-DEDGE_CPU_MHZ={cpu_mhz}", f"-DEDGE_BAUD={baud}", *_runtime_headers(runtime)]
    if flash:
        own_flags += [f"-DEDGE_FLASH_MODE=EDGE_FLASH_{flash[0].upper()}", f"-DEDGE_FLASH_MHZ={flash[1]}"]
    compiler = partial(gcc.compile_file, toolchain, flags, flags=own_flags)
    # The board's code gets -O2, because a model may call its helpers for every multiplication.
    board_compiler = partial(compiler, flags=[*own_flags, "-O2", *gcc.search("-iquote", [board, *shared])])
    # A file of the board's own replaces a shared one of the same name.
    sources = {file.relative_to(folder): file for folder in (*shared, board) for file in gcc.sources_in(folder)}
    sources.pop(Path(RESERVE), None)
    warnings = tuple(
        line for name, file in sources.items() for line in board_compiler(file, objects / f"board/{name}.o")
    )
    return Result(warnings=warnings + compile_folder(compiler, runtime, objects, RESERVE))


def compile_builtin_app(
    *,
    app: Path,
    runtime: Path,
    headers: list[Path],
    descriptions: list[Path],
    selftests: list[Path],
    objects: Path,
    toolchain: str,
    flags: str,
) -> Result:
    """Compile the built-in app for these models. The three lists have one entry for each model."""
    generated = Path("generated")
    prefixes = [header.stem for header in headers]
    configure.write_model_table(
        app, dict(zip(prefixes, descriptions, strict=True)), dict(zip(prefixes, selftests, strict=True)), generated
    )
    own_flags = [*_OWN_CODE, *_runtime_headers(runtime), *gcc.search("-iquote", [app, generated, headers[0].parent])]
    compiler = partial(gcc.compile_file, toolchain, flags, flags=own_flags)
    return Result(warnings=compile_folder(compiler, app, objects) + compile_folder(compiler, generated, objects))


def compile_app(
    *, app: Path, include: list[Path], runtime: Path, headers: list[Path], objects: Path, toolchain: str, flags: str
) -> Result:
    # For a model called math, "math.h" must find its header and <math.h> the C library's. That takes two
    # copies of the headers, because GCC ignores a folder that is named a second time.
    last_resort = Path("generated")
    last_resort.mkdir(exist_ok=True)
    for header in headers:
        shutil.copy(header, last_resort)
    own_flags = [
        *_USERS_CODE,
        *gcc.search("-I", [app, *include]),
        *_runtime_headers(runtime),
        *gcc.search("-iquote", [headers[0].parent]),
        *gcc.search("-idirafter", [last_resort]),
        *staging_flags([app, *include]),
    ]
    compiler = partial(gcc.compile_file, toolchain, flags, flags=own_flags)
    return compile_with_library(compiler, partial(gcc.archive, toolchain), app, include, objects)


def _runtime_headers(runtime: Path) -> list[str]:
    return ["-I", str(runtime), "-isystem", str(runtime / "cxx")]
