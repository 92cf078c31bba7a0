"""An ESP32-S3 target's export, as ESP-IDF and Arduino compile it. sdkconfig.h is a mock."""

import re

import pytest

from tests.compiler.host import run_tool
from tests.firmware.workshop import shared_workshop
from tests.projects import Project

pytestmark = pytest.mark.slow

CONFIG = "#define CONFIG_IDF_TARGET_ESP32S3 1\n#define CONFIG_SPIRAM_ALLOW_BSS_SEG_EXTERNAL_MEMORY 1\n"


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("export") / "project").add_example()
    project.write("targets/t.toml", 'board = "esp32s3"\nmodels = ["digits"]')
    project.doit("export:t")
    return project / "build/t/export"


def compiled(library, folder, *flags, config=CONFIG):
    (folder / "sdkconfig.h").write_text(config)
    gcc = ["xtensa-lx106-elf-gcc", "-mlongcalls", "-Wall", "-Wextra", "-Werror", "-I.", "-DESP_PLATFORM"]
    return run_tool(*gcc, *flags, "-S", library / "src/digits.c", "-o-", cwd=folder)


@pytest.mark.parametrize("level", ["-O0", "-Og", "-Os"])
def test_the_vector_kernels_compile_for_the_windowed_abi_with_the_arena_in_psram(library, tmp_path, level):
    assembly = compiled(library, tmp_path, "-mabi=windowed", "-DEDGE_FLAGS_GIVEN", "-DEDGE_ARENA_IN_PSRAM", level)
    assert all(word in assembly for word in ("retw", "edge_without_vectors", ".ext_ram.bss.digits"))


@pytest.mark.parametrize(
    ("flag", "chip", "on"),
    [
        ("-DARDUINO", "ESP32S3", True),
        ("-DARDUINO", "ESP32", False),
        ("-DEDGE_PORTABLE", "ESP32S3", False),
        ("-D__ZEPHYR__", "ESP32S3", False),
    ],
)
def test_they_are_on_only_where_the_unit_is_saved_with_each_task(library, tmp_path, flag, chip, on):
    macros = compiled(library, tmp_path, flag, "-E", "-dM", config=f"#define CONFIG_IDF_TARGET_{chip} 1")
    assert ("#define USE_PIE 1" in macros) == on


@pytest.mark.parametrize("is_damaged", [False, True])
def test_the_example_runs_them_in_the_emulator_and_blames_them_for_their_faults(library, tmp_path_factory, is_damaged):
    code = (library / "src/digits.c").read_text()
    if is_damaged:
        code = re.sub(r"(?m)^( +)EE_VMULAS_S8_ACCX_LD_IP", r"\1EE_VMULAS_S16_QACC_LD_IP", code)
    files = {
        "app/sdkconfig.h": CONFIG,
        "app/digits.h": (library / "include/digits.h").read_text(),
        "app/digits.c": f"#define ESP_PLATFORM\n{code}",
        "app/weights.c": (library / "src/digits-weights.c").read_text(),
        "app/main.c": (library / "examples/self_test/self_test.c").read_text(),
    }
    output = shared_workshop(tmp_path_factory.getbasetemp(), "esp32s3").build(files=files).run()
    assert ("FAILED\nit passes without the vector kernels" if is_damaged else "digits: self-test passed") in output
