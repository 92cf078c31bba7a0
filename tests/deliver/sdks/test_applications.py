"""`sdk = "esp-idf"` and `"zephyr"`, against stand-ins for the SDKs."""

import os
import re
import shutil
import subprocess

import pytest

from tests.deliver.sdks.bench import Bench

pytestmark = pytest.mark.slow

both = pytest.mark.parametrize("sdk", ["esp-idf", "zephyr"])


@pytest.fixture
def bench(tmp_path):
    return Bench(tmp_path / "project")


@both
def test_the_example_is_built_measured_packed_and_flashed(bench, sdk):
    bench.target(sdk, 'flash_mode = "qio"\nflash_mhz = 80')
    assert "never runs" not in bench.doit("image:t")
    settings = (
        bench / "build/t/sdk" / ("sdkconfig.defaults" if sdk == "esp-idf" else "build/CMakeCache.txt")
    ).read_text()
    assert sorted(re.findall(r"CONFIG_ESPTOOLPY_FLASH(MODE_QIO|FREQ_80M)\b.*=y", settings)) == ["FREQ_80M", "MODE_QIO"]
    weights = (bench / "build/t/codegen/digits_weights.bin").read_bytes()
    assert bench.regions["drom0_0_seg"]["largest"][0] == {"name": "digits_weights", "size": len(weights)}
    compiled = next(
        each for each in bench.json("build/t/sdk/build/compile_commands.json") if "digits.c" in each["file"]
    )
    assert re.search(r"-Os .* -O2 .*-fno-tree-ter", compiled["command"])

    assert "not booted" in bench.doit("flash:t", "--port", "virtual")
    assert bench.tasks_that("ran") == {"firmware:t", "flash:t"}
    assert not re.search("Building|Configuring", bench.log)
    flash, built = (bench / "build/t/virtual-flash.bin").read_bytes(), bench / "build/t/sdk/build"
    expected = {
        "esp-idf": {
            0x1000: "bootloader/bootloader.bin",
            0x8000: "partition_table/partition-table.bin",
            0x10000: "self_test.bin",
        },
        "zephyr": {0x1000: "zephyr/zephyr.bin"},
    }[sdk]
    for offset, file in expected.items():
        assert flash[offset:].startswith((built / file).read_bytes().rstrip(b"\xff"))
    assert flash[0x1000:].startswith((bench / "build/t/firmware.bin").read_bytes().rstrip(b"\xff"))
    assert weights in flash


@both
def test_an_overflow_is_explained_from_the_map_and_the_advice_mends_it(bench, sdk):
    bench.target(sdk, 'app = "../my app"')
    bench.app(sdk, 64 << 10)
    output = bench.fails("image:t")
    excess = bench.regions["dram0_0_seg"]["overflow"]
    assert f"overflowed by {excess} bytes" in bench.log
    assert f"dram0_0_seg overflowed by {excess:,} bytes" in output
    assert "largest: frame 65,536, digits arena" in output
    assert 'set arena_section = "psram"' in output
    assert not (bench / "build/t/firmware.bin").exists()

    bench.target(sdk, 'app = "../my app"\n[memory]\narena_section = "psram"')
    bench.doit("image:t")
    assert bench.regions["extern_ram_seg"]["largest"][0]["name"] == "digits_arena"
    assert sorted(os.listdir(bench / "my app")) == ["CMakeLists.txt", "main"]

    bench.write("my app/main/main.c", "not C")
    assert "main.c:1:" in bench.fails("image:t")
    assert not (bench / "build/t/firmware.bin").exists()


def test_an_overflow_that_a_smaller_plan_mends_names_the_max_arena(bench):
    bench.target("esp-idf", 'app = "../my app"')
    bench.app("esp-idf", 62 << 10)
    setting = re.search(r"fix: set (max_arena = \d+) under", bench.fails("image:t"))[1]
    bench.target("esp-idf", f'app = "../my app"\n[memory]\n{setting}')
    assert "digits: to fit `max_arena`, its arena of" in bench.doit("image:t")


def test_the_image_must_fit_its_partition_and_a_budget_is_of_the_sdks_region(bench):
    bench.write("table.csv", "factory, app, factory, 0x10000, 4K")
    bench.target("esp-idf", 'partitions = "../table.csv"')
    assert re.search(r"table.csv:1: the image \([\d,]+ bytes\) is [\d,]+ bytes too large", bench.fails("image:t"))
    bench.write("table.csv", "factory, app, factory, 0x10000, 512K")
    bench.target("esp-idf", 'partitions = "../table.csv"\n[memory]\nbudget = { dram0_0_seg = "0.1%" }')
    assert "dram0_0_seg is over its budget" in bench.fails("image:t")
    assert bench.regions["dram0_0_seg"]["budget"] == 65


def test_a_release_has_the_sdks_parts_and_names_the_sdk(bench):
    """The project lies within the application."""
    bench.target("zephyr", 'app = "../.."')
    bench.app("zephyr", 1)
    for entry in (bench / "my app").iterdir():
        entry.rename(bench.folder.with_name(entry.name))
    (bench / "my app").rmdir()
    bench.write(".gitignore", "build/\ndist/\n__pycache__/\n.doit*\n")
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for words in (["init"], ["add", "."], [*identity, "commit", "-m", "test"]):
        subprocess.run(["git", *words], cwd=bench.folder.parent, check=True, capture_output=True)
    bench.doit("release:t")
    assert (bench / "dist/t/parts/zephyr.bin").read_bytes() == (
        bench / "build/t/sdk/build/zephyr/zephyr.bin"
    ).read_bytes()
    assert any('"zephyr"' in file.read_text() for file in (bench / "dist/t").glob("*cdx*"))
    assert bench.json("build/t/verify.json")["firmware"] == "harness"


def test_an_esp32c3_boots_from_0_and_is_offered_no_psram(bench):
    bench.target("esp-idf", 'app = "../my app"', "esp32c3")
    bench.app("esp-idf", 64 << 10)
    output = bench.fails("image:t")
    assert "dram0_0_seg overflowed" in output
    assert "PSRAM" not in output

    bench.write("my app/main/main.c", "void app_main(void) {}")
    assert "the application never runs digits" in bench.doit("flash:t", "--port", "virtual")
    assert (bench / "build/t/virtual-flash.bin").read_bytes().startswith(b"a stand-in for the bootloader")

    bench.target("esp-idf", '[memory]\narena_section = "psram"', "esp32c3")
    assert "targets/t.toml: the esp32c3 cannot have PSRAM" in bench.fails("firmware:t")


def test_an_esp32s3_gets_its_clock_and_its_octal_psram(bench):
    bench.target("esp-idf", 'cpu_mhz = 240\n[memory]\narena_section = "psram"\npsram_mode = "octal"', "esp32s3")
    bench.doit("image:t")
    chosen = (bench / "build/t/sdk/build/config/sdkconfig.h").read_text()
    assert all(
        f"CONFIG_{each} 1" in chosen
        for each in ("IDF_TARGET_ESP32S3", "SPIRAM_MODE_OCT", "ESP_DEFAULT_CPU_FREQ_MHZ_240")
    )
    assert bench.regions["extern_ram_seg"]["largest"][0]["name"] == "digits_arena"
    assert "CONFIG_SPIRAM_MODE_OCT=y" in (bench / "build/t/export/examples/esp-idf/sdkconfig.defaults").read_text()

    bench.target("esp-idf", '[memory]\narena_section = "psram"\npsram_mode = "octal"')
    assert "targets/t.toml:6: the esp32 has no octal PSRAM" in bench.fails("firmware:t")


def test_a_faulty_set_up_is_named(bench):
    bench.target("esp-idf", 'app = "../my app"')
    bench.app("esp-idf", 1)
    bench.write("my app/components/digits_model/CMakeLists.txt", "idf_component_register(SRCS old.c)")
    bench.write("my app/components/digits_model/old.c", "")
    assert "components/digits_model: ESP-IDF takes this copy of digits_model" in bench.fails("firmware:t")
    shutil.rmtree(bench / "my app/components")
    bench.app("esp-idf", 1, 'set(EXTRA_COMPONENT_DIRS "")')
    assert "leaves out the models' component, digits_model" in bench.fails("firmware:t")
    (bench / "my app/CMakeLists.txt").unlink()
    assert "targets/t.toml: my app has no CMakeLists.txt" in bench.fails("firmware:t")
    bench.target("zephyr", 'sdk_board = "esp32s3_devkitc/esp32s3/procpu"')
    assert "has an esp32s3, and the target's board an esp32" in bench.fails("firmware:t")


@pytest.mark.parametrize(("sdk", "program"), [("esp-idf", "idf.py"), ("zephyr", "west")])
def test_a_missing_sdk_is_named(bench, sdk, program):
    if shutil.which(program):
        pytest.skip(f"{program} is installed")
    bench.target(sdk)
    bench.installed = False
    assert f'sdk = "{sdk}" needs {program}' in bench.fails("firmware:t")


def test_paths_and_messages_that_are_not_ascii_survive_a_locale_that_is(tmp_path):
    """Without the last two variables, Python would switch to UTF-8 by itself."""
    bench, env = Bench(tmp_path / "项目"), {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    env["PYTHONIOENCODING"] = "utf-8"  # So that the test can read what doit prints.
    bench.write("table.csv", "factory, app, factory, 0x10000, 512K")
    bench.target("esp-idf", 'app = "../my app"\npartitions = "../table.csv"')
    bench.app("esp-idf", 1)
    bench.doit("export:t")
    bench.write("my app/main/main.c", '#error "größe 错误"')
    assert '#error "größe 错误"' in bench.fails("firmware:t", env=env)
    assert f'FILENAME="{bench / "table.csv"}"'.encode() in (bench / "build/t/sdk/sdkconfig.defaults").read_bytes()

    bench.write("my app/components/digits_model/CMakeLists.txt", "idf_component_register(SRCS old.c)")
    bench.write("my app/components/digits_model/old.c", "")
    shutil.rmtree(bench / "build/t/sdk/build")
    assert "ESP-IDF takes this copy of digits_model" in bench.fails("firmware:t", env=env)
