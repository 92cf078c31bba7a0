"""The action of `firmware:T` with `sdk = "kendryte"`: a project for kendryte-standalone-sdk, and its build.

The project lies outside the SDK, and nothing is written there.
"""

import os
import re
import shutil
import tempfile
from pathlib import Path

import msgspec

from build_rules.base.errors import EdgeError
from build_rules.base.result import Result
from build_rules.base.signature import KmodelInterface, ModelCode, c_prefix
from build_rules.base.text import read_output
from build_rules.compiler.processing.table import processing_in_c
from build_rules.deliver.sdks import cmake
from build_rules.model.c_interface.model_files import check_names, write_model
from build_rules.model.convert.kmodel.container import read_kmodel
from build_rules.model.convert.kmodel.kpu_layer import ACTIVATION_ALIGNMENT
from build_rules.platforms.toolchain import configure, elf_file, gcc
from build_rules.platforms.toolchain.app import library_sources
from build_rules.project.model import Preprocessing

_SDK, _TOOLCHAIN = "DOIT_EDGE_KENDRYTE_SDK", "DOIT_EDGE_KENDRYTE_TOOLCHAIN"
_RUNTIME = "1.9.0"  # The nncase runtime must have the version of the compiler in tools/locks/nncase.in.
_RUNTIME_FOLDER = Path("lib/nncase/v1")
# This advice follows docs/USAGE_EN.md of nncase 1.9.
_INSTALL = f"unpack the K210 runtime archive of github.com/kendryte/nncase/releases/tag/v{_RUNTIME} into"
_SHARED = ("edge.h", "edge_board.h", "edge_console.h", "edge_console.c")


def build(
    *,
    kmodels: list[Path],
    exported: list[Path],
    selftests: list[Path],
    app: list[Path],
    port: Path,
    runtime: Path,
    builtin: Path,
    elf: Path,
    map_file: Path,
    preprocessing: dict[str, Preprocessing],
    folder: str,
    cpu_mhz: int,
    baud: int,
    log: Path,
) -> Result:
    """`app` is the app's folder and then those of `include`, or empty for the built-in app."""
    sdk, home = _find_sdk(), Path(folder)
    version = _check_runtime(sdk)
    _check_names(list(preprocessing), sdk)
    project, built = home / "project", home / "build"
    with tempfile.TemporaryDirectory() as name:
        fresh = Path(name)
        models = zip(preprocessing.items(), kmodels, exported, strict=True)
        heap = sum(_write_model(*declared, kmodel, source, port, fresh) for declared, kmodel, source in models)
        shared = [*(runtime / file for file in _SHARED), port / "edge_sdk.c"]
        if not app:
            shared += builtin.glob("*.[ch]")
            descriptions = {prefix: fresh / f"{prefix}.json" for prefix in map(c_prefix, preprocessing)}
            configure.write_model_table(builtin, descriptions, dict(zip(descriptions, selftests, strict=True)), fresh)
        for file in shared:
            shutil.copy(file, fresh)
        _write_project(port, fresh, app, cpu_mhz, baud)
        cmake.mirror(fresh, project)

    _run_cmake(project, built, sdk, log)

    stamped = Path(shutil.copyfile(built / "firmware", home / "firmware.elf"))
    build_id = elf_file.stamp(stamped)
    os.replace(stamped, elf)
    shutil.copyfile(built / "firmware.map", map_file)
    return Result(
        f"build {build_id}, by the Kendryte SDK with nncase runtime {version}\n"
        f"that runtime takes {heap:,} bytes or more from the heap, which the memory table does not show"
    )


def _run_cmake(project: Path, built: Path, sdk: Path, log: Path) -> None:
    first = ["cmake", "-S", str(project), "-B", str(built), f"-DEDGE_SDK={sdk.as_posix()}"]
    if toolchain := os.environ.get(_TOOLCHAIN):
        first.append(f"-DTOOLCHAIN={Path(toolchain).expanduser().absolute().as_posix()}")
    make = ["cmake", "--build", str(built), "--parallel", str(os.cpu_count() or 1)]
    for command in [first, make] if cmake.clear_if_stale(built, [os.getcwd(), *first]) else [make]:
        if not cmake.succeeds(command, log):
            raise cmake.failure(log)


def _find_sdk() -> Path:
    fix = f"clone github.com/kendryte/kendryte-standalone-sdk (its `develop` branch), and set {_SDK} to that folder"
    if not (chosen := os.environ.get(_SDK)):
        raise EdgeError(f'sdk = "kendryte" needs the SDK, and {_SDK} is not set', fix=fix)
    sdk = Path(chosen).expanduser().absolute()
    if not (sdk / "cmake" / "common.cmake").is_file():
        raise EdgeError(f"{sdk} is not the SDK: it has no cmake/common.cmake", where=_SDK, fix=fix)
    if not (sdk / _RUNTIME_FOLDER).is_dir():
        raise EdgeError(f"this SDK is too old for a version 5 kmodel: it has no {_RUNTIME_FOLDER}", where=_SDK, fix=fix)
    return sdk


def _check_runtime(sdk: Path) -> str:
    """Require the matching runtime. Another version would load the kmodel without an error, and then misread it."""
    header = sdk / _RUNTIME_FOLDER / "include" / "nncase" / "version.h"
    text = read_output(header) if header.is_file() else ""
    found = re.search(r'#\s*define\s+NNCASE_VERSION\s+"([^"]*)"', text)
    if not found or found[1] != _RUNTIME:
        has = f"nncase runtime {found[1]}" if found else "no nncase runtime with a version header"
        what = f"the SDK has {has}, and the kmodel needs {_RUNTIME}"
        raise EdgeError(what, where=str(header), fix=f"{_INSTALL} {sdk / _RUNTIME_FOLDER}")
    return found[1]


def _check_names(names: list[str], sdk: Path) -> None:
    """Refuse a model whose header has the name of an SDK header. All the SDK's folders are on the include path."""
    check_names(names)
    taken = {header.stem: header for header in (sdk / "lib").rglob("*.h")}
    for name in names:
        if header := taken.get(c_prefix(name)):
            raise EdgeError(f'the header of the model "{name}" would clash with {header}', fix="rename the model")


def _write_model(name: str, declared: Preprocessing, kmodel: Path, source: Path, port: Path, folder: Path) -> int:
    """Write the model's C files, and return the bytes of heap that it needs."""
    interface = msgspec.json.decode(kmodel.with_name(f"{kmodel.name}.json").read_bytes(), type=KmodelInterface)
    if len(interface.inputs) != 1:
        what = f"{name} has {len(interface.inputs)} inputs, and the SDK's kpu_run_kmodel takes one"
        raise EdgeError(what, where=declared.file, fix="remove `sdk` from the target, or join the inputs")
    content = kmodel.read_bytes()
    code = ModelCode(name, interface.inputs, interface.outputs, interface.inputs[0].bytes, len(content))
    write_model(
        code,
        folder,
        templates=port,
        context={},
        weights=content,
        weight_alignment=ACTIVATION_ALIGNMENT,
        processing=processing_in_c(code, source, declared),
    )
    return sum(module.data_bytes for module in read_kmodel(content).modules) + sum(each.bytes for each in code.outputs)


def _write_project(port: Path, folder: Path, app: list[Path], cpu_mhz: int, baud: int) -> None:
    own = gcc.sources_in(app[0]) if app else []
    library = library_sources(app[0], app[1:]) if app else []
    configure.render(
        port / "CMakeLists.txt.j2",
        folder / "CMakeLists.txt",
        generated=[source.name for source in gcc.sources_in(folder)],
        binaries=sorted(file.name for file in folder.glob("*.bin")),
        app=list(map(cmake.quote, own)),
        library=list(map(cmake.quote, library)),
        folders=list(map(cmake.quote, app)),
        cpu_mhz=cpu_mhz,
        baud=baud,
    )
