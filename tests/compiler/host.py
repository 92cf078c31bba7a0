"""Compile generated code with the host's C compiler, and run it beside the oracles."""

import ctypes
import re
import subprocess

import msgspec
import numpy as np
import pytest

from build_rules.backends.tvm.codegen import generate
from build_rules.base.signature import ModelCode

STRICT = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Wdouble-promotion", "-Wshadow", "-Werror"]
# Undefined behaviour, such as an overflow or an unaligned access, stops the process.
TRAPS = ["-fsanitize=undefined", "-fsanitize-undefined-trap-on-error"]


def run_tool(*command, cwd):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    assert not done.stderr
    return done.stdout


class Compiled:
    """A model as a shared library. Calling it with inputs gives its outputs."""

    def __init__(self, path, folder, isa="xtensa", flags=("-O1", *TRAPS), **options):
        self.summary = generate(models={"net": path}, folder=folder, isa=isa, **options).summary
        self.code = msgspec.json.decode((folder / "net.json").read_bytes(), type=ModelCode)
        self.source = (folder / "net.c").read_text()
        link = ["-shared", "-fPIC", "-ffp-contract=off", "net.c", "net_weights.S", "-lm", "-o", "net.so"]
        run_tool("cc", *STRICT, *flags, *link, cwd=folder)
        self.library = ctypes.CDLL(str(folder / "net.so"))
        self.library.net_input.restype = self.library.net_output.restype = ctypes.c_void_p
        self.state_bytes = int(re.search(r"NET_STATE_BYTES (\d+)", (folder / "net.h").read_text())[1])
        ctypes.memset(self.library.net_arena, 0x7B, self.code.arena_bytes)

    def reset(self):
        self.library.net_reset()

    def __call__(self, *inputs):
        # A kernel must not count on what the arena held before, apart from the state.
        ctypes.memset(self.library.net_arena, 0x7B, self.code.arena_bytes - self.state_bytes)
        for index, (tensor, array) in enumerate(zip(self.code.inputs, inputs, strict=True)):
            assert (array.dtype, array.shape) == (tensor.dtype, tensor.shape)
            ctypes.memmove(self.library.net_input(index), array.tobytes(), tensor.bytes)
        assert self.library.net_run() == 0
        return [
            np.frombuffer(ctypes.string_at(self.library.net_output(index), t.bytes), t.dtype).reshape(t.shape)
            for index, t in enumerate(self.code.outputs)
        ]

    def samples(self, count, seed=0):
        return draw_samples(self.code, count, seed)


def draw_samples(code, count, seed=0):
    """Random inputs. For integers, the last two hold only the extremes."""
    rng = np.random.default_rng(seed)

    def draw(tensor, extreme):
        if tensor.dtype == "float32":
            return rng.normal(size=tensor.shape).astype(np.float32)
        limits = np.iinfo(tensor.dtype)
        if extreme:
            return rng.choice([limits.min, limits.max], tensor.shape).astype(tensor.dtype)
        return rng.integers(limits.min, limits.max, tensor.shape, tensor.dtype, endpoint=True)

    return [[np.asarray(draw(tensor, i >= count - 2)) for tensor in code.inputs] for i in range(count)]


def tflite_micro(path, outputs=1):
    runtime = pytest.importorskip("tflite_micro.python.tflite_micro.runtime")
    interpreter = runtime.Interpreter.from_bytes(path.read_bytes(), arena_size=32 << 20)

    def run(*inputs):
        for index, array in enumerate(inputs):
            interpreter.set_input(array, index)
        interpreter.invoke()
        return [np.array(interpreter.get_output(index)) for index in range(outputs)]

    return run


def litert(path, kernels="BUILTIN_REF"):
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    interpreter = Interpreter(str(path), experimental_op_resolver_type=OpResolverType[kernels])
    interpreter.allocate_tensors()

    def run(*inputs):
        for details, array in zip(interpreter.get_input_details(), inputs, strict=True):
            interpreter.set_tensor(details["index"], array)
        interpreter.invoke()
        return [interpreter.get_tensor(details["index"]) for details in interpreter.get_output_details()]

    return run


def onnx_runtime(path):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(path, options)
    return lambda *inputs: session.run(None, dict(zip((i.name for i in session.get_inputs()), inputs, strict=True)))


def oracle(path, model):
    return onnx_runtime(path) if path.suffix == ".onnx" else tflite_micro(path, len(model.code.outputs))


def assert_exact(path, folder, samples=6, against=None, **options):
    """Any state carries on from one sample to the next, on both sides."""
    model = Compiled(path, folder, **options)
    reference = against(path) if against else oracle(path, model)
    for inputs in model.samples(samples):
        for ours, theirs in zip(model(*inputs), reference(*inputs), strict=True):
            np.testing.assert_array_equal(ours, theirs, strict=True)
    return model


def assert_close(path, folder, samples=3, **options):
    """No element may be off by more than 1e-4 of its output's largest."""
    model = Compiled(path, folder, **options)
    reference = oracle(path, model)
    for inputs in model.samples(samples):
        for ours, theirs in zip(model(*inputs), reference(*inputs), strict=True):
            assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
            ours, theirs = ours.astype(float), theirs.astype(float)
            np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-4 * np.abs(theirs[np.isfinite(theirs)]).max())
    return model
