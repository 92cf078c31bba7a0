"""onnxruntime saturates sums of uint8 by int8 products on an x86 without VNNI. The reference must not."""

import pickle
import platform
import shutil
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper

from build_rules.model.convert.reference import open_reference

DEPTH = 16
X = np.full((1, DEPTH), 255, np.uint8)
W = np.tile(np.int8([127, -128]), (DEPTH, 1))  # Two products in a row overflow 16 bits.
SUMS = X.astype(int) @ W
SCALE = 2**13
ROUNDED = np.rint(SUMS / SCALE) + 128
CONSTANTS = {
    **{"w": W, "filters": W.T.reshape(2, DEPTH, 1, 1), "image": np.int64([1, DEPTH, 1, 1])},
    **{"one": np.float32(1), "scale": np.float32(SCALE), "u0": np.uint8(0), "s0": np.int8(0), "u128": np.uint8(128)},
}
QUANTISED = "one, u0, {}, one, s0, scale, u128"
BRANCH = "g () => (int32[1, 2] z) { z = MatMulInteger(x, w) }"
# For each case: the output's type, the nodes, and the right answer. `x` and `v` are inputs, and `v` equals `w`.
CASES = {
    "QLinearConv": ("uint8", f"i = Reshape(x, image) y = QLinearConv(i, {QUANTISED.format('filters')})", ROUNDED),
    "QLinearMatMul": ("uint8", f"y = QLinearMatMul(x, {QUANTISED.format('w')})", ROUNDED),
    "QGemm": ("uint8", 'y = com.microsoft.QGemm(x, one, u0, w, one, s0, "", scale, u128)', ROUNDED),
    "ConvInteger": ("int32", "i = Reshape(x, image) y = ConvInteger(i, filters)", SUMS),
    "MatMulInteger": ("int32", "y = MatMulInteger(x, w)", SUMS),
    "an operand that is no constant": ("int32", "t = Identity(v) y = MatMulInteger(x, t)", SUMS),
    "MatMulIntegerToFloat": ("float", "y = com.microsoft.MatMulIntegerToFloat(x, w, one, one)", SUMS),
    "DynamicQuantizeMatMul": ("float", "f = Cast<to=1>(x) y = com.microsoft.DynamicQuantizeMatMul(f, w, one)", SUMS),
    "a subgraph": ("int32", f"c = Cast<to=9>(one) y = If<then_branch={BRANCH}, else_branch={BRANCH}>(c)", SUMS),
    "QDQ, which a board fuses": (
        "uint8",
        "a = DequantizeLinear(x, one, u0) b = DequantizeLinear(v, one, s0) p = MatMul(a, b)"
        " y = QuantizeLinear(p, scale, u128)",
        ROUNDED,
    ),
}
RUN_EACH = """
import pickle, sys, onnxruntime
options = onnxruntime.SessionOptions()
options.graph_optimization_level, options.log_severity_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL, 3
models, feed = pickle.load(sys.stdin.buffer)
pickle.dump([onnxruntime.InferenceSession(each, options).run(None, feed)[0] for each in models], sys.stdout.buffer)
"""


def save(folder, case):
    dtype, nodes, _ = CASES[case]
    model = onnx.parser.parse_model(
        f'<ir_version: 8, opset_import: ["": 17, "com.microsoft": 1]>'
        f" m (uint8[1, {DEPTH}] x, int8[{DEPTH}, 2] v) => ({dtype}[] y) {{ {nodes} }}"
    )
    model.graph.initializer.extend(numpy_helper.from_array(np.array(each), name) for name, each in CONSTANTS.items())
    onnx.save(model, folder / "m.onnx")
    return folder / "m.onnx"


@pytest.fixture
def loaded(monkeypatch):
    """The bytes of each model that the real onnxruntime is given."""
    models, start = [], onnxruntime.InferenceSession

    def recording(content, *arguments, **keywords):
        models.append(content)
        return start(content, *arguments, **keywords)

    monkeypatch.setattr(onnxruntime, "InferenceSession", recording)
    return models


def right_operand_types(graph, types):
    types = types | {value.name: value.type.tensor_type.elem_type for value in (*graph.input, *graph.value_info)}
    types |= {tensor.name: tensor.data_type for tensor in graph.initializer}
    for node in graph.node:
        for attribute in (each for each in node.attribute if each.HasField("g")):
            yield from right_operand_types(attribute.g, types)
        if any(word in node.op_type for word in ("Conv", "MatMul", "Gemm", "LSTM", "Attention")):
            yield types[node.input[3 if node.op_type.startswith(("QLinear", "QGemm")) else 1]]


def multiplies_only_uint8(content):
    graph = onnx.shape_inference.infer_shapes(onnx.load_from_string(content)).graph
    return set(right_operand_types(graph, {})) == {onnx.TensorProto.UINT8}


@pytest.mark.parametrize("case", CASES)
def test_the_reference_is_exact_and_never_multiplies_uint8_by_int8(tmp_path, loaded, case):
    (result,) = open_reference(save(tmp_path, case), interpreted="QDQ" in case).run([X, W])
    assert result.ravel().tolist() == CASES[case][2].ravel().tolist()
    assert multiplies_only_uint8(loaded[-1])


@pytest.mark.parametrize("operator", ["DynamicQuantizeLSTM", "QAttention"])
def test_an_lstm_and_an_attention_layer_keep_their_results(tmp_path, loaded, operator):
    """Weights of 7 bits cannot saturate, so onnxruntime on the unchanged file is right on every CPU."""
    dice = np.random.default_rng(0)

    def weights(*shape):
        return dice.integers(-63, 64, shape, np.int8)

    if operator == "QAttention":
        x, options = dice.integers(0, 256, (1, 3, 4), np.uint8), {"num_heads": 2}
        operands = [weights(4, 12), np.zeros(12, np.float32), np.float32(0.01), np.float32(0.01), None, np.uint8(99)]
        operands.append(np.int8(3))
    else:
        x, options = dice.random((3, 1, 4), np.float32), {"hidden_size": 2}
        operands = [weights(1, 4, 8), weights(1, 2, 8), *[None] * 5, *[np.float32([0.02]), np.int8([3])] * 2]
    names = ["" if each is None else f"k{at}" for at, each in enumerate(operands)]
    graph = helper.make_graph(
        [helper.make_node(operator, ["x", *names], ["y"], domain="com.microsoft", **options)],
        "m",
        [helper.make_tensor_value_info("x", helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)],
        [helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, None)],
        [numpy_helper.from_array(np.array(each), name) for name, each in zip(names, operands, strict=True) if name],
    )
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("com.microsoft", 1)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=8), tmp_path / "m.onnx")
    (wanted,) = onnxruntime.InferenceSession(tmp_path / "m.onnx").run(None, {"x": x})
    np.testing.assert_allclose(open_reference(tmp_path / "m.onnx").run([x])[0], wanted, atol=1e-6)
    assert np.ptp(wanted) > 0.01
    assert multiplies_only_uint8(loaded[-1])


@pytest.mark.slow
@pytest.mark.skipif(platform.machine() != "x86_64" or not shutil.which("qemu-x86_64"), reason="needs qemu-x86_64")
def test_on_an_emulated_cpu_without_vnni_the_file_saturates_and_the_reference_does_not(tmp_path, loaded):
    models = [save(tmp_path, "QLinearConv").read_bytes()]
    for case in CASES:
        open_reference(save(tmp_path, case), interpreted="QDQ" in case)
        models.append(loaded[-1])
    command = ["qemu-x86_64", "-cpu", "Haswell", sys.executable, "-c", RUN_EACH]
    done = subprocess.run(command, input=pickle.dumps((models, {"x": X, "v": W})), capture_output=True, check=True)
    unchanged, *results = (each.ravel().tolist() for each in pickle.loads(done.stdout))
    assert unchanged != ROUNDED.ravel().tolist()
    assert results == [answer.ravel().tolist() for _, _, answer in CASES.values()]
