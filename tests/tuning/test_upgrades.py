"""A log that was written when a kernel had another default, or another key."""

import numpy as np
import pytest

from build_rules.rules.tune import Space
from build_rules.tuning.codegen import kernels_of
from build_rules.tuning.kernels import review, schedules_in
from build_rules.tuning.log import Entry, Log
from tests.projects import REPOSITORY
from tests.tflite_models import Net

pytestmark = pytest.mark.slow

KEY = "conv float32[1, 3, 10, 10] -> float32[1, 6, 10, 10] size 5x5 padding 2x2 channels first"
TILE = {"pixels": 2, "channels": 3, "unroll": 5}


@pytest.mark.parametrize(
    ("schedule", "is_used", "is_told"),
    [
        (TILE | {"band": 10}, True, False),
        (TILE | {"unroll": 1, "band": 10}, False, True),
        ({"pixels": 1, "channels": 1, "unroll": 15, "band": 1}, False, True),
        (TILE | {"band": 2}, False, False),
    ],
    ids=["tuned", "impossible", "much slower", "the old default"],
)
def test_a_measured_schedule_outlasts_the_default_that_it_beat(schedule, is_used, is_told):
    log = Log(board="esp32", unit="instructions", models={}, kernels={KEY: Entry(schedule, TILE | {"band": 2}, None)})
    kernels = kernels_of({"m": REPOSITORY / "models/conv2d.onnx"}, Space("esp32", "tvm", "xtensa"), schedules_in(log))
    found = review(log, kernels, "esp32")
    assert (found.schedules == {KEY: schedule}, "changed the choices" in str(found.complaints)) == (is_used, is_told)


def silu(net):
    x = net.conv(net.input((1, 12, 12, 8)), 16)
    gate = net.node("LOGISTIC", [x], net.tensor(x.shape, "int8", 1 / 256, -128))
    return net.node("MUL", [x, gate], net.like(x), "MulOptions")


def padded_with_ones(net):
    x = net.input((1, 12, 12, 8))
    margins, one = (
        net.integers([[0, 0], [1, 1], [1, 1], [0, 0]]),
        net.like(x, (1,), data=np.int8([x.zero_points[0] + 1])),
    )
    return net.conv(net.node("PADV2", [x, margins, one], net.like(x, (1, 14, 14, 8))), 16, padding="VALID")


@pytest.mark.parametrize(
    ("build", "old_key"),
    [
        (silu, "conv int8[1, 12, 12, 8] -> int8[1, 12, 12, 16] size 3x3 padding 1x1"),
        (padded_with_ones, "conv int8[1, 14, 14, 8] -> int8[1, 12, 12, 16] size 3x3"),
    ],
    ids=["SiLU", "PADV2"],
)
def test_an_entry_still_counts_when_more_layers_join_its_kernel(build, old_key, tmp_path):
    net, space = Net(), Space("esp32c3", "tvm", "riscv32")
    models = {"m": net.save(tmp_path, build(net))}
    (kernel,) = kernels_of(models, space, {})
    assert kernel.key != old_key
    default, tuned = kernel.candidates[:2]
    log = Log(board="esp32c3", unit="instructions", models={}, kernels={old_key: Entry(tuned, default, None)})
    found = review(log, kernels_of(models, space, schedules_in(log)), "esp32c3")
    assert found.schedules == {kernel.key: tuned}
    assert "entr" not in str(found.complaints)
