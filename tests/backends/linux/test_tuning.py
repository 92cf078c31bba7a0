"""Schedules can be listed, chosen and timed."""

import ctypes
import json

import numpy as np
import pytest

from build_rules.backends.tvm.parallel.machine import MALI, cpu_machine, llvm_target
from build_rules.backends.tvm.parallel.tuning import tunables
from build_rules.compiler.frontends.load import load_graph
from tests.backends.linux.host import ARCH, BASELINE, Loaded, assert_close, compiled, generate, link
from tests.backends.linux.models import one_convolution, residual_network

KEY = "conv nchw 1x7x11x8 nchw 1x7x11x19 k3x3 s1x1 d1x1 p1x1 g1"


def test_a_key_survives_retraining_and_its_candidates_are_few_and_plain(tmp_path):
    for seed, machine in enumerate((MALI, cpu_machine(llvm_target("aarch64", "cortex-a53")))):
        (kernel,) = tunables(load_graph(one_convolution(tmp_path, seed)), machine)
        assert (kernel.key, kernel.macs) == (KEY, 7 * 11 * 19 * 8 * 9)
        assert len({json.dumps(candidate) for candidate in kernel.candidates}) == len(kernel.candidates) == 16


@pytest.mark.slow
def test_each_candidate_gives_other_code_and_the_same_bits(tmp_path):
    path = one_convolution(tmp_path)
    (kernel,) = tunables(load_graph(path), cpu_machine(llvm_target(ARCH, BASELINE)))
    stale = {"pixels": 99, "channels": 3}
    code, answers = [], []
    for trial, schedule in enumerate((stale, *kernel.candidates[::5])):
        model = compiled("llvm", path, tmp_path / str(trial), cpu=BASELINE, schedules={KEY: schedule})
        assert_close(model, path)
        code.append((tmp_path / f"{trial}/net_kernels.o").read_bytes())
        answers.append(model(*model.sample()))
    assert code[0] == code[1]
    assert len(set(code)) == 4
    np.testing.assert_array_equal(answers, answers[:1] * 5)


@pytest.mark.slow
@pytest.mark.parametrize(("emitter", "machine"), [("llvm", cpu_machine(llvm_target(ARCH, BASELINE))), ("opencl", MALI)])
def test_the_hook_hears_of_each_layer_that_the_description_lists(emitter, machine, tmp_path):
    path = residual_network(tmp_path)
    generate(emitter, {"net": path}, tmp_path)
    (tmp_path / "hook.c").write_text("int heard[32], count;\nvoid hook(int layer) { heard[count++] = layer; }\n")
    library = link(emitter, tmp_path, flags=["-DEDGE_LAYER_HOOK=hook"])
    assert_close(Loaded(library, tmp_path), path)
    layers = json.loads((tmp_path / "net.json").read_text())["layers"]
    heard = (ctypes.c_int * 32).in_dll(library, "heard")[: ctypes.c_int.in_dll(library, "count").value]
    assert heard == [*range(-1, len(layers))] * 2
    keys = [layer["key"] for layer in layers if layer["key"]]
    assert keys == [kernel.key for kernel in tunables(load_graph(path), machine)]
    assert len(keys) == 4
