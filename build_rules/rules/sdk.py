"""The steps that have a vendor's SDK build the firmware."""

from collections.abc import Iterator
from pathlib import Path

from build_rules.deliver.sdks.settings import Settings
from build_rules.engine.step import Input, Step, normalise
from build_rules.project.firmware import firmware_folder
from build_rules.project.sdks import SDKS
from build_rules.project.target import Target
from build_rules.rules.export import library_name
from build_rules.rules.sources import inputs_of
from build_rules.tools.programs import Program

_DOC = "Compile and link a target's firmware"
_CMAKE = Program("cmake", packages=("cmake", "make"))
# What doit, the SDKs and Python leave among an app's sources. It is known by its name, or by a file inside it.
_LEFT_BY_TOOLS = (".git", "__pycache__", "build", "dist", "managed_components", "sdkconfig.old")
_MARKS_OF_TOOLS = ("CMakeCache.txt", "pyvenv.cfg")


def sdk_steps(target: Target) -> Iterator[Step]:
    """Have the SDK link the firmware that ships. The harness for `verify` and `infer` is built without it."""
    if target.sdk_owns_layout:
        yield from (_application(target), _image(target))
    elif target.sdk is not None:
        yield _with_plain_app(target)


def _application(target: Target) -> Step:
    """Build an app that is a project of the SDK. It uses the models as the library that `export:T` writes."""
    settings = Settings(
        sdk=str(target.sdk),
        file=target.file,
        folder=target.output("sdk").as_posix(),
        app=target.app.path.as_posix() if target.app else None,
        library=library_name(target),
        chip=target.board.chip.name,
        board=target.sdk_board,
        cpu_mhz=None if target.cpu_mhz_is_default else target.cpu_mhz,
        flash_mode=target.flash_mode,
        flash_mhz=target.flash_mhz,
        flash_size=target.flash_size,
        psram=target.memory.arena_section == "psram",
        octal_psram=target.memory.octal_psram,
        chip_has_psram=target.board.chip.psram,
    )
    return Step(
        name=f"firmware:{target.name}",
        doc=_DOC,
        action=SDKS[settings.sdk].build,
        inputs={
            "export": target.output("export"),
            "sources": [Input(path, origin=app.origin) for app in [target.app] if app for path in _sources(app.path)],
            "include": inputs_of(*target.include),
            "partitions": inputs_of(target.partitions),
        },
        outputs={
            "elf": target.output("firmware.elf"),
            "map_file": target.output("firmware.map"),
            "linked": f"{target.output('linked')}/",
        },
        options={"settings": settings},
        external=True,
    )


def _sources(folder: Path) -> list[Path]:
    """List an app's folder without what tools have left there. It may be the project's folder, or contain it."""
    entries = sorted(folder.iterdir()) if folder.is_dir() else []
    project = Path.cwd()
    kept = [entry for entry in entries if not _is_left_by_a_tool(entry)]
    if kept == entries and not project.is_relative_to(folder.absolute()):
        return [folder]
    return [
        path
        for entry in kept
        if entry.exists()
        for path in (_sources(Path(normalise(entry))) if project.is_relative_to(entry.absolute()) else [entry])
    ]


def _is_left_by_a_tool(entry: Path) -> bool:
    if entry.name in _LEFT_BY_TOOLS or entry.name.startswith(".doit.db"):
        return True
    return entry.is_dir() and (entry.name.startswith(".") or any((entry / mark).exists() for mark in _MARKS_OF_TOOLS))


def _image(target: Target) -> Step:
    return Step(
        name=f"image:{target.name}",
        doc="Pack a target's firmware for flashing",
        action="build_rules.deliver.sdks.image:make_image",
        inputs={"linked": target.output("linked"), "memory": target.output("memory.json")},
        outputs={
            "whole": target.output("firmware.bin"),
            "manifest": target.output("image.json"),
            "parts": f"{target.output('parts')}/",
        },
        options={"flash_size": target.flash_size, "file": target.file},
    )


def _with_plain_app(target: Target) -> Step:
    """Build the built-in app, or an app with a plain `main`, with an SDK that keeps the board's memory layout."""
    app = inputs_of(target.app, *target.include)
    return Step(
        name=f"firmware:{target.name}",
        doc=_DOC,
        action=SDKS[str(target.sdk)].build,
        inputs={
            "kmodels": [model.deployed for model in target.models],
            "exported": [model.exported for model in target.models],
            "selftests": [] if app else [model.selftest for model in target.models],
            "app": app,
            "port": firmware_folder(f"sdks/{target.sdk}"),
            "runtime": firmware_folder("runtime"),
            "builtin": firmware_folder("apps/builtin"),
        },
        outputs={"elf": target.output("firmware.elf"), "map_file": target.output("firmware.map")},
        options={
            "preprocessing": {model.name: model.processing for model in target.models},
            "folder": target.output("sdk").as_posix(),
            "cpu_mhz": target.cpu_mhz,
            "baud": target.baud,
        },
        tools=[_CMAKE],
        external=True,
    )
