"""A float input that a TFLite model casts to indices."""

import numpy as np
import pytest

from build_rules.base.errors import EdgeError
from build_rules.base.signature import Tensor
from build_rules.model.quantise.tflite.indices import require_exact_indices
from tests.tflite_models import Net


def check(folder, scale, values):
    net = Net()
    row = net.reshape(net.input((1, 3), "float32"), (3,))
    source = net.save(folder, net.node("CAST", [row], net.tensor((3,), "int32")))
    require_exact_indices(source, [Tensor("tokens", "int8", (1, 3), scale, -128)], [np.float32([[values]])], "m.toml")


def test_indices_that_int8_would_change_are_refused(tmp_path):
    with pytest.raises(EdgeError, match='"tokens" holds indices, and int8 would turn 7 into another'):
        check(tmp_path, 2.0, [0, 7, 510])


@pytest.mark.parametrize(("scale", "values"), [(1.0, [0, 7, 255]), (2.0, [0.5, 7, 510])])
def test_indices_that_int8_keeps_and_measurements_pass(tmp_path, scale, values):
    check(tmp_path, scale, values)
