"""A log that was written when a kernel had another default."""

import pytest

from build_rules.rules.tune import Space
from build_rules.tuning.codegen import kernels_of
from build_rules.tuning.kernels import review, schedules_in
from build_rules.tuning.log import Entry, Log
from tests.projects import REPOSITORY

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
