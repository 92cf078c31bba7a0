"""AArch64's kernels at the shapes and numbers that random graphs rarely reach: as NEON under QEMU, and as plain C."""

import re

import msgspec
import numpy as np
import pytest

from build_rules.backends.tvm import codegen
from build_rules.backends.tvm.llvm import codegen as llvm_codegen
from build_rules.base.signature import ModelCode
from build_rules.rules.tune import Space
from build_rules.tuning.codegen import kernels_of
from build_rules.tuning.kernels import review
from build_rules.tuning.log import Entry, Log, encode
from tests.compiler.host import draw_samples, litert, tflite_micro
from tests.compiler.medleys import any_schedules, extremes
from tests.compiler.random_graphs.draft import RUNS
from tests.compiler.random_graphs.machines import Generated, machines
from tests.tflite_models import Net


def shapes():
    """Blocks and tiles that overlap, several chunks and patches, and layers that are large enough for threads."""
    net = Net()
    image, deep, wide = net.input((2, 9, 11, 12)), net.input((1, 5, 7, 150)), net.input((1, 3, 301, 3))
    many = net.input((1, 47, 23, 9))
    return net.build(
        net.conv(image, 150, activation="RELU6"),
        net.conv(image, 27, (2, 3), groups=3, stride=(2, 1), dilation=(2, 2)),
        net.conv(image, 19, (3, 2), stride=(2, 3), padding="VALID"),
        net.conv(deep, 21, (1, 1)),
        net.conv(wide, 17, (2, 5), dilation=(3, 1)),
        net.depthwise(deep, size=(5, 5)),
        net.depthwise(deep, size=(2, 2), padding="VALID"),
        net.depthwise(image, 3, stride=(2, 2), dilation=(2, 1)),
        net.depthwise(wide, size=(1, 67)),
        net.dense(net.input((1, 1001)), 75),
        net.dense(net.input((1, 2)), 3),
        net.add(net.input(many.shape), net.node("LOGISTIC", [many], net.tensor(many.shape, "int8", 1 / 256, -128))),
        net.add(image, net.like(image, data=np.int8(net.rng.integers(-128, 128, image.shape))), activation="RELU"),
        net.pool("MAX", deep, (3, 3), activation="RELU6"),
        net.pool("AVERAGE", image, (3, 2), stride=(2, 1)),
    )


def lowest_weights():
    """Two products share 16 bits, which -128 times -128 overflows only if it comes twice."""
    net = Net()
    x = net.input((1, 2, 2, 8))
    outputs = []
    for taps in ([-128, -128, -127, -127], [-128, -127, -128, -127]):
        options = {"factors": [2.0**-11] * 8, "padding": "VALID"}
        outputs.append(net.conv(x, 8, (1, 1), weights=np.tile(taps, 16), **options))
        outputs.append(net.depthwise(x, 1, (2, 2), weights=np.repeat(taps, 8), **options))
    return net.build(*outputs)


def unsigned():
    """A uint8 dense layer rounds once. With these factors, many sums lie half way between two outputs."""
    net = Net()
    image, rows = net.input((1, 6, 7, 10), "uint8"), net.input((400, 1), "uint8", 1, 128)
    return net.build(
        net.conv(image, 20),
        net.depthwise(image, stride=(2, 2)),
        net.add(image, net.input(image.shape, "uint8")),
        net.pool("MAX", image),
        *(net.dense(rows, 9, factors=[factor], bias=False) for factor in (2**-6, 2**-1, 2)),
    )


CASES = {
    "shapes": (shapes, False),
    "tuned": (shapes, True),
    "lowest": (lowest_weights, False),
    "extremes": (extremes, False),
    "unsigned": (unsigned, False),
}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("machine", "name"),
    [*(("rk3399", name) for name in CASES), *(("sanitisers", name) for name in ("tuned", "lowest", "unsigned"))],
)
def test_the_kernels_equal_the_reference(machine, name, tmp_path):
    make, is_tuned = CASES[name]
    (path := tmp_path / "model.tflite").write_bytes(make())
    schedules = any_schedules(path, "aarch64", "speed", 0) if is_tuned else {}
    options = {"models": {"net": path}, "folder": tmp_path, "schedules": schedules}
    if machine == "sanitisers":
        codegen.generate(isa="aarch64", **options)
    else:
        llvm_codegen.generate(arch="aarch64", cpu="cortex-a53", **options)
    code = msgspec.json.decode((tmp_path / "net.json").read_bytes(), type=ModelCode)
    samples = draw_samples(code, RUNS)
    samples[-1] = [np.full_like(x, np.iinfo(x.dtype).min) for x in samples[-1]]
    inputs = b"".join(x.tobytes() for sample in samples for x in sample)
    model = Generated("net", tmp_path, code, (tmp_path / "net_weights.bin").read_bytes(), inputs)
    machines()[machine].compile(model)
    printed = machines()[machine].run([model], tmp_path, tmp_path)
    lines = re.findall(r"^outputs (.*)", printed, re.M)
    assert len(lines) == RUNS, printed[-5000:]
    ours = model.outputs(lines)

    reference = litert(path) if name == "unsigned" else tflite_micro(path, len(code.outputs))
    for run, sample in enumerate(samples):
        for at, theirs in enumerate(reference(*sample)):
            np.testing.assert_array_equal(ours[at][run], theirs, f"output {at}", strict=True)
    if name == "shapes":
        shared = set(re.findall(r"edge_tvm_share\((\w+)_\d+_task", model.source.read_text()))
        assert shared == {"conv", "pointwise", "depthwise", "dense", "add", "logistic"}


def test_a_log_of_the_plain_schedules_gives_a_warning_and_the_defaults(tmp_path):
    net = Net()
    net.conv(net.input((1, 8, 8, 4)), 16)
    space = Space(board="rk3399", backend="tvm", isa="aarch64", cpu="cortex-a53", prefer="speed")
    key = "conv int8[1, 8, 8, 4] -> int8[1, 8, 8, 16] size 3x3 padding 1x1"
    entry = Entry({"pixels": 2, "channels": 3, "unroll": 2}, {"pixels": 2, "channels": 4, "unroll": 6}, None)
    log = Log(board="rk3399", unit="nanoseconds", models={}, kernels={key: entry})
    kernels = kernels_of({"net": net.save(tmp_path)}, space, {key: entry.schedule})
    found = review(msgspec.json.decode(encode(log), type=Log), kernels, "rk3399")
    (complaint,) = found.complaints
    assert not found.schedules
    assert "has changed the choices for 1 kernel, so the default is used" in complaint
