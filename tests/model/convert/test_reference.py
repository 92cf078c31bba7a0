"""Which interpreter answers for a model."""

import numpy as np
import pytest

from build_rules.model.convert.reference import open_reference
from build_rules.model.convert.tflite_edit import edit_tflite
from tests.tflite_models import Net


@pytest.mark.parametrize("version", [1, 3])
def test_an_operator_that_the_reference_kernels_lack_is_left_to_litert(tmp_path, version):
    """Keras's UpSampling2D becomes an int8 TILE, which is version 3 of that operator."""
    net = Net()
    x = net.input((1, 3))
    net.node("TILE", [x, net.integers([1, 2])], net.like(x, [1, 6]))
    path = net.save(tmp_path)
    with edit_tflite(path) as model:
        model.operatorCodes[0].version = version
    reference = open_reference(path)
    assert reference.name == "litert"
    assert reference.run([np.int8([[1, 2, 3]])])[0].tolist() == [[1, 2, 3, 1, 2, 3]]


def test_litert_sums_negative_integers(tmp_path):
    net = Net()
    x = net.input((1, 2), "int8", 0.1, 0)
    tiled = net.node("TILE", [x, net.integers([1, 2])], net.like(x, [1, 4]))
    net.node("SUM", [tiled, net.integers([1])], net.tensor((1,), "int8", 0.2, 0), "ReducerOptions")
    reference = open_reference(net.save(tmp_path))
    assert (reference.name, reference.run([np.int8([[-50, 3]])])[0].tolist()) == ("litert", [-47])


@pytest.mark.parametrize(("operator", "is_exact"), [("NEG", True), ("ELU", False)])
def test_the_reference_is_exact_unless_float_arithmetic_is_rounded(operator, is_exact, tmp_path):
    net = Net()
    x = net.dequantize(net.input((1, 3)))
    net.quantize(net.node(operator, [x], net.like(x)))
    reference = open_reference(net.save(tmp_path))
    assert (reference.name, reference.slack == (0,)) == ("tflite-micro", is_exact)
