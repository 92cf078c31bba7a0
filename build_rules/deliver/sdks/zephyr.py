"""Builds with `west`. Files and options follow Zephyr 4, and comments name its source files."""

import functools
import os
import re
import shlex
import shutil
from pathlib import Path

from build_rules.base.errors import EdgeError, ToolError
from build_rules.base.text import read_output
from build_rules.deliver.sdks import application
from build_rules.deliver.sdks.application import Job, Plan, Products
from build_rules.deliver.sdks.settings import Settings
from build_rules.project.document import Document
from build_rules.project.firmware import firmware_folder
from build_rules.tools import process


class _Zephyr:
    title = "Zephyr"
    map_folder = "zephyr"

    def plan(self, job: Job) -> Plan:
        """West reruns CMake whenever it gets CMake options (scripts/west_commands/build.py), so pass them only once."""
        if not (west := shutil.which("west")):
            fix = "activate the Python environment that has it; or take the library from the export task"
            raise EdgeError('sdk = "zephyr" needs west, which is not on PATH', fix=fix)
        # cmake/modules/zephyr_module.cmake merges this with the application's own list.
        definitions = {"EXTRA_ZEPHYR_MODULES": ";".join(folder.as_posix() for folder in job.modules)}
        for name in ("EXTRA_CFLAGS", "EXTRA_CXXFLAGS", "EXTRA_AFLAGS"):
            definitions[name] = f"{os.environ.get(name, '')} {_prefix_maps(job)}".strip()
        definitions |= {f"CONFIG_{symbol}": "y" for symbol in job.settings.memory_choices}
        if job.settings.psram:
            definitions["CONFIG_ESP_SPIRAM"] = "y"
        board = job.settings.board or _default_board(job.settings, west)
        again = [west, "build", "-b", board, "-d", str(job.build), "--no-sysbuild", "-p", "never", str(job.app)]
        first = [*again, "--", *(f"-D{name}={value}" for name, value in definitions.items())]
        unused = ["Zephyr's devicetree sets the clock, and not the target's `cpu_mhz`"] * bool(job.settings.cpu_mhz)
        return Plan(first, again, os.environ.get("ZEPHYR_BASE", ""), tuple(unused))

    def check(self, job: Job, log: str) -> None:
        if 'unknown command "build"' in log:
            fix = "put the project within your Zephyr workspace, or set ZEPHYR_BASE to the workspace's zephyr folder"
            raise EdgeError("west finds no workspace here", fix=fix)
        chip = job.settings.chip
        if (soc := _found(r'^CONFIG_SOC="(\w+)"', job.build / "zephyr" / ".config")) not in ("", chip):
            what = f"{job.settings.board or 'the Zephyr board'} has an {soc}, and the target's board an {chip}"
            raise EdgeError(what, where=job.settings.file, fix="change `sdk_board` or `board`")

    def library(self, job: Job) -> str:
        """If two modules have the same name, Zephyr uses the later one (scripts/zephyr_module.py)."""
        return _found(rf'^"{job.settings.library}":"(.*)":', job.build / "zephyr_modules.txt")

    def products(self, job: Job) -> Products:
        """Return what `west flash` would write (cmake/flash/CMakeLists.txt, soc/espressif/common/CMakeLists.txt)."""
        folder = job.build / "zephyr"
        runners = folder / "runners.yaml"
        elf, image = (_found(rf"^ +{kind}_file: (.+)", runners) for kind in ("elf", "bin"))
        if not (elf and image and (address := _found(r"--esp-app-address=(0x[0-9a-fA-F]+|0\b|[1-9]\d*)", runners))):
            what = "the build names no ELF file, binary or --esp-app-address to flash"
            raise ToolError(what, where=str(runners), fix="choose an Espressif board, and keep CONFIG_BUILD_OUTPUT_BIN")
        return Products(folder / elf, {int(address, 0): folder / image}, folder / image)

    def version(self, job: Job) -> str:
        return _found(r'KERNEL_VERSION_STRING\s+"(.*)"', job.build / "zephyr/include/generated/zephyr/version.h")


def _prefix_maps(job: Job) -> str:
    """Return flags that keep folders' paths out of the ELF file. If several flags match a path, GCC uses the last."""
    project = Path.cwd()
    names = {folder: f"module-{index}" for index, folder in enumerate(job.modules)} | {job.app: "app"}
    names = {folder: name for folder, name in names.items() if not folder.is_relative_to(project)} | {project: "."}
    return shlex.join(f"-ffile-prefix-map={folder.as_posix()}={names[folder]}" for folder in sorted(names))


def _default_board(settings: Settings, west: str) -> str:
    """Return the name that the installed Zephyr has for the chip's usual board."""
    names = Document(firmware_folder("sdks/zephyr") / "boards.toml").data
    board, installed = names.get(settings.chip), _installed_version(west)
    earlier = {tuple(map(int, version.split("."))): each for version, each in names.get("before", {}).items()}
    for version in sorted(earlier, reverse=True):
        if installed and installed < version:
            board = earlier[version].get(settings.chip, board)
    if not board:
        fix = "set `sdk_board` to a name from `west boards`"
        raise EdgeError(f"no Zephyr board is known for the {settings.chip}", where=settings.file, fix=fix)
    return str(board)


def _installed_version(west: str) -> tuple[int, ...]:
    """Return the major and minor version of the Zephyr that west will use. It is empty if west has no workspace.

    The order of the choices is that of set_zephyr_base in west's src/west/app/main.py.
    """

    def ask(*words: str) -> str:
        with process.start([west, *words], stderr=process.NOTHING) as program:
            return os.fsdecode(program.communicate()[0]).strip()

    base = os.environ.get("ZEPHYR_BASE")
    if not base or ask("config", "zephyr.base-prefer") == "configfile":
        base = os.path.join(ask("topdir"), ask("config", "zephyr.base") or "zephyr")
    numbers = (_found(rf"^VERSION_{part} *= *(\d+)", Path(base, "VERSION")) for part in ("MAJOR", "MINOR"))
    return tuple(int(number) for number in numbers if number)


def _found(pattern: str, file: Path) -> str:
    match = re.search(pattern, read_output(file), re.MULTILINE) if file.is_file() else None
    return match[1].strip() if match else ""


ZEPHYR = _Zephyr()
build = functools.partial(application.build, ZEPHYR)
