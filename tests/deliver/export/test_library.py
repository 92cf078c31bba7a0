"""`export:T`, built as its users build it."""

import configparser
import json
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from onnx import TensorProto, helper

from tests.compiler.host import STRICT, run_tool, tflite_micro
from tests.compiler.onnx_models import save_onnx
from tests.corpus import corpus
from tests.projects import Project

pytestmark = pytest.mark.slow

MODELS = {"kws": ("mlperf-tiny/kws_ref_model.tflite", (1, 49, 10, 1)), "ad": ("mlperf-tiny/ad01_int8.tflite", (1, 640))}
SANITISERS = "-fsanitize=address,undefined -fno-sanitize-recover=all"
HOSTILE = b"*/ </script>"
XTENSA = ["xtensa-lx106-elf-gcc", "-mlongcalls", "-Wall", "-Wextra", "-Werror"]
IN_PSRAM = ["-DEDGE_ARENA_IN_PSRAM", "-DCONFIG_SPIRAM_ALLOW_BSS_SEG_EXTERNAL_MEMORY"]
FAULTY_CACHE = "-DCONFIG_SPIRAM_CACHE_WORKAROUND"
BOTH = """
cmake_minimum_required(VERSION 3.16)
project(both C CXX)
add_subdirectory(kws)
add_subdirectory(ad)
add_executable(both two_models.cc)
target_link_libraries(both kws_model ad_model)
"""


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    """Each library, moved away from a project that is then deleted."""
    folder = tmp_path_factory.mktemp("export") / "a folder 库"
    project = Project(folder.with_name("project")).add_example()
    for name, (file, _) in MODELS.items():
        project.write(f"models/{name}.tflite", corpus(file).read_bytes())
        project.add_target(name, [name])
    project.add_target("small", ["digits", "odd"], '[memory]\narena_section = ".ccmram"')
    digits = (project / "models/digits.tflite").read_bytes()
    project.write("models/odd.tflite", re.sub(rb"serving_defa|StatefulPart", HOSTILE, digits))
    project.doit(*(f"export:{name}" for name in (*MODELS, "small")))
    for name in (*MODELS, "small"):
        shutil.copytree(project / f"build/{name}/export", folder / name)
    shutil.rmtree(project.folder)
    return folder


def cmake(source, build):
    flags = [f"-DCMAKE_{language}_FLAGS=-Wall -Wextra -Werror {SANITISERS}" for language in ("C", "CXX")]
    run_tool("cmake", "-S", source, "-B", build, "--no-warn-unused-cli", *flags, cwd=source)
    run_tool("cmake", "--build", build, cwd=source)


def test_two_exports_in_one_cxx_program_equal_tflite_micro_under_sanitisers(exported, tmp_path):
    (exported / "CMakeLists.txt").write_text(BOTH)
    shutil.copy(Path(__file__).with_name("two_models.cc"), exported)
    cmake(exported, tmp_path)
    dice = np.random.default_rng(0)
    oracles = [(tflite_micro(corpus(file)), shape) for file, shape in MODELS.values()]
    samples = [(run, dice.integers(-128, 128, shape, np.int8)) for _ in range(10) for run, shape in oracles]
    done = subprocess.run(tmp_path / "both", input=b"".join(x.tobytes() for _, x in samples), capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")
    assert done.stdout == b"".join(run(x)[0].tobytes() for run, x in samples)


def test_cc_alone_builds_the_example_whatever_a_tensor_is_called_and_it_can_fail(exported, tmp_path):
    library = shutil.copytree(exported / "small", tmp_path / "small")
    assert "/ </script>" in (library / "include/odd.h").read_text()
    sources = sorted(library.glob("src/*.c"))
    run_tool("cc", *STRICT, "-Iinclude", "-c", *sources, cwd=library)
    link = ["cc", *STRICT, "-Iinclude", *library.glob("*.o"), "examples/self_test/self_test.c", "-lm"]
    run_tool(*link, cwd=library)
    assert run_tool("./a.out", cwd=library) == "digits: self-test passed\nodd: self-test passed\n"
    assert re.search(r"\.ccmram\s+\w+\s+odd_arena", run_tool("objdump", "-t", "a.out", cwd=library))

    weights = library / "src/odd-weights.c"
    weights.write_text(re.sub(r"\d+,", "0,", weights.read_text()))
    run_tool("cc", "-c", weights, cwd=library)
    run_tool(*link, cwd=library)
    done = subprocess.run(library / "a.out", capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (1, "digits: self-test passed\nodd: self-test FAILED\n")


def test_the_example_notices_a_difference_of_one_in_an_integer_too_large_for_a_float(tmp_path):
    project = Project(tmp_path / "project")
    nodes = [
        helper.make_node("Cast", ["x"], ["whole"], to=TensorProto.INT32),
        helper.make_node("Add", ["whole", "large"], ["y"]),
    ]
    model = save_onnx(tmp_path, nodes, {"x": (1, 4)}, {"large": np.array([2**30 + 16], np.int32)})
    project.write("models/m.onnx", model.read_bytes())
    project.add_target("t", ["m"])
    project.doit("export:t")
    library = project / "build/t/export"
    example = library / "examples/self_test/self_test.c"
    sources = [*library.glob("src/*.c"), example]

    def self_test():
        run_tool("cc", *STRICT, "-Iinclude", *sources, "-lm", "-o", tmp_path / "a.out", cwd=library)
        return subprocess.run(tmp_path / "a.out", capture_output=True, text=True).stdout

    assert self_test() == "m: self-test passed\n"
    lowest_byte = r"(sample_m_output_0\[\] = \{\s+)(\d+)"
    example.write_text(re.sub(lowest_byte, lambda found: f"{found[1]}{int(found[2]) ^ 1}", example.read_text()))
    assert self_test() == "m: self-test FAILED\n"


def test_cmake_builds_the_folder_by_itself(exported, tmp_path):
    cmake(exported / "small", tmp_path)
    assert run_tool("./self_test", cwd=tmp_path) == "digits: self-test passed\nodd: self-test passed\n"


def test_a_sketch_builds_with_only_src_on_the_include_path(exported, tmp_path):
    library = exported / "small"
    properties = configparser.ConfigParser()
    properties.read_string("[library]\n" + (library / "library.properties").read_text())
    manifest = json.loads((library / "library.json").read_text())
    assert properties["library"]["includes"].split(",") == manifest["headers"] == ["digits.h", "odd.h"]
    # A mock of Arduino's core.
    (tmp_path / "core.h").write_text("""
        #include <cstdio>
        struct { void begin(long) {} int println(const char *line) { return std::puts(line); } } Serial;
        void setup(); void loop(); void delay(int) {}
        int main() { setup(); loop(); }
    """)
    sketch, flags = library / "examples/self_test", ["-DARDUINO", f"-I{library / 'src'}"]
    run_tool("cc", *flags, "-c", *library.glob("src/*.c"), sketch / "self_test.c", cwd=tmp_path)
    run_tool(
        "c++", *flags, *tmp_path.glob("*.o"), "-include", "core.h", "-xc++", sketch / "self_test.ino", cwd=tmp_path
    )
    assert "odd: self-test passed" in run_tool("./a.out", cwd=tmp_path)


def for_xtensa(exported, folder, *flags, config="#define CONFIG_IDF_TARGET_ESP32 1", source="small/src/digits.c"):
    (folder / "sdkconfig.h").write_text(config)
    return run_tool(*XTENSA, "-I.", *flags, "-S", exported / source, "-o-", cwd=folder)


@pytest.mark.parametrize("level", ["-O0", "-Og", "-Os"])
def test_it_compiles_for_the_windowed_abi_at_each_of_the_sdks_levels(exported, tmp_path, level):
    assert "retw" in for_xtensa(exported, tmp_path, "-DESP_PLATFORM", "-mabi=windowed", level)
    run_tool(*XTENSA, "-I.", "-DESP_PLATFORM", level, "-c", exported / "small/src/digits.c", cwd=tmp_path)


def test_the_pragma_carries_the_boards_flags(exported, tmp_path):
    def instructions(*flags):
        return re.findall(r"^\t([a-z]\S+)", for_xtensa(exported, tmp_path, "-O2", *flags), re.M)

    tuned = ["-fno-schedule-insns", "-fno-tree-reassoc", "-fno-tree-ter", "-ffp-contract=off"]
    assert instructions() == instructions("-DEDGE_FLAGS_GIVEN", *tuned) != instructions("-DEDGE_FLAGS_GIVEN")


@pytest.mark.parametrize(
    ("flags", "chip", "on"),
    [
        (["-DESP_PLATFORM"], "ESP32", True),
        (["-DESP_PLATFORM"], "ESP32S2", False),
        (["-DESP_PLATFORM", "-DEDGE_PORTABLE"], "ESP32", False),
        (["-DESP_PLATFORM", FAULTY_CACHE], "ESP32", True),
        (["-DESP_PLATFORM", *IN_PSRAM], "ESP32", True),
        (["-DESP_PLATFORM", *IN_PSRAM, FAULTY_CACHE], "ESP32", False),
        (["-D__ZEPHYR__", "-DCONFIG_IDF_TARGET_ESP32"], "ESP32", False),
    ],
)
def test_chip_code_is_on_only_where_it_is_safe(exported, tmp_path, flags, chip, on):
    config = f"#define CONFIG_IDF_TARGET_{chip} 1"
    macros = for_xtensa(exported, tmp_path, *flags, "-E", "-dM", config=config, source="kws/src/kws.c")
    assert ("#define EDGE_LX6 " in macros) == on


def test_psram_without_the_sdks_setting_is_an_error_that_names_it(exported, tmp_path):
    flags = ["-DESP_PLATFORM", "-DEDGE_ARENA_IN_PSRAM"]
    with pytest.raises(AssertionError, match="CONFIG_SPIRAM_ALLOW_BSS_SEG_EXTERNAL_MEMORY=y"):
        for_xtensa(exported, tmp_path, *flags)
    allowed = "#define CONFIG_SPIRAM_ALLOW_BSS_SEG_EXTERNAL_MEMORY 1"
    assert ".ext_ram.bss.digits" in for_xtensa(exported, tmp_path, *flags, config=allowed)


@pytest.mark.parametrize("has_psram", [True, False])
def test_under_arduino_the_arena_comes_from_the_heap_in_psram(exported, tmp_path, has_psram):
    """The two headers are mocks of ESP-IDF's."""
    (tmp_path / "sdkconfig.h").touch()
    (tmp_path / "esp_system.h").write_text("#include <stdio.h>\n#define esp_system_abort(why) exit(puts(why) < 0)")
    allocation = "aligned_alloc(alignment, (count * bytes + 15) / 16 * 16)" if has_psram else "NULL"
    heap = f"#include <stdlib.h>\n#define heap_caps_aligned_calloc(alignment, count, bytes, kind) {allocation}"
    (tmp_path / "esp_heap_caps.h").write_text(heap)
    library, flags = exported / "small", ["-DESP_PLATFORM", "-DARDUINO", "-DEDGE_ARENA_IN_PSRAM", *SANITISERS.split()]
    example = [f"-I{library / 'include'}", library / "examples/self_test/self_test.c"]
    run_tool("cc", "-Wall", "-Wextra", "-Werror", "-I.", *flags, "-c", *library.glob("src/*.c"), cwd=tmp_path)
    run_tool("cc", *SANITISERS.split(), *example, *tmp_path.glob("*.o"), "-lm", cwd=tmp_path)
    assert ("odd: self-test passed" if has_psram else "no PSRAM for the arena of") in run_tool("./a.out", cwd=tmp_path)
    assert not re.search(r"\bdigits_arena\b", run_tool("nm", "a.out", cwd=tmp_path))
