"""`int8:M` on ONNX models with parts that must stay float. onnxruntime on the source is the oracle."""

import numpy as np
import onnx
import pytest

from build_rules.model.convert import onnx_file
from build_rules.model.convert.int8 import to_int8
from build_rules.model.convert.reference import open_reference, read_signature
from build_rules.model.samples.values import quantise, real_rows
from build_rules.project.model import Preprocessing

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


@pytest.mark.parametrize("name", MODELS)
def test_the_quantised_model_is_valid_and_answers_as_its_source(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    source, floats, model, deployed = (tmp_path / f"{stem}.onnx" for stem in ("in", "floats", "int8", "deployed"))
    header = '<ir_version: 8, opset_import: ["": 17, "ai.onnx.ml": 3]> net'
    onnx.save(onnx.parser.parse_model(header + MODELS[name]), source)
    onnx_file.prepare(source, floats, {}, "m.toml")
    samples = {"x": np.float32([[[-1.3, 0]], [[0.4, 1]], [[3.5, 2]]]), "flag": np.array([True, False, True])}
    columns = {tensor.name: samples[tensor.name] for tensor in read_signature(floats).inputs}
    np.savez("c.npz", **columns)
    assert not to_int8(floats, model, deployed, Preprocessing({}, "m.toml"), None, tmp_path / "c.npz").fault
    onnx.checker.check_model(deployed, full_check=True)
    signature = read_signature(deployed)
    got = open_reference(deployed).run_all(list(map(quantise, columns.values(), signature.inputs)))
    (wanted,) = open_reference(source).run_all(list(columns.values()))
    np.testing.assert_allclose(real_rows(got, signature.outputs), wanted.reshape(3, -1), atol=0.2)
