"""A float kernel that TVM has fused writes all of its output, whatever follows the reduction in it."""

import numpy as np
import pytest

from tests.compiler.host import assert_close
from tests.compiler.onnx_models import normal
from tests.onnx_models import Qdq

SHAPE = (1, 3, 3, 3)
# Each reduction gives SHAPE.
REDUCTIONS = (
    lambda net: net("MaxPool", net.input(1, 3, 6, 6), kernel_shape=[2, 2], strides=[2, 2]),
    lambda net: net("MatMul", net.input(1, 3, 3, 2), net.input(2, 3)),
)
FOLLOWERS = (
    lambda net, x: net("Pad", x, [0, 0, 0, 0, 0, 1, 0, 0]),  # With a max pool, this is the shortcut of BlazeFace.
    lambda net, x: net("Pad", x, [0, 0, 0, 0, 0, 0, 2, 1]),
    lambda net, x: net("Pad", x, [0, 0, 0, 0, 2, 0, 0, 0]),  # Along an axis of length 1.
    lambda net, x: net("Pad", x, [0, 0, 0, 0, 0, 0, 1, 0], mode="edge"),
    lambda net, x: net("Concat", x, net.input(*SHAPE), axis=1),
    lambda net, x: net("Add", x, net("Transpose", x, perm=[0, 1, 3, 2])),
    lambda net, x: net("Add", x, normal(2, *SHAPE)),
    lambda net, x: net("Slice", x, [0], [2], [1]),
    lambda net, x: net("Tile", x, [1, 2, 1, 1]),
)


@pytest.mark.slow
def test_any_follower_of_a_reduction_writes_its_whole_output(tmp_path):
    net = Qdq()
    pairs = [(reduce, follow) for reduce in REDUCTIONS for follow in FOLLOWERS]
    outputs = [net("Add", follow(net, reduce(net)), np.float32(0.5)) for reduce, follow in pairs]
    assert_close(net.save(tmp_path, *outputs), tmp_path, samples=1)


def test_the_results_of_a_pool_need_no_scratch_space(tmp_path):
    net = Qdq()
    pooled = net("MaxPool", net.input(1, 4, 8, 8), kernel_shape=[2, 2], strides=[2, 2])
    model = assert_close(net.save(tmp_path, net("Add", pooled, normal(4, 1, 1))), tmp_path, samples=1)
    assert model.code.arena_bytes == 4 * (4 * 8 * 8 + 4 * 4 * 4)


def test_a_reversal_reads_the_right_elements_of_a_tile_or_a_reshape(tmp_path):
    """Their indices are a remainder and a quotient of a counter that runs backwards."""
    net = Qdq()
    tiled = net("Tile", net.input(2, 3), [1, 4])
    joined = net("Reshape", net("Transpose", net.input(2, 3, 4), perm=[0, 2, 1]), [2, 12])
    outputs = [net("Slice", x, [-1], [-99], [1], [-1]) for x in (tiled, joined)]
    assert_close(net.save(tmp_path, *outputs), tmp_path)
