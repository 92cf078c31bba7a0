"""ONNX's gathers and scatters agree with onnxruntime, and never reach outside their tensors."""

import numpy as np
import pytest
from tvm import relax

from build_rules.base.errors import EdgeError
from build_rules.compiler.c.routines import print_routine
from build_rules.compiler.frontends.load import load_graph
from build_rules.compiler.frontends.relax_graph import traced
from build_rules.compiler.graph import Imported, Value
from build_rules.compiler.isa import ISAS
from build_rules.compiler.kernels.lower import lower
from build_rules.compiler.kernels.table import kernel_for
from tests.compiler.host import Compiled, assert_close, onnx_runtime
from tests.compiler.onnx_models import node, normal, save_cases, save_onnx
from tests.onnx_models import Qdq, assert_within_steps, layers_of

CACHE = (2, 4, 6)
LAST_COLUMN = np.int64([[[n, row, -1] for row in range(4)] for n in range(2)])


def scatter(operator, indices, updates, **attributes):
    nodes = [node(operator, "x i u", "s", **attributes), node("Neg", "s", "y")]
    return nodes, {"i": np.int64(indices), "u": normal(*updates)}, CACHE


@pytest.mark.slow
def test_constant_indices_may_be_anywhere(tmp_path):
    cases = {
        "column": scatter("ScatterND", LAST_COLUMN, (2, 4)),
        "block": scatter("ScatterND", [[1, 1], [1, 2]], (2, 6)),
        "whole": scatter("ScatterND", [[0], [1]], CACHE),
        "backwards": scatter("ScatterND", [[1, 2], [1, 1]], (2, 6)),
        "sums": scatter("ScatterND", [[1, 2], [0, -1], [1, 2]], (3, 6), reduction="add"),
        "row": scatter("ScatterElements", np.full((2, 1, 5), -2), (2, 1, 5), axis=1),
        "products": scatter("ScatterElements", [[[5, 0, 5], [-1, 2, 3]]], (1, 2, 3), axis=-1, reduction="mul"),
    }
    assert_close(save_cases(tmp_path, cases), tmp_path)


def test_a_cache_is_updated_in_one_pass_without_a_table(tmp_path):
    path = save_onnx(tmp_path, [node("ScatterND", "x i u", "y")], {"x": CACHE, "u": (2, 4)}, {"i": LAST_COLUMN})
    model = assert_close(path, tmp_path)
    assert (layers_of(path), model.code.weight_bytes) == (["Imported"], 0)


@pytest.mark.parametrize("index_type", ["int32", "int64"])
def test_computed_indices_count_from_the_end_and_are_clamped(index_type, tmp_path, capfd):
    """In two cases, `i` has one index for each of the first two axes. In the others it indexes the last."""
    nodes = [
        node("Gather", "x i", "a", axis=2),
        node("GatherElements", "x i", "b", axis=2),
        node("ScatterElements", "x i u", "c", axis=2, reduction="max"),
        node("Cast", "j", "wide", to=7),
        node("GatherND", "x wide", "d"),
        node("ScatterND", "x wide v", "e"),
    ]
    inputs, constants = {"x": CACHE, "i": (1, 3, 2), "j": (2, 2)}, {"u": normal(1, 3, 2), "v": normal(2, 6)}
    path = save_onnx(tmp_path, nodes, inputs, constants, "a b c d e", 18, dict.fromkeys("ij", index_type))
    model, reference, far = Compiled(path, tmp_path), onnx_runtime(path), np.iinfo(index_type)
    i, j = (
        np.array([[[-6, 5], [6, -7], [far.max, far.min]]], index_type),
        np.array([[-1, far.max], [-3, -2]], index_type),
    )
    inside = i.clip(-6, 5), j.clip([-2, -4], [1, 3]).astype(index_type)
    for ours, theirs in zip(model(normal(*CACHE), i, j), reference(normal(*CACHE), *inside), strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)
    assert not capfd.readouterr().err


def test_quantised_caches_and_embeddings_stay_in_bytes(tmp_path):
    net = Qdq()
    cache, column = net.dequantize(net.input(*CACHE, dtype="int8")), net.input(2, 4, dtype="int8")
    updated = net("ScatterND", cache, LAST_COLUMN, net.dequantize(column, 0.011, -7))
    table = net.dequantize(np.int8(normal(6, 5) * 30))
    rows = net("Gather", table, net("ArgMax", cache, axis=2))
    path = net.save(tmp_path, net.quantize(updated), net.quantize(rows))
    assert "float" not in assert_within_steps(path, tmp_path, 0).source


@pytest.mark.parametrize(
    ("operator", "indices", "updates"),
    [("ScatterND", (1, 2), (1, 7)), ("ScatterElements", (1, 5, 6), (1, 5, 6)), ("GatherElements", (1, 5, 6), None)],
)
def test_indices_or_updates_that_are_too_large_are_refused(operator, indices, updates, tmp_path):
    inputs = {"x": CACHE, "i": indices} | ({"u": updates} if updates else {})
    path = save_onnx(tmp_path, [node(operator, " ".join(inputs), "y")], inputs, types={"i": "int64"})
    with pytest.raises(EdgeError, match=f'{operator} .*has the indices .*node 0 "y"'):
        load_graph(path)


def test_a_hand_made_kernel_of_tvm_is_printed_without_the_offsets_of_its_runtime():
    inputs = [Value("", "float32", (4, 3)), Value("", "int32", (2, 1)), Value("", "float32", (2, 3))]
    graph = traced(lambda *operands: [relax.op.scatter_nd(*operands)], inputs)
    for layer in (each for each in graph.layers if isinstance(each.operator, Imported)):
        kernel = kernel_for(layer, ISAS["xtensa"], None)
        assert "offset" not in "".join(print_routine(lower("scatter", kernel.function)).body)
