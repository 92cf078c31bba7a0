"""What the Linux backends write, and what they say when something is amiss."""

import os
import re
import subprocess
import sys
from importlib.metadata import version

import numpy as np
import pytest
from elftools.elf.elffile import ELFFile

from build_rules.base.errors import EdgeError
from build_rules.rules.backends.tvm import RUNTIMES
from tests.backends.linux.host import EMITTERS, STRICT, compiled, generate, link
from tests.backends.linux.models import one_convolution, residual_network
from tests.compiler.host import run_tool
from tests.projects import REPOSITORY

BOARD = {"arch": "aarch64", "cpu": "cortex-a53"}


def generate_for_the_board(folder):
    path = residual_network(folder)
    for emitter in EMITTERS:
        generate(emitter, {"net": path}, folder / emitter, **{} if emitter == "opencl" else BOARD)


def contents(folder):
    return {file.relative_to(folder): file.read_bytes() for file in folder.rglob("*") if file.is_file()}


@pytest.fixture(scope="module")
def board_files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("board")
    generate_for_the_board(folder)
    return folder


@pytest.mark.slow
def test_the_bytes_depend_on_neither_the_path_nor_the_hash_seed(board_files, tmp_path):
    other = tmp_path / "另一个 place"
    other.mkdir()
    seed = "1" if os.environ.get("PYTHONHASHSEED") == "2" else "2"  # Not that of this process.
    script = f"import pathlib, {__name__} as tests; tests.generate_for_the_board(pathlib.Path.cwd())"
    env = os.environ | {"PYTHONHASHSEED": seed, "PYTHONPATH": str(REPOSITORY)}
    subprocess.run([sys.executable, "-c", script], cwd=other, env=env, check=True)
    first, second = contents(board_files), contents(other)
    assert first.keys() == second.keys()
    assert [name for name in first if first[name] != second[name]] == []


@pytest.mark.slow
def test_the_object_uses_neon_and_needs_no_runtime(board_files):
    with open(board_files / "llvm/net_kernels.o", "rb") as stream:
        elf = ELFFile(stream)
        words = np.frombuffer(elf.get_section_by_name(".text").data(), "<u4")
        symbols = elf.get_section_by_name(".symtab").iter_symbols()
        undefined = {symbol.name for symbol in symbols if symbol.name and symbol["st_shndx"] == "SHN_UNDEF"}
    assert undefined <= {"memcpy", "memset"}
    assert np.count_nonzero(words & 0xFFC0F400 == 0x4F801000) > 50  # FMLA Vd.4S, Vn.4S, Vm.S[i]


@pytest.mark.parametrize("runtime", RUNTIMES, ids=lambda runtime: runtime.name)
def test_the_boards_runtime_is_the_compilers_own_release(runtime):
    assert runtime.version == version(runtime.name)
    pin = re.search(rf"^{runtime.name}==.*\\\n(    .*\n)+", (REPOSITORY / "requirements.txt").read_text(), re.M)
    assert runtime.sha256 in pin[0]


def test_our_declarations_of_opencl_are_those_of_khronos(tmp_path):
    """C allows a function or a macro to be declared twice only in the same way."""
    ours = REPOSITORY / "build_rules/backends/tvm/opencl/templates/edge_opencl_api.h"
    (tmp_path / "both.c").write_text('#define CL_TARGET_OPENCL_VERSION 120\n#include <CL/cl.h>\n#include "ours.h"\n')
    (tmp_path / "ours.h").write_bytes(ours.read_bytes())
    run_tool("cc", *STRICT, "-Wsystem-headers", "-Wno-pedantic", "-fsyntax-only", "both.c", cwd=tmp_path)


@pytest.mark.parametrize("emitter", EMITTERS[1:])
def test_a_quantised_model_is_sent_to_backend_tvm(emitter, tmp_path):
    with pytest.raises(EdgeError, match=rf'(?s)digits.tflite: backend "tvm-{emitter}" takes float.*backend = "tvm"'):
        generate(emitter, {"net": REPOSITORY / "models/digits.tflite"}, tmp_path)


def test_an_unknown_cpu_gets_a_suggestion(tmp_path):
    with pytest.raises(EdgeError, match='did you mean "cortex-a53"'):
        generate("llvm", {"net": one_convolution(tmp_path)}, tmp_path, arch="aarch64", cpu="cortexa53")


@pytest.mark.slow
@pytest.mark.parametrize(("emitter", "file"), [("vm", "net.so"), ("opencl", "net.cl")])
def test_a_run_fails_with_the_reason_until_its_file_is_mended(emitter, file, tmp_path, capfd):
    model = compiled(emitter, one_convolution(tmp_path), tmp_path)
    path = tmp_path / "models" / file
    whole = path.read_bytes()
    path.unlink()
    assert model.run() == 1
    assert re.search(f"{file}.*No such file", capfd.readouterr().err)
    path.write_text("nonsense")
    assert model.run() == 1
    assert f"models/{file}" in capfd.readouterr().err
    path.write_bytes(whole)
    assert model.run() == 0


@pytest.mark.slow
def test_without_an_opencl_driver_a_run_says_what_to_install(tmp_path):
    generate("opencl", {"net": one_convolution(tmp_path)}, tmp_path)
    link("opencl", tmp_path)
    run = [sys.executable, "-c", "import ctypes, sys; sys.exit(ctypes.CDLL('./all.so').net_run())"]
    env = os.environ | {"OCL_ICD_VENDORS": str(tmp_path)}
    done = subprocess.run(run, cwd=tmp_path, env=env, capture_output=True, text=True, check=False)
    assert done.returncode == 1
    assert re.fullmatch(r"net: OpenCL finds no device\n  fix: install .*libmali.*\n", done.stderr)
