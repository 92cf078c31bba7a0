"""A normalised model gives the answers that onnxruntime gives for the original."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from build_rules.base.errors import EdgeError
from build_rules.model.convert import onnx_file
from build_rules.model.convert.interpreters import onnx_reference
from build_rules.model.convert.onnx_limits import all_nodes
from build_rules.model.convert.onnx_normal import normalised, origin
from tests.compiler.onnx_models import node, normal, save_onnx

IMAGE = (1, 3, 5, 7)
MICROSOFT = {"domain": "com.microsoft"}


def answers(model):
    inputs = [
        normal(*(dim.dim_value for dim in x.type.tensor_type.shape.dim)) for x in onnx_file.fed_inputs(model.graph)
    ]
    return onnx_reference(model.SerializeToString()).run(inputs)


def built(nodes, constants=None, opset=17, shape=IMAGE):
    """A model from x to y, whose output has no shape."""
    weights = [numpy_helper.from_array(np.asarray(array), name) for name, array in (constants or {}).items()]
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, size) for name, size in (("x", shape), ("y", None)))
    imports = [helper.make_opsetid("", opset), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(helper.make_graph(nodes, "test", [x], [y], weights), opset_imports=imports, ir_version=8)


def assert_same(model, tolerance=1e-5):
    """Return the operators of the normalised model."""
    result = normalised(model)
    onnx.checker.check_model(onnx.shape_inference.infer_shapes(result, data_prop=True), full_check=True)
    assert {each.domain: each.version for each in result.opset_import}[""] >= 13
    np.testing.assert_allclose(answers(result)[0], answers(model)[0], atol=tolerance, strict=True)
    return [each.op_type for each in all_nodes(result)]


def scales(*factors):
    return {"k": np.float32([1, 1, *factors])}


STATISTICS = {name: np.abs(normal(*IMAGE[1:], seed=seed)) + 0.1 for seed, name in enumerate("abcd")}
OLD = {
    "Clip": (9, node("Clip", "x", "y", max=0.5)),
    "Dropout": (10, node("Dropout", "x", "y", ratio=0.5)),
    "Pad": (9, node("Pad", "x", "y", pads=[0, 0, 1, 2, 0, 1, 0, 0], value=1.5)),
    "Slice": (9, node("Slice", "x", "y", starts=[1, -3], ends=[2**31 - 1, -1], axes=[1, 3])),
    "Split": (11, node("Split", "x", "z y", split=[2, 3], axis=2)),
    "Squeeze": (12, node("Squeeze", "x", "y", axes=[0])),
    "Unsqueeze": (7, node("Unsqueeze", "x", "y", axes=[1, 3])),
    "ReduceSum": (12, node("ReduceSum", "x", "y", axes=[-1, 1], keepdims=0)),
    "TopK": (9, node("TopK", "x", "y z", k=2)),
    "Softmax": (11, node("Softmax", "x", "y")),
    "LogSoftmax": (9, node("LogSoftmax", "x", "y", axis=2)),
    "Softmax of one axis": (9, node("Softmax", "x", "y", axis=3)),
    "Hardmax": (12, node("Hardmax", "x", "y", axis=-2)),
    "Upsample 7": (7, node("Upsample", "x", "y", scales=[1.0, 1.0, 3.0, 1.5])),
    "Upsample 9": (9, node("Upsample", "x k", "y", mode="linear"), scales(2, 3)),
    "Resize down": (10, node("Resize", "x k", "y"), scales(0.6, 0.6)),
    "Resize down and up": (10, node("Resize", "x k", "y"), scales(0.6, 2.5)),
    "Resize 11": (11, node("Resize", "x e e k", "y"), {"e": np.float32([]), "k": np.int64([1, 3, 4, 9])}),
    "Scatter": (9, node("Scatter", "x i u", "y", axis=2), {"i": np.int64([[[[3]]]]), "u": normal(1, 1, 1, 1)}),
    "BatchNormalization": (7, node("BatchNormalization", "x a b c d", "y", spatial=0), STATISTICS),
    "Relu 6": (6, node("Relu", "x", "y")),
    "ImageScaler": (8, node("ImageScaler", "x", "y", scale=2.0, bias=[1.0, 2.0, 3.0])),
    "Affine": (8, node("Affine", "x", "y", alpha=2.0, beta=1.0)),
    "Gelu": (12, node("Gelu", "x", "y", **MICROSOFT)),
    "BiasGelu": (17, node("BiasGelu", "x k", "y", **MICROSOFT), {"k": normal(7)}),
    "FastGelu": (17, node("FastGelu", "x k", "y", **MICROSOFT), {"k": normal(7)}),
    "QuickGelu": (17, node("QuickGelu", "x", "y", alpha=1.5, **MICROSOFT)),
}


@pytest.mark.parametrize("case", OLD)
def test_an_old_or_a_vendors_operator_keeps_its_meaning(case):
    opset, old, *constants = OLD[case]
    assert_same(built([old], *constants, opset=opset))


def test_a_model_in_normal_form_is_left_alone():
    model = built([node("Softmax", "x", "y")])
    assert normalised(model) is model


def branch(*nodes, constants=()):
    return helper.make_graph(nodes, "branch", [], [helper.make_empty_tensor_value_info(nodes[-1].output[0])], constants)


def if_rank_is_4(source, result, then, otherwise):
    test = [node("Shape", source, f"{result}1"), node("Size", f"{result}1", f"{result}2")]
    choice = node("If", f"{result}3", result, then_branch=then, else_branch=otherwise)
    return [*test, node("Equal", f"{result}2 four", f"{result}3"), choice]


@pytest.mark.parametrize("at_run_time", [False, True])
def test_an_if_on_shapes_becomes_its_branch_and_one_on_data_stays(at_run_time):
    weight = [numpy_helper.from_array(normal(7), "w")]
    inner = if_rank_is_4("t", "u", branch(node("Neg", "t", "v")), branch(node("Mul", "t w", "v"), constants=weight))
    first = if_rank_is_4("x", "a", branch(node("Squeeze", "x", "t", axes=[0]), *inner), branch(node("Abs", "x", "t")))
    # This If tests a shape that the first one decides, and its branches use the same names.
    nodes = [*first, *if_rank_is_4("a", "b", branch(node("Neg", "a", "t")), branch(node("Softmax", "a", "t")))]
    if at_run_time:
        test = [node("ReduceMax", "x", "m", keepdims=0), node("Cast", "m", "c", to=TensorProto.BOOL)]
        other = branch(node("Squeeze", "x", "b", axes=[0]))
        nodes = [*test, node("If", "c", "y", then_branch=branch(*nodes), else_branch=other)]
    else:
        nodes.append(node("Identity", "b", "y"))
    assert assert_same(built(nodes, {"four": np.int64(4)}, opset=11)).count("If") == at_run_time


def test_local_functions_are_inlined_and_their_nodes_keep_a_place_in_the_file():
    model = built([node("Abs", "x", "a"), node("Twice", "a", "y", domain="own")])
    model.opset_import.add(domain="own", version=1)
    model.functions.append(
        helper.make_function("own", "Twice", "p", "q", [node("Add", "p p", "q")], model.opset_import)
    )
    assert assert_same(model) == ["Abs", "Add"]
    assert origin(normalised(model).graph.node[0]) == (0, "Abs", "a")


def test_sparse_and_float16_weights_are_expanded():
    half = [node("Cast", "x", "h", to=TensorProto.FLOAT16), node("Mul", "h k", "m"), node("Cast", "m", "f", to=1)]
    model = built([*half, node("Add", "f s", "y")], {"k": np.float16(normal(7))})
    parts = numpy_helper.from_array(np.float32([4, 5]), "s"), numpy_helper.from_array(np.int64([[0, 1], [3, 6]]), "i")
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, [5, 7]))
    assert_same(model, 5e-3)
    assert [tensor.data_type for tensor in normalised(model).graph.initializer] == [TensorProto.FLOAT] * 2


def prepared(model, folder):
    model.graph.output[0].type.tensor_type.shape.dim.extend([onnx.TensorShapeProto.Dimension()] * 4)
    onnx.save(model, folder / "source.onnx")
    onnx_file.prepare(folder / "source.onnx", folder / "m.onnx", {}, "m.toml")
    return onnx.load(folder / "m.onnx")


def test_an_operator_may_be_newer_than_the_files_operator_set(tmp_path):
    nodes = [node("LayerNormalization", "x k k", "n"), node("Softmax", "n", "s"), node("Gelu", "s", "y", **MICROSOFT)]
    model = built(nodes, {"k": normal(7)}, opset=12)
    np.testing.assert_allclose(answers(prepared(model, tmp_path))[0], answers(model)[0], atol=1e-6, strict=True)
    assert onnx_file.signature(tmp_path / "m.onnx").outputs[0].shape == IMAGE


def test_a_flat_prelu_slope_goes_with_the_channels_only_if_it_cannot_go_with_the_last_axis(tmp_path):
    for shape, meant in ((IMAGE, (3, 1, 1)), ((1, 3, 5, 3), (3,))):
        flat, valid = (built([node("PRelu", "x k", "y")], {"k": normal(3).reshape(s)}, 9, shape) for s in (3, meant))
        np.testing.assert_array_equal(answers(prepared(flat, tmp_path)), answers(valid))

    nodes = [node("PRelu", "x k", "a"), node("MaxPool", "a", "b", kernel_shape=[1, 5]), node("PRelu", "b second", "y")]
    source = save_onnx(tmp_path, nodes, {"x": IMAGE}, {"k": normal(3), "second": normal(3)})
    with pytest.raises(EdgeError, match='slope "second" fits both the channels and the last axis'):
        onnx_file.prepare(source, tmp_path / "m.onnx", {}, "m.toml")
