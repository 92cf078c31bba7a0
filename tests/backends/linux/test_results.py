"""What the Linux backends generate, compiled for this machine, agrees with the reference interpreters."""

import os
import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tvm

from tests.backends.linux.host import BASELINE, EMITTERS, Loaded, assert_close, compiled, generate, link
from tests.backends.linux.models import OPERATORS, one_convolution, residual_network, side_by_side
from tests.compiler.host import oracle
from tests.compiler.onnx_models import node, normal, save_onnx
from tests.compiler.test_mixed_tflite import mixed_network
from tests.corpus import corpus
from tests.onnx_models import Qdq, as_written
from tests.tflite_models import Net

pytestmark = pytest.mark.slow

# The emitters share their kernels, so the slower two get one of each kind.
FEW = [
    *("conv with uneven padding, stride and dilation", "grouped conv", "depthwise conv", "gemm", "max pool"),
    *("split and concat", "layer norm", "arg max", "sum to a scalar", "comparison", "mask with infinity", "scatter"),
    *("angles", "Sigmoid"),
]


def test_every_operator_agrees_with_onnxruntime_on_four_lanes(tmp_path):
    path = side_by_side(tmp_path, list(OPERATORS))
    assert_close(compiled("llvm", path, tmp_path / "code", cpu=BASELINE), path)


@pytest.mark.parametrize("emitter", ["vm", "opencl"])
def test_each_kind_of_kernel_agrees_with_onnxruntime(emitter, tmp_path):
    path = side_by_side(tmp_path, FEW)
    assert_close(compiled(emitter, path, tmp_path / "code"), path)


def test_the_exponential_is_within_two_units_in_the_last_place(tmp_path):
    edges = [-np.inf, -1e30, -104.1, 0, 88.72, 88.73, 1e30, np.inf, np.nan]
    x = np.float32([*edges, *np.linspace(-110, 95, 100_000)])
    model = compiled("llvm", save_onnx(tmp_path, [node("Exp", "x", "y")], {"x": x.shape}), tmp_path)
    assert b"expf" not in (tmp_path / "net_kernels.o").read_bytes()
    (y,) = model(x)
    with np.errstate(over="ignore"):
        exact = np.exp(x.astype(float)).astype(np.float32)
    np.testing.assert_array_equal(y[~np.isfinite(exact) | (x < -104)], exact[~np.isfinite(exact) | (x < -104)])
    np.testing.assert_array_max_ulp(y[np.isfinite(exact)], exact[np.isfinite(exact)], 2)


def test_a_channels_last_model_agrees_with_tflite_micro(tmp_path):
    path = corpus("mlperf-tiny/pretrainedResnet.tflite")
    assert_close(compiled("llvm", path, tmp_path), path)


@pytest.mark.parametrize("file", ["mlperf-tiny/kws_ref_model.tflite", "micro-wake-word/okay_nabu.tflite"])
def test_quantised_and_stateful_models_give_tflite_micros_integers(file, tmp_path):
    model = compiled("llvm", corpus(file), tmp_path)
    for _ in range(2):
        reference = oracle(corpus(file), model)
        for inputs in map(model.sample, range(8)):
            np.testing.assert_array_equal(model(*inputs), reference(*inputs), strict=True)
        model.reset()


def test_a_model_of_both_widths_gives_tflite_micros_integers(tmp_path):
    path = mixed_network()[0].save(tmp_path)
    model = compiled("llvm", path, tmp_path)
    np.testing.assert_array_equal(model(*model.sample()), oracle(path, model)(*model.sample()), strict=True)


def test_a_backend_without_integer_kernels_computes_an_int16_onnx_file_in_float(tmp_path):
    net = Qdq()
    sums = net("MatMul", net.pair(net.input(3, 8), 1e-4, 0, "int16"), net.weights(8, 5, axis=1))
    path = net.save(tmp_path, net.pair(sums, 1e-4, 0, "int16"), opset=21)
    model = compiled("vm", path, tmp_path)
    np.testing.assert_allclose(model(*model.sample()), as_written(path)(*model.sample()), atol=1.1e-4)


def test_threads_share_integer_convolutions_and_change_no_bit(tmp_path):
    net, path = Net(), tmp_path / "net.tflite"
    x = net.conv(net.depthwise(net.conv(net.input((2, 7, 9, 3)), 150)), 5, (1, 1))
    net.transpose_conv(x, 16, (3, 3), (14, 18), stride=(2, 2))
    path.write_bytes(net.build())
    before = set(os.listdir("/proc/self/task"))
    model = compiled("llvm", path, tmp_path / "code", threads=5)
    shared = re.findall(r"edge_tvm_share\((\w+)_1_task", (tmp_path / "code/net.c").read_text())
    assert shared == ["conv", "depthwise", "pointwise", "transpose_conv"]
    reference = oracle(path, model)
    for inputs in map(model.sample, range(8)):
        np.testing.assert_array_equal(model(*inputs), reference(*inputs), strict=True)
    assert len(set(os.listdir("/proc/self/task")) - before) >= 4


@pytest.mark.parametrize("emitter", EMITTERS)
def test_several_models_link_together_and_may_give_back_inputs_and_constants(emitter, tmp_path):
    nodes = [node("MatMul", "a w", "m"), node("Mul", "m third", "y"), node("Neg", "w", "k")]
    third = np.nextafter(np.float32(1 / 3), np.float32(1))
    for name in ("net", "net_1", "bare"):
        (tmp_path / name).mkdir()
    paths = {
        "net": save_onnx(
            tmp_path / "net", nodes, {"a": (3, 5), "b": (2,)}, {"w": normal(5, 7), "third": third}, "y m a k"
        ),
        "net_1": one_convolution(tmp_path / "net_1"),
        "bare": save_onnx(tmp_path / "bare", [node("Flatten", "x", "y")], {"x": (2, 3, 4)}),
    }
    generate(emitter, paths, tmp_path / "code")
    library = link(emitter, tmp_path / "code")
    models = {name: Loaded(library, tmp_path / "code", name) for name in paths}
    for name, model in models.items():
        assert_close(model, paths[name])
        assert (model.input(-1), model.output(len(model.code.outputs))) == (None, None)
    y, m, *_ = models["net"](*models["net"].sample())
    np.testing.assert_array_equal(y, m * third)


def test_threads_change_no_bit_even_when_two_models_run_at_once(tmp_path):
    path = residual_network(tmp_path)
    alone = compiled("llvm", path, tmp_path / "alone", threads=1)
    assert_close(alone, path)
    before = set(os.listdir("/proc/self/task"))
    generate("llvm", {"a": path, "b": path}, tmp_path / "both")
    library = link("llvm", tmp_path / "both", threads=5)
    samples = [alone.sample(seed) for seed in range(20)]

    def answers(model):
        return [model(*inputs) for inputs in samples]

    with ThreadPoolExecutor(2) as pool:
        found = list(pool.map(answers, [Loaded(library, tmp_path / "both", name) for name in "ab"]))
    np.testing.assert_array_equal(found, [answers(alone)] * 2)
    assert len(set(os.listdir("/proc/self/task")) - before) >= 4


def test_tvms_own_python_runs_the_virtual_machines_library(tmp_path):
    path = one_convolution(tmp_path)
    generate("vm", {"net": path}, tmp_path)
    machine = tvm.relax.VirtualMachine(tvm.runtime.load_module(str(tmp_path / "models/net.so")), tvm.cpu())
    x = normal(1, 8, 7, 11)
    (y,) = machine["main"](tvm.runtime.tensor(x))
    np.testing.assert_allclose(y.numpy(), oracle(path, None)(x)[0], atol=1e-4, strict=True)
