"""Where each layer runs, and why."""

import pytest

from build_rules.backends.nncase import kpu
from tests.backends.nncase.bench import assert_close, onnx_answers, reals
from tests.compiler.onnx_models import node, normal

pytestmark = pytest.mark.slow


def one_5x5_among_3x3(bench):
    after = [
        node("Conv", "c features.2.weight", "d", name="wide", pads=[2] * 4),
        node("Conv", "d u", "y", name="last", pads=[1] * 4),
    ]
    source = bench.convolution(after, {"features.2.weight": normal(5, 4, 5, 5), "u": normal(2, 5, 3, 3)})
    bench.declare(source, reals())
    return source


def test_a_5x5_convolution_is_named_as_on_the_cpu_with_the_reason(bench, tmp_path):
    bench.cache = tmp_path / "store"  # Only a step that runs prints its summary.
    source = one_5x5_among_3x3(bench)
    output = bench.doit("kmodel:k")
    assert "2 of 3 convolutions on the KPU" in output
    assert "CPU  features.2 (wide)  Conv2D    1x5x8x10" in output
    convolutions = [layer for layer in bench.layers if layer["operator"] == "Conv2D"]
    assert [(each["name"], each["device"], bool(each["reason"])) for each in convolutions] == [
        ("layer", "KPU", False),
        ("wide", "CPU", True),
        ("last", "KPU", False),
    ]
    assert_close(bench.simulate(reals()), onnx_answers(source, reals()))
    warning = "features.2 (wide) runs on the CPU: its kernel size is 5x5, and the KPU has 1x1 and 3x3\n  fix: use 3x3"
    assert warning in bench.doit("kmodel:k")
    assert bench.outcomes()["kmodel:k"] == "current"


def test_a_target_can_forbid_convolutions_on_the_cpu(bench):
    one_5x5_among_3x3(bench)
    bench.target("cpu_convolutions = false")
    fault = bench.compile().fault
    assert fault.startswith("targets/k.toml: m breaks cpu_convolutions = false")
    assert "(wide) runs on the CPU" in fault
    assert bench.json("build/k/placement.json")["ok"] is False


@pytest.mark.parametrize(
    ("shape", "weights", "attributes", "reason"),
    [
        ((1, 4, 8, 8), (4, 2, 3, 3), {"group": 2}, "it has 2 groups"),
        ((1, 2, 260, 4), (2, 2, 3, 3), {}, "its input's height is 260"),
        ((1, 2, 4, 516), (2, 2, 3, 3), {}, "its input's width is 516"),
        ((1, 1030, 4, 4), (2, 1030, 1, 1), {}, "it has 1,030 channels"),
        ((1, 2, 256, 4), (2, 2, 3, 3), {"pads": [2] * 4}, "its padding makes the input too large"),
    ],
)
def test_each_limit_of_the_kpu_is_told_apart(bench, shape, weights, attributes, reason):
    bench.declare(bench.convolution(shape=shape, weights=weights, **attributes), reals(shape, 2))
    bench.passes()
    (layer,) = bench.layers
    assert (layer["name"], layer["device"]) == ("layer", "CPU")
    assert layer["reason"].startswith(reason)
    assert layer["fix"]


def test_a_layer_beyond_the_kpus_ram_is_named_with_its_size(bench):
    shape = (1, 1, 128, 128)
    after = [node("Conv", "c big", "d", name="hungry"), node("Conv", "d small", "y", name="modest")]
    constants = {"big": normal(130, 4, 1, 1), "small": normal(1, 130, 1, 1)}
    bench.declare(bench.convolution(after, constants, shape, (4, 1, 3, 3)), reals(shape, 1))
    assert f'the layer "hungry" needs {134 * 128 * 128:,} bytes of the KPU\'s 2,097,152' in bench.refusal()


@pytest.mark.parametrize(
    ("kernel", "fix"), [((5, 5), "two in a row"), ((3, 1), "pad the kernel with zeros"), ((2, 2), "pad the kernel")]
)
def test_the_advice_suits_the_kernel(kernel, fix):
    ((_, advice),) = kpu.obstacles((1, 3, 8, 8), (4, 3, *kernel))
    assert fix in advice
