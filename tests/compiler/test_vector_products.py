"""int8 multiplications with a vector unit, for every pair of bytes."""

import re

import numpy as np
import pytest

from tests.compiler.host import Compiled, tflite_micro
from tests.compiler.test_chips import Case
from tests.firmware.workshop import shared_workshop
from tests.tflite_models import Net

pytestmark = pytest.mark.slow

# The scale and the zero point of each input and of the output, and the activation.
LAYERS = (
    ((0.5, 127), (0.5, 127), (128.0, -100), "NONE"),  # The greatest product.
    ((0.5, 127), (0.5, -128), (128.0, 100), "NONE"),  # The least.
    ((0.5, 3), (0.5, -7), (1.0, 5), "NONE"),  # The smallest shift, and many ties.
    ((0.021357, -20), (1 / 256, -128), (0.019412, -31), "NONE"),  # A gate.
    ((0.047, 9), (0.033, 1), (0.06, -60), "RELU6"),
    ((1e-4, 0), (1e-4, 0), (1.0, 7), "NONE"),  # One output, whatever the inputs.
    ((0.5, 0), (0.5, 0), (0.3, 0), "NONE"),  # Too large a factor for the vector kernels.
)
ROWS = 8  # Of 256 elements. In each, one input has every byte, and the other has one.


def products():
    net, outputs = Net(), []
    for at, (first, second, (scale, zero_point), activation) in enumerate(LAYERS):
        a, b = net.input((ROWS, 256), "int8", *first), net.input((ROWS if at % 2 else 1, 256), "int8", *second)
        outputs.append(net.multiply(a, b, scale=scale, zero_point=zero_point, activation=activation))
    return net.build(*outputs)


@pytest.mark.parametrize(("board", "isa"), [("esp32s3", "xtensa-s3"), ("corstone-300", "cortex-m55")])
def test_the_chip_and_the_plain_c_equal_the_reference(board, isa, tmp_path, tmp_path_factory):
    (path := tmp_path / "products.tflite").write_bytes(products())
    plain, reference = Compiled(path, tmp_path, isa), tflite_micro(path, len(LAYERS))
    assert len(set(re.findall(r"void multiply_\w{10}\(", plain.source))) == len(LAYERS) - 1
    case = Case("products", path, path, "int8", {"isa": isa})
    every = np.arange(-128, 128, dtype=np.int8)
    with shared_workshop(tmp_path_factory.getbasetemp(), board).build([case]).device() as device:
        for some in every.reshape(-1, ROWS):
            a = some[:, None].repeat(256, axis=1)
            inputs = [x for at in range(len(LAYERS)) for x in (a, np.tile(every, (ROWS if at % 2 else 1, 1)))]
            expected = reference(*inputs)
            np.testing.assert_array_equal(plain(*inputs), expected)
            assert device.run(0, [x.tobytes() for x in inputs]).outputs == [y.tobytes() for y in expected]
