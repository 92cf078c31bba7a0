"""ONNX's recurrent layers become loops, or are unrolled. onnxruntime's own kernels for them are the oracle."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx.reference import ReferenceEvaluator

from build_rules.compiler.frontends.load import load_graph
from build_rules.model.convert import onnx_file
from build_rules.model.convert.int8 import to_int8
from build_rules.model.convert.recurrent import as_scans, unrolled
from build_rules.project.model import Preprocessing

GATES = {"LSTM": 4, "GRU": 3, "RNN": 1}
both_forms = pytest.mark.parametrize("rewrite", [as_scans, unrolled])


def recurrent(kind, options, rest='"", h'):
    """A layer of 5 units over 4 steps of a batch of 2. `rest` is its operands after the bias."""
    ways, rows = 2 if "bidirectional" in options else 1, 5 * GATES[kind]
    x, y, h = (
        ([2, 4, 3], [2, 4, ways, 5], [2, ways, 5])
        if "layout" in options
        else ([4, 2, 3], [4, ways, 2, 5], [ways, 2, 5])
    )
    cell = f", float{h} last_c" if kind == "LSTM" and "layout" not in options else ""
    model = onnx.parser.parse_model(
        f"""<ir_version: 8, opset_import: ["": 17]>
        net (float{x} x, float{h} h) => (float{y} y, float{h} last{cell}) <int32[2] short = {{4, 3}}> {{
            w = Neg(stored)
            y, last{cell and ", last_c"} = {kind}<hidden_size = 5{options}>(x, w, r, b, {rest})
        }}"""
    )
    dice = np.random.default_rng(0)
    for name, shape in {"stored": (rows, 3), "r": (rows, 5), "b": (2 * rows,), "learnt": (2, 5), "p": (15,)}.items():
        values = dice.normal(0, 0.7, (ways, *shape)).astype(np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(values, name))
    return model, {"x": dice.normal(size=x).astype(np.float32), "h": dice.random(h, np.float32)}


def session(model):
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 3, 1
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def require_same(rewrite, model, inputs, oracle=session):
    after = rewrite(model)
    onnx.checker.check_model(after, full_check=True)
    operators = {node.op_type for node in after.graph.node}
    assert not {*GATES, "Neg"} & operators
    assert ("Scan" in operators) == (rewrite is as_scans)
    for got, wanted in zip(session(after).run(None, inputs), oracle(model).run(None, inputs), strict=True):
        np.testing.assert_allclose(got, wanted, rtol=1e-4, atol=1e-5)


@both_forms
@pytest.mark.parametrize("state", ["h", "learnt", '""'])
@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize(
    ("kind", "more"), [("LSTM", ""), ("GRU", ""), ("GRU", ", linear_before_reset = 1"), ("RNN", "")]
)
def test_a_recurrent_layer_is_rewritten(rewrite, kind, more, direction, state):
    require_same(rewrite, *recurrent(kind, f', direction = "{direction}"{more}', f'"", {state}'))


@both_forms
@pytest.mark.parametrize(
    ("kind", "options"),
    [
        *((kind, "clip = 0.5") for kind in GATES),
        ("GRU", "clip = 0.5, linear_before_reset = 1"),
        ("LSTM", "input_forget = 1"),
        ("LSTM", 'activations = ["HardSigmoid", "Softsign", "LeakyRelu"], activation_alpha = [0.3, 0.1]'),
        (
            "LSTM",
            'activations = ["sigmoid", "ScaledTanh", "Affine"], '
            "activation_alpha = [2.0, 0.3], activation_beta = [0.7, 0.1]",
        ),
        ("GRU", 'direction = "bidirectional", activations = ["Sigmoid", "Elu", "HardSigmoid", "Softplus"]'),
        ("GRU", 'activations = ["Sigmoid", "ThresholdedRelu"], activation_alpha = [0.4]'),
        ("RNN", 'activations = ["Relu"]'),
    ],
)
def test_an_unusual_cell_is_rewritten(rewrite, kind, options):
    require_same(rewrite, *recurrent(kind, f", {options}", '"", h, learnt, p' if kind == "LSTM" else '"", h'))


@pytest.mark.parametrize("kind", GATES)
def test_the_batch_may_come_first(kind):
    """onnxruntime refuses such a layer, so onnx's own evaluator is the oracle."""
    require_same(as_scans, *recurrent(kind, ", layout = 1", '""'), ReferenceEvaluator)


@both_forms
def test_a_layer_whose_sequences_end_early_stays(rewrite):
    model, _ = recurrent("GRU", "", "short")
    assert rewrite(model) is model


def test_a_loop_stacks_nothing_that_is_not_read():
    model, inputs = recurrent("LSTM", "")
    del model.graph.output[0]
    require_same(as_scans, model, inputs)
    assert [len(node.output) for node in as_scans(model).graph.node if node.op_type == "Scan"] == [2]


@pytest.mark.parametrize(("kind", "more"), [("LSTM", ""), ("GRU", ", linear_before_reset = 1")])
def test_an_unrolled_layer_compiles_in_int8(tmp_path, monkeypatch, kind, more):
    monkeypatch.chdir(tmp_path)
    source, floats, model, deployed = (tmp_path / f"{name}.onnx" for name in ("in", "floats", "int8", "deployed"))
    proto, inputs = recurrent(kind, more)
    onnx.save(proto, source)
    onnx_file.prepare(source, floats, {}, "m.toml")
    np.savez("c.npz", **{name: np.stack([array, -array]) for name, array in inputs.items()})
    assert not to_int8(floats, model, deployed, Preprocessing({}, "m.toml"), None, tmp_path / "c.npz").fault
    assert {value.dtype for value in load_graph(deployed).outputs} == {"int8"}
