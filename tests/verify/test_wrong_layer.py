"""The search for the first wrong layer allows for the channels of dead filters, which the firmware lacks."""

from types import SimpleNamespace

import msgspec
import numpy as np
import pytest

from build_rules.backends.tvm.codegen import generate
from build_rules.base.outline import OutlinedCode
from build_rules.model.convert.reference import open_reference
from build_rules.verify.wrong_layer import first_wrong_layer
from tests.tflite_models import Net

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("wrong", [0, 1])
def test_a_layer_is_not_blamed_for_its_dead_filters(wrong, tmp_path):
    net = Net()
    x = net.conv(net.input((1, 5, 5, 4)), 8, bias=[2**24, 0] * 4)
    y = net.conv(x, 3, (1, 1))
    path, sample = net.save(tmp_path), net.rng.integers(-128, 128, (1, 5, 5, 4), np.int8)
    generate(models={"net": path}, folder=tmp_path, isa="xtensa")
    code = msgspec.json.decode((tmp_path / "net.json").read_bytes(), type=OutlinedCode)

    tensors = {each.name: each.values for each in open_reference(path).trace([sample])}
    right = tensors[x.name][..., 1::2], tensors[y.name]
    contents = [(values ^ (at >= wrong)).tobytes() for at, values in enumerate(right)]
    device = SimpleNamespace(trace=lambda *_: contents)
    assert first_wrong_layer(device, 0, code, path, [sample], {contents[1]}) == wrong
