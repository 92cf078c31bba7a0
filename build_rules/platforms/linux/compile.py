"""The actions that compile the parts of a Linux program, each into a folder of objects."""

import re
import shutil
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from build_rules.base.errors import EdgeError, ToolError
from build_rules.base.result import Result
from build_rules.model.c_interface.picture_header import PICTURE_CODE
from build_rules.platforms.linux import model_table
from build_rules.platforms.linux.board_root import prepared_root, real_platform
from build_rules.platforms.linux.compiler import compile_file, search
from build_rules.platforms.linux.decoders import Libpng, decoders
from build_rules.platforms.linux.elf import require_arch
from build_rules.platforms.linux.libraries import USERS_OWN
from build_rules.platforms.linux.needs import Needs, read_needs, write_needs
from build_rules.platforms.linux.runtime import Kit, Runtime
from build_rules.platforms.toolchain.app import compile_folder, compile_with_library, staging_flags
from build_rules.project.linux import Platform
from build_rules.project.model import Preprocessing
from build_rules.tools import identity, zig

# Fused multiply-add is off, so that resizing a picture rounds as it does on the host.
_OWN_CODE = ("-Wall", "-Wextra", "-ffp-contract=off")
# Zig defines NDEBUG with -O2, which would drop the user's asserts. Line tables let the linker name the line of an
# error; it strips them from the program.
_USERS_CODE = ("-Wall", "-UNDEBUG", "-gline-tables-only", "-Wno-date-time")
_SHARED = re.compile(r".+\.so(\.\d+)*")


def compile_models(
    *, codegen: Path, runtime: Path, objects: Path, platform: Platform, runtimes: list[Runtime], kits: list[Kit]
) -> Result:
    """Compile a backend's generated code.

    Its prebuilt objects and its list of libraries are copied to `objects` too.
    """
    headers = [*map(_include_folder, runtimes), *(Path(identity.prepared[kit.name][0], kit.include) for kit in kits)]
    flags = [*search("-I", [codegen, runtime]), *search("-isystem", headers)]
    for ready in sorted(codegen.glob("*.o")):
        shutil.copyfile(ready, objects / ready.name)
    write_needs(read_needs(codegen), objects)
    return _compile_folder(platform, codegen, objects, flags)


def compile_own(*, folder: Path, runtime: Path, objects: Path, platform: Platform, flags: Sequence[str] = ()) -> Result:
    """Compile a folder of firmware/linux/."""
    flags = [*_OWN_CODE, f"-DEDGE_CORES={platform.cores}", *search("-I", [runtime]), *flags]
    return _compile_folder(platform, folder, objects, flags)


def compile_builtin(*, folder: Path, runtime: Path, objects: Path, platform: Platform) -> Result:
    """Compile the part of the built-in program that is the same for all models, and add its picture decoders."""
    libraries = decoders(platform.arch)
    write_needs(Needs(runtimes=tuple(each.name for each in libraries)), objects)
    shutil.copytree(Libpng(platform.arch).path(), objects / "libpng")
    flags = search("-isystem", (_include_folder(each) for each in libraries if each.headers))
    # A source may read only what lies in the scratch folder, or belongs to a tool.
    flags += search("-iquote", [shutil.copytree(PICTURE_CODE, Path("_picture_code"))])
    return compile_own(folder=folder, runtime=runtime, objects=objects, platform=platform, flags=flags)


def _include_folder(runtime: Runtime) -> Path:
    return Path(identity.prepared[runtime.name][0], "include")


def compile_table(
    *,
    builtin: Path,
    headers: list[Path],
    descriptions: list[Path],
    selftests: list[Path],
    exported: list[Path],
    objects: Path,
    data: Path,
    platform: Platform,
    preprocessing: list[Preprocessing],
) -> Result:
    """Compile the built-in program's table of models, and write its `data`. The lists have an entry for each model."""
    generated = Path("generated")
    models = [
        model_table.describe(*each, data) for each in zip(descriptions, selftests, exported, preprocessing, strict=True)
    ]
    model_table.write(models, builtin / "edge_models.c.j2", generated / "edge_models.c")
    flags = [*_OWN_CODE, *search("-iquote", [builtin, headers[0].parent])]
    return _compile_folder(platform, generated, objects, flags)


def compile_app(
    *, app: Path, include: list[Path], runtime: Path, headers: list[Path], objects: Path, platform: Platform
) -> Result:
    root, platform = prepared_root(platform.arch), real_platform(platform)
    flags = [
        *_USERS_CODE,
        *search("-I", [app, *include, runtime]),
        *search("-iquote", [headers[0].parent]),
        *search("-idirafter", [headers[0].parent, *(root.header_folders() if root else [])]),
        *staging_flags([app, *include]),
    ]
    compiler = partial(compile_file, platform, flags=flags, cxx_headers=root.cxx_header_folders() if root else [])
    result = compile_with_library(compiler, _archive, app, include, objects)
    _copy_libraries([app, *include], objects, platform)
    return result


def _archive(made: Path, members: Sequence[Path]) -> None:
    code, output = zig.run(["ar", "rcsD", made, *members])
    if code != 0:
        raise ToolError("ar failed", details=output.splitlines())


def _copy_libraries(folders: Sequence[Path], objects: Path, platform: Platform) -> None:
    """Copy the user's archives and shared libraries to `objects`. Both are linked; shared ones are also bundled."""
    files = {file: None for folder in folders for file in sorted(folder.rglob("*")) if file.is_file()}
    for number, file in enumerate(files):
        if file.suffix == ".a":
            shutil.copyfile(file, objects / f"{number}-{file.name}")
        elif _SHARED.fullmatch(file.name):
            elf = require_arch(file, platform.arch, fix=f"replace it with a build for {platform.arch}, or remove it")
            copy = objects / USERS_OWN / Path(elf.soname).name
            if copy.exists() and copy.read_bytes() != file.read_bytes():
                what = f"another of the app's libraries is called {elf.soname} too"
                raise EdgeError(what, where=file.as_posix(), fix="remove one of the two")
            copy.parent.mkdir(exist_ok=True)
            shutil.copyfile(file, copy)


def _compile_folder(platform: Platform, folder: Path, objects: Path, flags: Sequence[str]) -> Result:
    return Result(warnings=compile_folder(partial(compile_file, real_platform(platform), flags=flags), folder, objects))
