"""Builds with `idf.py`. Files, keys and options follow ESP-IDF 5.5.1, and comments name its source files."""

import functools
import os
import shutil
from pathlib import Path

import msgspec

from build_rules.base.errors import EdgeError, ToolError
from build_rules.base.text import path_to_text
from build_rules.deliver.sdks import application
from build_rules.deliver.sdks.application import Job, Plan, Products

_MEGABYTE = 1 << 20


class _Description(msgspec.Struct):
    """tools/cmake/project_description.json.in"""

    app_elf: str = ""
    git_revision: str = ""
    build_components: list[str] | None = None
    build_component_paths: list[str] = []


class _Entry(msgspec.Struct):
    file: str


class _FlasherArguments(msgspec.Struct):
    """components/esptool_py/flasher_args.json.in"""

    flash_files: dict[str, str]
    app: _Entry
    table: _Entry | None = msgspec.field(default=None, name="partition-table")


class _EspIdf:
    title = "ESP-IDF"
    map_folder = "."

    def plan(self, job: Job) -> Plan:
        """The options are those of tools/idf_py_actions/core_ext.py, and the variables of tools/cmake/project.cmake."""
        definitions = {
            "IDF_TARGET": job.settings.chip,
            "EXTRA_COMPONENT_DIRS": ";".join(folder.as_posix() for folder in job.modules),
        }
        defaults: list[Path] = []
        warnings = []
        if (job.app / "sdkconfig").is_file():
            chosen = {key: getattr(job.settings, key) for key in ("cpu_mhz", "flash_mode", "flash_mhz")}
            chosen |= {"partitions": job.partitions, "psram_mode": job.settings.octal_psram}
            warnings = [f"{job.app / 'sdkconfig'} overrides the target's `{key}`" for key in chosen if chosen[key]]
        else:
            defaults = [_write_defaults(job), *_apps_defaults(job.app)]
            definitions["SDKCONFIG"] = (job.build / "sdkconfig").as_posix()
            definitions["SDKCONFIG_DEFAULTS"] = ";".join(file.as_posix() for file in defaults)
        # ESP-IDF reads each defaults file, and its variant FILE.CHIP, only while there is no sdkconfig.
        read_once = [Path(f"{file}{end}") for file in defaults for end in ("", f".{definitions['IDF_TARGET']}")]
        contents = [file.read_bytes().hex() for file in read_once if file.is_file()]
        command = [*_idf_py(), "-C", str(job.app), "-B", str(job.build)]
        command += [*(f"-D{name}={value}" for name, value in definitions.items()), "build"]
        return Plan(command, command, "\n".join([os.environ.get("IDF_PATH", ""), *contents]), tuple(warnings))

    def check(self, job: Job, log: str) -> None:
        name, components = job.modules[0].name, _description(job).build_components
        if f"Failed to resolve component '{name}'" in log or (components is not None and name not in components):
            raise EdgeError(
                f"the project leaves out the models' component, {name}",
                where=str(job.app / "CMakeLists.txt"),
                fix=f"extend EXTRA_COMPONENT_DIRS with list(APPEND), not set(); in a minimal build, add {name} to "
                "main's PRIV_REQUIRES",
            )

    def library(self, job: Job) -> str:
        """A component in the app's components/ overrides ours (docs/en/api-guides/build-system.rst)."""
        paths = _description(job).build_component_paths
        return next((path for path in paths if Path(path).name == job.settings.library), "")

    def products(self, job: Job) -> Products:
        file = job.build / "flasher_args.json"
        try:
            listed = msgspec.json.decode(file.read_bytes(), type=_FlasherArguments)
            parts = {int(offset, 0): job.build / name for offset, name in listed.flash_files.items()}
        except (OSError, ValueError, msgspec.DecodeError) as error:
            raise ToolError(f"the build did not list what to flash: {error}", where=str(file)) from None
        app = job.build / listed.app.file
        elf = job.build / (_description(job).app_elf or app.with_suffix(".elf"))
        return Products(elf, parts, app, job.build / listed.table.file if listed.table else None)

    def version(self, job: Job) -> str:
        return _description(job).git_revision.removeprefix("v")


def _idf_py() -> list[str]:
    """Return the command that runs idf.py with ESP-IDF's own Python, which our virtual environment hides on PATH."""
    in_sdk = Path(os.environ.get("IDF_PATH", ""), "tools", "idf.py")
    script = str(in_sdk) if os.environ.get("IDF_PATH") and in_sdk.is_file() else shutil.which("idf.py")
    if not script:
        fix = "install ESP-IDF, and run its export.sh in this shell; or take the library from the export task"
        raise EdgeError('sdk = "esp-idf" needs idf.py, which is in neither IDF_PATH nor PATH', fix=fix)
    home = os.environ.get("IDF_PYTHON_ENV_PATH")
    pythons = [Path(home, name) for name in ("bin/python", "Scripts/python.exe")] if home else []
    return [*(str(python) for python in pythons if python.is_file()), script]


def _write_defaults(job: Job) -> Path:
    target = job.settings
    settings = {"APP_REPRODUCIBLE_BUILD": "y", f"ESPTOOLPY_FLASHSIZE_{target.flash_size // _MEGABYTE}MB": "y"}
    if target.cpu_mhz:
        settings[f"ESP_DEFAULT_CPU_FREQ_MHZ_{target.cpu_mhz}"] = "y"
    settings |= dict.fromkeys(target.memory_choices, "y")
    if target.psram:
        settings |= {"SPIRAM": "y", "SPIRAM_ALLOW_BSS_SEG_EXTERNAL_MEMORY": "y"}
    if job.partitions:
        path = path_to_text(job.partitions).replace("\\", "\\\\").replace('"', '\\"')
        settings |= {"PARTITION_TABLE_CUSTOM": "y", "PARTITION_TABLE_CUSTOM_FILENAME": f'"{path}"'}
    file, text = job.home / "sdkconfig.defaults", "".join(f"CONFIG_{key}={value}\n" for key, value in settings.items())
    if not file.is_file() or file.read_bytes() != text.encode():
        file.write_bytes(text.encode())
    return file


def _apps_defaults(app: Path) -> list[Path]:
    if named := os.environ.get("SDKCONFIG_DEFAULTS"):
        return [app / name for name in named.split(";") if name]
    return [file for file in [app / "sdkconfig.defaults"] if file.is_file()]


def _description(job: Job) -> _Description:
    try:
        return msgspec.json.decode((job.build / "project_description.json").read_bytes(), type=_Description)
    except (OSError, msgspec.DecodeError):
        return _Description()  # The project could not be configured, and the log says why.


build = functools.partial(application.build, _EspIdf())
