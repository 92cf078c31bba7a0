"""The generated files and the images of every backend and board are the bytes that digests.json records.

A change that only reorganises the code must pass unchanged. After a change that is meant to alter the output, record
the digests again with `DOIT_EDGE_RECORD=1 pytest tests/test_digests.py`, and say why in the commit.
"""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.backends.nncase.emit import handmade
from tests.compiler.medleys import medley
from tests.projects import REPOSITORY, Project

pytestmark = pytest.mark.slow

RECORD = Path(__file__).with_name("digests.json")
TARGETS = {
    "esp32": 'board = "esp32"\nmodels = ["digits", "integers", "floats", "conv2d"]',
    "esp32-ram": 'board = "esp32"\nmodels = ["integers"]\nprefer = "ram"',
    "esp32c3": 'board = "esp32c3"\nmodels = ["digits", "integers", "conv2d"]',
    "esp32c3-size": 'board = "esp32c3"\nmodels = ["digits"]\nprefer = "size"',
    "esp32s3": 'board = "esp32s3"\nmodels = ["digits", "integers"]',
    "corstone": 'board = "corstone-300"\nmodels = ["digits", "integers"]',
    "pico": 'board = "pico"\nmodels = ["digits", "integers"]',
    "nucleo": 'board = "nucleo-f446re"\nmodels = ["digits", "integers"]',
    "k210": 'board = "k210"\nmodels = ["kpu"]',
    "tvm": 'board = "rk3399"\nmodels = ["conv2d", "digits"]\nbackend = "tvm"',
    "tvm-vm": 'board = "rk3399"\nmodels = ["conv2d"]\nbackend = "tvm-vm"',
    "tvm-opencl": 'board = "rk3399"\nmodels = ["conv2d"]\nbackend = "tvm-opencl"',
    "litert": 'board = "phytium-pi"\nmodels = ["digits"]\nbackend = "litert"',
    "onnxruntime": 'board = "phytium-pi"\nmodels = ["conv2d"]\nbackend = "onnxruntime"',
}
# The other boards are compiled by Zig, whose version is locked.
SYSTEM_COMPILERS = dict.fromkeys(("esp32", "esp32-ram", "esp32s3"), "xtensa-lx106-elf-gcc")
SYSTEM_COMPILERS["k210"] = "riscv64-unknown-elf-gcc"


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    made = Project(tmp_path_factory.mktemp("digests") / "project").add_example()
    shutil.copy(REPOSITORY / "models/conv2d.onnx", made / "models")
    made.write("models/integers.tflite", medley(0, "int8"))
    made.write("models/floats.tflite", medley(7, "float32"))
    made.write("models/kpu.kmodel", handmade.kmodel())
    for name, text in TARGETS.items():
        made.write(f"targets/{name}.toml", text)
    made.doit("build")
    return made


def recorded(key, found):
    """What digests.json has under this key. When recording, `found` is stored there first."""
    record = json.loads(RECORD.read_text())
    if os.environ.get("DOIT_EDGE_RECORD"):
        record[key] = found
        RECORD.write_text(json.dumps(record, indent=1, sort_keys=True) + "\n")
    return record[key]


@pytest.mark.parametrize("target", TARGETS)
def test_the_generated_files_are_as_recorded(project, target):
    found = project.digests(f"build/{target}/codegen")
    assert found
    assert found == recorded(f"{target}: generated files", found)


@pytest.mark.parametrize("target", TARGETS)
def test_the_image_is_as_recorded(project, target):
    if compiler := SYSTEM_COMPILERS.get(target):
        version = subprocess.check_output([compiler, "--version"], text=True).splitlines()[0]
        if version != recorded(compiler, version):
            pytest.skip(f"the digests were recorded with another version of {compiler}")
    files = project.digests(f"build/{target}")
    found = {name: digest for name, digest in files.items() if name == "firmware.bin" or name.startswith("bundle/")}
    assert found
    assert found == recorded(f"{target}: image", found)
