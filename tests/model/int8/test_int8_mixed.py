"""`int8:M` on models with parts that must stay float. onnxruntime on the source is the oracle."""

import numpy as np
import onnx
import pytest

from build_rules.base.errors import EdgeError
from build_rules.model.accuracy import compare
from build_rules.model.accuracy.expected import Expected, write_expected
from build_rules.model.convert import onnx_file
from build_rules.model.convert.reference import open_reference, read_signature
from build_rules.model.int8.action import to_int8
from build_rules.model.samples.values import quantise, real_rows
from build_rules.project.model import Preprocessing
from tests.compiler.host import Compiled
from tests.compiler.onnx_models import normal
from tests.compiler.test_control import counted_loop
from tests.tflite_models import Net

MODELS = {
    "a branch that reads the input and a later tensor": """
        (float[1, 2] x, bool flag) => (float[1, 2] y) <float[2, 2] w = {1, 2, -1, 0.5}> {
            a = MatMul(x, w)
            b = MatMul(a, w)
            y = If(flag) <
                then_branch = yes () => (float[1, 2] p) { p = Add(b, x) },
                else_branch = no () => (float[1, 2] q) { q = Neg(b) }>
        }""",
    "categories": """
        (float[1, 2] x) => (float[1, 2] y) <int64[1] at = {1}, float[3, 2] w = {9, 0, 0, 9, -9, -9}> {
            kind = Gather<axis = 1>(x, at)
            hot = ai.onnx.ml.OneHotEncoder<cats_int64s = [0, 1, 2]>(kind)
            row = Flatten(hot)
            y = MatMul(row, w)
        }""",
    "categories that random samples lack": """
        (float[1, 2] x) => (float[1, 2] y) <int64[1] at = {1}, float[2, 2] w = {9, 0, 0, 9}> {
            kind = Gather<axis = 1>(x, at)
            hot = ai.onnx.ml.OneHotEncoder<cats_int64s = [1, 2], zeros = 0>(kind)
            row = Flatten(hot)
            y = MatMul(row, w)
        }""",
    "a scaler of unlike features": """
        (float[1, 2] x) => (float[1, 2] y) <float[2, 2] w = {1, 2, -1, 0.5}, int64[2] order = {1, 0}> {
            picked = ai.onnx.ml.ArrayFeatureExtractor(x, order)
            z = ai.onnx.ml.Scaler<offset = [1.0, 1000.0], scale = [1.0, 0.001]>(picked)
            y = MatMul(z, w)
        }""",
    "a tree": """
        (float[1, 2] x) => (float[1, 1] y) <float gain = {3}> {
            scaled = Mul(x, gain)
            y = ai.onnx.ml.TreeEnsembleRegressor<
                n_targets = 1, nodes_treeids = [0, 0, 0], nodes_nodeids = [0, 1, 2], nodes_featureids = [1, 0, 0],
                nodes_modes = ["BRANCH_LEQ", "LEAF", "LEAF"], nodes_values = [2.999, 0.0, 0.0],
                nodes_truenodeids = [1, 0, 0], nodes_falsenodeids = [2, 0, 0], target_treeids = [0, 0],
                target_nodeids = [1, 2], target_ids = [0, 0], target_weights = [-5.0, 5.0]>(scaled)
        }""",
}


PREPROCESSING = Preprocessing({}, "m.toml")


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def quantised(folder, text, samples, **weights):
    """Write floats.onnx, c.npz and deployed.onnx, and return the result of `int8:M`."""
    source, floats, model, deployed = (folder / f"{stem}.onnx" for stem in ("in", "floats", "int8", "deployed"))
    proto = onnx.parser.parse_model('<ir_version: 8, opset_import: ["": 17, "ai.onnx.ml": 3]> net' + text)
    proto.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in weights.items())
    onnx.save(proto, source)
    onnx_file.prepare(source, floats, {}, "m.toml")
    np.savez("c.npz", **{tensor.name: samples[tensor.name] for tensor in read_signature(floats).inputs})
    return to_int8(floats, model, deployed, PREPROCESSING, None, folder / "c.npz")


@pytest.mark.parametrize("name", MODELS)
def test_the_quantised_model_is_valid_and_answers_as_its_source(tmp_path, name):
    x = np.float32([[[-1.3, "lack" in name]], [[0.4, 1]], [[3.5, 2]]]) * np.float32(
        [1000 if "scaler" in name else 1, 1]
    )
    samples, deployed = {"x": x, "flag": np.array([True, False, True])}, tmp_path / "deployed.onnx"
    assert not quantised(tmp_path, MODELS[name], samples).fault
    onnx.checker.check_model(deployed, full_check=True)
    signature = read_signature(deployed)
    columns = [samples[tensor.name] for tensor in signature.inputs]
    got = open_reference(deployed).run_all(list(map(quantise, columns, signature.inputs)))
    (wanted,) = open_reference(tmp_path / "in.onnx").run_all(columns)
    np.testing.assert_allclose(real_rows(got, signature.outputs), wanted.reshape(3, -1), atol=0.2)


def test_large_labels_do_not_hide_ruined_scores(tmp_path):
    text = """(float[1, 2] x) => (int64[1] label, float[1, 2] scores) {
        label, scores = ai.onnx.ml.LinearClassifier<
            classlabels_ints = [100, 101], coefficients = [0.0, 1.0, 0.0, -1.0], intercepts = [0.0, 0.0]>(x)
    }"""
    result = quantised(tmp_path, text, {"x": normal(20, 1, 2) * np.float32([1e4, 1])})
    assert "in int8 this is another model" in result.fault


@pytest.mark.parametrize("count", [3, 1000])  # The second has more samples than the check runs.
def test_a_sample_that_onnxruntime_stops_on_is_an_ordinary_error(tmp_path, count):
    text = "(int64[1] x) => (float[1, 2] y) { row = Gather(w, x) y = MatMul(row, w) }"
    with pytest.raises(EdgeError, match="out of data bounds"):
        quantised(tmp_path, text, {"x": np.int64([[0]] * count + [[7]] + [[1]] * count)}, w=normal(2, 2))


def test_a_classifier_of_tokens_in_floats_is_not_tried_on_larger_ones(tmp_path):
    text = "(float[1] x) => (float[1, 3] y) { at = Cast<to = 7>(x) row = Gather(w, at) y = MatMul(row, v) }"
    assert not quantised(tmp_path, text, {"x": np.float32([[0], [1], [2], [3]])}, w=normal(4, 2), v=normal(2, 3)).fault


def test_a_while_beside_a_fused_lstm_is_refused(tmp_path):
    net = Net()
    x = net.input((1, 2), "float32")
    net.tensor((1, 2), "float32", variable=True)  # The state by which a fused layer is known.
    source = net.save(tmp_path, *counted_loop(net, net.integers(2), [x], lambda body, _, __, x: [body.add(x, x)]))
    with pytest.raises(EdgeError, match="both a WHILE and a fused LSTM"):
        to_int8(source, tmp_path / "a.tflite", tmp_path / "b.tflite", PREPROCESSING, None)


def test_a_float_tail_allows_for_the_rounding_before_it_and_for_no_more(tmp_path):
    text = """(float[1, 3, 6, 6] x) => (float[1, 10] y) {
        a = Conv(x, w) b = AveragePool<kernel_shape = [2, 2]>(a) c = Flatten(b) d = MatMul(c, v) y = LogSoftmax(d)
    }"""
    quantised(tmp_path, text, {"x": normal(20, 1, 3, 6, 6)}, w=normal(8, 3, 3, 3), v=normal(72, 10))
    deployed, archive = tmp_path / "deployed.onnx", tmp_path / "expected.npz"
    write_expected(deployed, tmp_path / "floats.onnx", archive, PREPROCESSING, tmp_path / "c.npz")
    expected, model = Expected.load(archive), Compiled(deployed, tmp_path)
    ours = np.stack([model(x)[0] for x in expected.inputs[0]])
    assert not [*compare.mismatches([ours], expected), *compare.drifts([ours], expected)]
    assert list(compare.mismatches([ours[..., ::-1]], expected))
    assert list(compare.drifts([ours * 1.1], expected))
