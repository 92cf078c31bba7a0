"""ONNX's loops and branches stay loops and branches, and agree with onnxruntime."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

from build_rules.base.errors import EdgeError
from build_rules.compiler.frontends.load import load_graph
from build_rules.compiler.walk import flattened
from tests.compiler.host import Compiled, assert_close, onnx_runtime
from tests.compiler.onnx_models import body, node, normal, save_onnx
from tests.onnx_models import assert_within_steps, layers_of


def save_loop(folder, loop, inputs, constants, outputs, types=None):
    """ONNX infers no shapes for a Loop, and needs the types of its counter and its condition."""
    graph = loop.attribute[0].g
    for entry, kind in zip(graph.input, (TensorProto.INT64, TensorProto.BOOL), strict=False):
        entry.CopyFrom(helper.make_tensor_value_info(entry.name, kind, []))
    model = onnx.load(path := save_onnx(folder, [loop], inputs, constants, " ".join(outputs), types=types))
    for entry, shape in zip(model.graph.output, outputs.values(), strict=True):
        entry.CopyFrom(helper.make_tensor_value_info(entry.name, TensorProto.FLOAT, shape))
    onnx.save(model, path)
    return path


def refusal(path):
    with pytest.raises(EdgeError) as raised:
        load_graph(path)
    return str(raised.value)


@pytest.mark.slow
@pytest.mark.parametrize("directions", [[0, 1], [1, 0]])
def test_a_scan_takes_any_axes_and_directions_and_reads_outer_tensors(directions, tmp_path):
    step = [
        node("MatMul", "h w", "m"),
        node("Sum", "m a outer", "s"),
        node("Tanh", "s", "next"),
        node("Mul", "b g", "product"),
        node("Identity", "h", "old"),
        node("Neg", "next", "unused"),
    ]
    scan = node(
        "Scan",
        "first second p q",
        "last other y z nothing",
        body=body([*step, node("Identity", "h", "swapped")], "h g a b", "next swapped product old unused"),
        num_scan_inputs=2,
        scan_input_axes=[1, -1],
        scan_input_directions=directions,
        scan_output_axes=[-1, 1, 0],
        scan_output_directions=[*directions[::-1], 0],
    )
    inputs = {"first": (2, 3), "p": (2, 5, 3), "q": (2, 3, 5), "x": (3,)}
    constants = {"w": normal(3, 3), "second": normal(2, 3)}
    path = save_onnx(tmp_path, [node("Relu", "x", "outer"), scan], inputs, constants, "last other y z")
    assert "negative" not in assert_close(path, tmp_path).source


def test_a_quantised_scan_stays_in_integers_and_gives_the_interface_its_scales(tmp_path):
    step = [
        *(node("DequantizeLinear", f"{name} scale zero", f"real_{name}") for name in "hv"),
        node("DequantizeLinear", "w fine", "weights"),
        node("MatMul", "real_v weights", "m"),
        node("QuantizeLinear", "m scale zero", "q"),
        node("DequantizeLinear", "q scale zero", "d"),
        node("Max", "d real_h", "a"),
        node("Sub", "a bias", "s"),
        node("QuantizeLinear", "s scale zero", "next"),
        node("Identity", "next", "item"),
    ]
    scan = node("Scan", "first x", "last y", body=body(step, "h v", "next item"), num_scan_inputs=1)
    constants = {"scale": np.float32(0.25), "zero": np.int8(3), "fine": np.float32(0.0101), "bias": np.float32(2)}
    constants |= {"w": np.int8(normal(5, 3) * 30), "first": np.zeros((1, 3), np.int8)}
    path = save_onnx(tmp_path, [scan], {"x": (9, 1, 5)}, constants, "last y", types={"x": "int8"})
    model = assert_within_steps(path, tmp_path, 1)
    assert {(x.scale, x.zero_point) for x in (*model.code.inputs, *model.code.outputs)} == {(0.25, 3)}
    assert "float" not in model.source


@pytest.mark.slow
def test_a_branch_is_chosen_in_each_run_and_may_hold_a_recurrent_layer(tmp_path):
    then = [node("GRU", "x w r", " h", hidden_size=3, linear_before_reset=1), node("Neg", "x", "n")]
    otherwise = [node("Identity", "k", "constant"), node("Identity", "x", "same")]
    nodes = [
        node("ReduceSum", "x", "total", keepdims=0),
        node("GreaterOrEqual", "total zero", "is_high"),
        node(
            "If", "is_high", "y z", then_branch=body(then, "", "h n"), else_branch=body(otherwise, "", "constant same")
        ),
    ]
    constants = {"w": normal(1, 9, 2), "r": normal(1, 9, 3), "k": normal(1, 1, 3), "zero": np.float32(0)}
    path = save_onnx(tmp_path, nodes, {"x": (40, 1, 2)}, constants, "y z")
    model = assert_close(path, tmp_path, samples=6)
    assert {bool(x.sum() >= 0) for (x,) in model.samples(6)} == {False, True}
    assert len(list(flattened(load_graph(path).layers))) < 60


def test_a_loop_of_fixed_length_stacks_its_results(tmp_path):
    step = [
        node("Gather", "x i", "row"),
        node("Add", "row sum", "next"),
        node("Identity", "go", "again"),
        node("Neg", "next", "item"),
    ]
    loop = node("Loop", "count  first", "y z", body=body(step, "i go sum", "again next item"))
    path = save_loop(tmp_path, loop, {"x": (5, 3)}, {"count": np.int64(4), "first": normal(3)}, {"y": [3], "z": [4, 3]})
    assert "Scan" in layers_of(path)
    assert_close(path, tmp_path)


@pytest.mark.parametrize("limit", ["count", ""])
def test_a_loop_ends_at_its_count_or_its_condition(limit, tmp_path):
    step = [node("Add", "v v", "next"), node("Less", "next most", "again")]
    loop = node("Loop", f"{limit} starts x", "y", body=body(step, "i go v", "again next"))
    inputs, types = {"x": (), "count": (), "starts": ()}, {"count": "int64", "starts": "bool"}
    path = save_loop(tmp_path, loop, inputs, {"most": np.float32(100)}, {"y": []}, types)
    model, reference = Compiled(path, tmp_path), onnx_runtime(path)
    for count, starts in ((3, True), (50, True), (0, True), (3, False)):
        sample = np.array(1.5, np.float32), np.array(count), np.array(starts)
        assert model(*sample) == reference(*sample)


def test_a_loop_whose_value_grows_is_refused(tmp_path):
    step = [node("Concat", "v v", "next", axis=0), node("Identity", "go", "again")]
    loop = node("Loop", "count  x", "y", body=body(step, "i go v", "again next"))
    path = save_loop(tmp_path, loop, {"x": (1,)}, {"count": np.int64(2)}, {"y": [4]})
    assert 'Loop whose shape is not known before the run: node 0 "y"' in refusal(path)


def test_a_refused_node_in_a_body_is_named_with_its_loop(tmp_path):
    scan = node("Scan", "x", "y", body=body([node("Det", "v", "d")], "v", "d"), num_scan_inputs=1)
    assert refusal(save_onnx(tmp_path, [scan], {"x": (3, 2, 2)})).splitlines()[1:-1] == [
        '  Det: node 0 "d" in node 0 "y"'
    ]
