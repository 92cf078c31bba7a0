"""Float layers whose weights stay int8. The oracle is TFLite Micro, on the same model with the weights as floats."""

import numpy as np
import pytest

from build_rules.model.accuracy.compare import mismatches
from build_rules.model.accuracy.expected import Expected, write_expected
from build_rules.project.model import Preprocessing
from tests.compiler.host import Compiled, tflite_micro
from tests.compiler.medleys import DynamicRangeNet


def layers(folder, expanded):
    net = DynamicRangeNet(expanded=expanded)
    x = net.depthwise(net.conv(net.input((1, 5, 6, 3), "float32"), 32, activation="RELU6"), 2, bias=False)
    net.dense(x, 50, per_channel=False)
    (path := folder / f"{expanded}.tflite").write_bytes(net.build())
    return path


@pytest.mark.parametrize("isa", ["xtensa", "generic"])
def test_int8_weights_give_the_answers_of_their_floats_from_a_third_of_the_flash(isa, tmp_path):
    model, oracle = Compiled(layers(tmp_path, False), tmp_path, isa=isa), tflite_micro(layers(tmp_path, True))
    assert model.code.weight_bytes < 4 * (32 * 27 + 64 * 9 + 50 * 64) / 3
    for inputs in model.samples(2):
        np.testing.assert_allclose(model(*inputs)[0], oracle(*inputs)[0], atol=1e-5)


def test_verify_holds_compiled_code_to_the_float_tolerance(tmp_path):
    path, oracle = layers(tmp_path, False), tflite_micro(layers(tmp_path, True))
    write_expected(path, path, tmp_path / "e.npz", Preprocessing({}, "m.toml"))
    expected = Expected.load(tmp_path / "e.npz")
    right = np.stack([oracle(x)[0] for x in expected.inputs[0]])
    assert not list(mismatches([right], expected))
    assert list(mismatches([right * 1.003], expected))
