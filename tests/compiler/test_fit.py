"""The plan that is chosen for the room that a model has."""

import ctypes
from unittest import mock

import numpy as np
import pytest

from build_rules.compiler.frontends.load import load_graph
from build_rules.compiler.plan.fit import Fitter
from tests.compiler.host import Compiled, assert_close, tflite_micro
from tests.compiler.onnx_models import node, normal, save_onnx
from tests.tflite_models import Net

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    """Two inverted residual blocks, whose widest tensors are far larger than their ends."""
    net = Net()
    x = net.conv(net.input((1, 48, 48, 3)), 8, stride=(2, 2), name="stem")
    x = net.add(net.conv(net.depthwise(net.conv(x, 48, (1, 1))), 8, (1, 1)), x)
    net.conv(net.depthwise(net.conv(x, 32, (1, 1)), stride=(2, 2)), 16, (1, 1))
    return net.save(tmp_path_factory.mktemp("blocks"))


@pytest.mark.parametrize("isa", ["xtensa", "riscv32"])
def test_less_room_gives_a_slower_plan_that_fits_and_is_kept_while_it_fits(isa, path):
    fitter = Fitter(load_graph(path), isa)
    fastest, least = fitter.within(), fitter.within(0)
    assert least.regions[0] < 0.3 * fastest.regions[0]
    assert fitter.within(*fastest.regions) == fastest
    earlier = fastest
    for room in np.geomspace(fastest.regions[0] - 1, least.regions[0], 8).round().astype(int).tolist():
        found = fitter.within(room)
        assert found.regions[0] <= room
        assert found.cycles >= earlier.cycles
        assert fitter.within(*found.regions) == fitter.within((room + found.regions[0]) // 2) == found
        earlier = found
    assert Fitter(load_graph(path), isa).within(room) == found, "a plan depends on the rooms that were asked before"


def test_with_too_little_room_the_plan_is_the_smallest_and_names_its_peak(path):
    graph = load_graph(path)
    found = Fitter(graph, "xtensa").within(1000)
    assert found == Fitter(graph, "xtensa", "ram").within()
    assert 48 * 48 * 3 < found.regions[0] < 48 * 48 * 3 + 3000
    assert found.peak_layers


def test_a_model_that_fits_neither_region_uses_both(path, tmp_path):
    room = (7500, 7500)
    layout = Fitter(load_graph(path), "xtensa").within(*room)
    assert len(layout.regions) == 2
    assert layout.fits(room)
    with mock.patch.object(Fitter, "within", return_value=layout):
        model = Compiled(path, tmp_path)
    ctypes.memset(model.library.net_arena2, 0x7B, layout.regions[1])
    for value, offset in layout.offsets.items():
        assert (
            offset + value.bytes <= layout.regions[0]
            or layout.regions[0] <= offset <= sum(layout.regions) - value.bytes
        )
    for inputs in model.samples(3):
        np.testing.assert_array_equal(model(*inputs)[0], tflite_micro(path)(*inputs)[0])


def test_a_second_region_is_left_free_if_the_first_is_enough(path):
    fitter = Fitter(load_graph(path), "xtensa")
    assert fitter.within(*fitter.within().regions, 10**6) == fitter.within()


def test_the_smallest_plan_overwrites_nothing_if_that_packs_better(tmp_path):
    """In place, each convolution has a lower peak, but its large band fits no gap that the pools leave."""
    nodes = [
        node("Conv", "x first", "a", pads=[1, 1]),
        node("MaxPool", "a", "b", kernel_shape=[2], strides=[2]),
        node("Conv", "b second", "c", pads=[1, 1]),
        node("MaxPool", "c", "y", kernel_shape=[2], strides=[2]),
    ]
    weights = {"first": normal(32, 16, 3), "second": normal(64, 32, 3)}
    path = save_onnx(tmp_path, nodes, {"x": (1, 16, 16)}, weights)
    model = assert_close(path, tmp_path, prefer="ram")
    assert model.code.arena_bytes <= 3888  # What it took before there were line buffers.
