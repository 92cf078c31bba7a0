"""ONNX's recurrent layers become plain ones. onnxruntime's own kernels for them are the oracle."""

import numpy as np
import onnx
import onnxruntime
import pytest

from build_rules.compiler.frontends.load import load_graph
from build_rules.model.convert import onnx_file
from build_rules.model.convert.int8 import to_int8
from build_rules.model.convert.reference import read_signature
from build_rules.project.model import Preprocessing

GATES = {"LSTM": 4, "GRU": 3, "RNN": 1}


def recurrent(path, kind, options, state="h"):
    ways, rows = 2 if "bidirectional" in options else 1, 5 * GATES[kind]
    cell = f", float[{ways}, 2, 5] last_c" if kind == "LSTM" else ""
    model = onnx.parser.parse_model(
        f"""<ir_version: 8, opset_import: ["": 17]>
        net (float[4, 2, 3] x, float[{ways}, 2, 5] h) => (float[4, {ways}, 2, 5] y, float[{ways}, 2, 5] last{cell}) {{
            w = Neg(stored)
            y, last{cell and ", last_c"} = {kind}<hidden_size = 5{options}>(x, w, r, b, "", {state})
        }}"""
    )
    dice = np.random.default_rng(0)
    for name, shape in {"stored": (rows, 3), "r": (rows, 5), "b": (2 * rows,), "learnt": (2, 5)}.items():
        values = dice.normal(size=(ways, *shape)).astype(np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(values, name))
    onnx.save(model, path)
    return {"x": dice.normal(size=(4, 2, 3)).astype(np.float32), "h": dice.random((ways, 2, 5), np.float32)}


@pytest.mark.parametrize("state", ["h", "learnt", '""'])
@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize(
    ("kind", "more"), [("LSTM", ""), ("GRU", ""), ("GRU", ", linear_before_reset = 1"), ("RNN", "")]
)
def test_a_recurrent_layer_is_unrolled(tmp_path, kind, more, direction, state):
    before, after = tmp_path / "in.onnx", tmp_path / "out.onnx"
    inputs = recurrent(before, kind, f', direction = "{direction}"{more}', state)
    onnx_file.prepare(before, after, {}, "m.toml")
    assert not {kind, "Neg"} & set(read_signature(after).operators)
    for got, wanted in zip(*(onnxruntime.InferenceSession(f).run(None, inputs) for f in (after, before)), strict=True):
        np.testing.assert_allclose(got, wanted, atol=1e-5)


@pytest.mark.parametrize("options", [", clip = 0.5", ', activations = ["Relu", "Tanh"]'])
def test_an_unusual_layer_stays(tmp_path, options):
    recurrent(tmp_path / "in.onnx", "GRU", options)
    onnx_file.prepare(tmp_path / "in.onnx", tmp_path / "out.onnx", {}, "m.toml")
    assert "GRU" in read_signature(tmp_path / "out.onnx").operators


@pytest.mark.parametrize(("kind", "more"), [("LSTM", ""), ("GRU", ", linear_before_reset = 1")])
def test_an_unrolled_layer_compiles_in_int8(tmp_path, monkeypatch, kind, more):
    monkeypatch.chdir(tmp_path)
    source, floats, model, deployed = (tmp_path / f"{name}.onnx" for name in ("in", "floats", "int8", "deployed"))
    inputs = recurrent(source, kind, more)
    onnx_file.prepare(source, floats, {}, "m.toml")
    np.savez("c.npz", **{name: np.stack([array, -array]) for name, array in inputs.items()})
    assert not to_int8(floats, model, deployed, Preprocessing({}, "m.toml"), None, tmp_path / "c.npz").fault
    assert {value.dtype for value in load_graph(deployed).outputs} == {"int8"}
