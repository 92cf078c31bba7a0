"""`sdk = "kendryte"`, against a stand-in for the SDK whose runtime is a mock."""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from build_rules.base.errors import EdgeError
from build_rules.deliver.sdks import cmake
from tests.backends.nncase.bench import BY_CHANNEL, pixels

pytestmark = pytest.mark.slow

VERSION = "lib/nncase/v1/include/nncase/version.h"


@pytest.fixture
def sdk(bench, tmp_path):
    bench.declare(bench.convolution(), pixels(), BY_CHANNEL)
    bench.target('sdk = "kendryte"\ncpu_mhz = 390')
    return shutil.copytree(Path(__file__).with_name("stand_in_sdk"), tmp_path / "sdk")


def found(sdk, **more):
    return {"env": {"DOIT_EDGE_KENDRYTE_SDK": str(sdk), **more}}


def run_on_the_mock(bench, sample, answer):
    for name, content in {
        "kmodel": (bench / "build/k/m.kmodel").read_bytes(),
        "input": sample,
        "answer": answer,
    }.items():
        bench.write(f"{name}.bin", content)
    (bench / "build/k/firmware.elf").chmod(0o755)
    return subprocess.run(["build/k/firmware.elf"], cwd=bench.folder, capture_output=True, text=True, check=True).stdout


def test_the_built_in_app_checks_the_sdks_runtime_against_the_simulator(bench, sdk):
    before = sorted(sdk.rglob("*"))
    bench.doit("firmware:k", **found(sdk))
    assert sorted(sdk.rglob("*")) == before
    sample, answer = pixels()[0].tobytes(), bench.simulate(pixels()[:1])
    output = run_on_the_mock(bench, sample, answer.tobytes())
    assert "CPU at 390 MHz" in output
    assert "m: self-test passed" in output
    assert "self-test FAILED" in run_on_the_mock(bench, sample, (answer + np.float32(1e-3)).tobytes())


def test_an_app_has_the_same_header_and_the_sdks_build_is_always_called(bench, sdk):
    bench.target('sdk = "kendryte"\napp = "../my (app) é"\ninclude = ["../lib"]')
    bench.write("lib/twice.h", "int twice(int);")
    bench.write("lib/twice.c", "int twice(int x) { return 2 * x; }")
    bench.write("my (app) é/main.c", """
        #include <stdio.h>
        #include "m.h"
        #include "twice.h"
        int main(void) {
            m_input_0_set_pixel(m_input(0), 0, 0, 0, 'A');
            int status = m_run();
            printf("%d %d %g %d", status, twice(M_INPUT_0_WIDTH), *(const float *)m_output(0), !m_output(1));
        }""")  # fmt: skip
    bench.doit("firmware:k", **found(sdk))
    assert run_on_the_mock(bench, b"A\0", np.float32(1.5).tobytes()).endswith("0 20 1.5 1")

    # Only the SDK's build can know of a change in the SDK, and only its rule for .incbin of one in the weights.
    with open(sdk / "lib/drivers/mock.c", "a") as mock:
        mock.write('__attribute__((constructor)) static void hello(void) { puts("changed"); }\n')
    bench.declare(bench.convolution(), pixels(seed=1), BY_CHANNEL)
    bench.doit("firmware:k", **found(sdk))
    assert run_on_the_mock(bench, b"A\0", np.float32(1.5).tobytes()).endswith("changed\n0 20 1.5 1")

    bench.write("lib/twice.c", "int twice(int x) { return y; }")
    assert "lib/twice.c:1:" in bench.fails("firmware:k", **found(sdk))
    assert not (bench / "build/k/firmware.elf").exists()


def test_the_sdks_firmware_is_measured_packed_and_flashed_and_a_harness_verifies(bench, sdk):
    options = found(sdk, DOIT_EDGE_KENDRYTE_TOOLCHAIN=str(Path(shutil.which("riscv64-unknown-elf-gcc")).parent))
    bench.doit("image:k", "_check:k", "verify:k", **options)
    kmodel = (bench / "build/k/m.kmodel").read_bytes()
    assert kmodel in (bench / "build/k/firmware.bin").read_bytes()
    assert bench.json("build/k/memory.json")["regions"][0]["used"] > len(kmodel)
    assert bench.json("build/k/verify.json")["firmware"] == "harness"

    assert "not booted" in bench.doit("flash:k", "--port", "virtual", **options)
    assert bench.tasks_that("ran") == {"firmware:k", "flash:k"}
    assert "Building" not in (bench / "build/logs/firmware-k.log").read_text()
    assert kmodel in (bench / "build/k/virtual-flash.bin").read_bytes()


def test_a_missing_sdk_and_a_runtime_of_another_version_are_refused(bench, sdk):
    assert "DOIT_EDGE_KENDRYTE_SDK is not set" in bench.fails("firmware:k")
    (sdk / VERSION).write_text('#define NNCASE_VERSION "1.0.0"\n#define NNCASE_VERSION_SUFFIX "-9fd39f9"\n')
    output = bench.fails("firmware:k", **found(sdk))
    assert "the SDK has nncase runtime 1.0.0, and the kmodel needs 1.9.0" in output
    assert f"releases/tag/v1.9.0 into {sdk}/lib/nncase/v1" in output


@pytest.mark.parametrize("name", ["a;b", "${HOME}", "$<CONFIG>", "a]]b"])
def test_a_path_that_cmake_would_read_as_code_is_refused(name):
    with pytest.raises(EdgeError, match="CMake cannot take a path"):
        cmake.quote(Path(name))
