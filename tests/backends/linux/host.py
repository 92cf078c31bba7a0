"""Compile a Linux backend's output for this machine, and run it beside the oracles."""

import ctypes
import importlib
import json
import platform
from pathlib import Path

import msgspec
import numpy as np
import tvm
import tvm_ffi

from build_rules.base.signature import ModelCode
from tests.compiler.host import oracle, run_tool
from tests.projects import REPOSITORY

EMITTERS = ("llvm", "vm", "opencl")
STRICT = ["-std=c11", "-pedantic", "-Wall", "-Wextra", "-Wshadow", "-Werror"]
ARCH = platform.machine()
# The same four lanes as NEON, on any x86-64.
BASELINE = "x86-64" if ARCH == "x86_64" else "generic"
NATIVE = str(tvm.target.codegen.llvm_get_system_cpu())

_TVM, _FFI = (Path(package.__file__).parent for package in (tvm, tvm_ffi))
_LINK = {
    "llvm": [],
    "vm": ["-isystem", _FFI / "include", _FFI / "lib/libtvm_ffi.so", _TVM / "lib/libtvm_runtime.so"],
    "opencl": ["-l:libOpenCL.so.1"],
}


def generate(emitter, models, folder, **options):
    folder.mkdir(parents=True, exist_ok=True)
    machine = {} if emitter == "opencl" else {"arch": ARCH, "cpu": NATIVE}
    action = importlib.import_module(f"build_rules.backends.tvm.{emitter}.codegen").generate
    return action(models=models, folder=folder, **machine | options).summary


def link(emitter, folder, threads=3, flags=()):
    files = sorted(file.name for file in folder.iterdir() if file.suffix in (".c", ".S", ".o"))
    mock = [Path(__file__).with_name("mock_edge.c"), f"-DTHREADS={threads}", f"-DBUNDLE={json.dumps(str(folder))}"]
    flags = [*flags, *STRICT, "-O1", "-shared", "-fPIC", "-pthread", "-ffp-contract=off", "-Wl,-z,defs,-Bsymbolic"]
    headers = ["-I", REPOSITORY / "firmware/linux/runtime"]
    run_tool("cc", *flags, *headers, *mock, *files, *_LINK[emitter], "-lm", "-o", "all.so", cwd=folder)
    return ctypes.CDLL(str(folder / "all.so"))


class Loaded:
    """One model of a linked library. Calling it with inputs gives its outputs."""

    def __init__(self, library, folder, prefix="net"):
        self.code = msgspec.json.decode((folder / f"{prefix}.json").read_bytes(), type=ModelCode)
        names = ("input", "output", "run", "reset")
        self.input, self.output, self.run, self.reset = (getattr(library, f"{prefix}_{name}") for name in names)
        self.input.restype = self.output.restype = ctypes.c_void_p

    def __call__(self, *inputs):
        for index, (tensor, array) in enumerate(zip(self.code.inputs, inputs, strict=True)):
            assert (array.dtype, array.shape) == (tensor.dtype, tensor.shape)
            ctypes.memmove(self.input(index), array.tobytes(), tensor.bytes)
        assert self.run() == 0
        return [
            np.frombuffer(ctypes.string_at(self.output(index), t.bytes), t.dtype).reshape(t.shape)
            for index, t in enumerate(self.code.outputs)
        ]

    def sample(self, seed=0):
        rng = np.random.default_rng(seed)

        def draw(tensor):
            if tensor.dtype == "float32":
                return rng.normal(size=tensor.shape).astype(np.float32)
            return rng.integers(0, 256, tensor.shape).astype(tensor.dtype)

        return [draw(tensor) for tensor in self.code.inputs]


def compiled(emitter, path, folder, threads=3, **options):
    generate(emitter, {"net": path}, folder, **options)
    return Loaded(link(emitter, folder, threads), folder)


def assert_close(model, path):
    """No element may be off by more than 1e-4 of its output's largest. The second run finds the first one's remains."""
    reference = oracle(path, model)
    for inputs in map(model.sample, range(2)):
        for tensor, ours, theirs in zip(model.code.outputs, model(*inputs), reference(*inputs), strict=True):
            assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
            ours, theirs = ours.astype(float), theirs.astype(float)
            largest = np.abs(theirs[np.isfinite(theirs)]).max()
            np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-4 * largest, err_msg=tensor.name)
