"""ONNX's recurrent layers become loops, or are unrolled. onnxruntime's own kernels for them are the oracle."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx.reference import ReferenceEvaluator

from build_rules.model.convert import onnx_file
from build_rules.model.convert.recurrent import as_scans, unrolled
from build_rules.model.convert.reference import read_signature
from build_rules.model.int8.action import to_int8
from build_rules.model.samples.values import dequantise, quantise
from build_rules.project.model import Preprocessing
from tests.compiler.host import Compiled
from tests.projects import Project

pytestmark = pytest.mark.slow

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


def test_the_prepared_file_keeps_its_layers_in_a_form_that_onnxruntime_runs(tmp_path):
    model, inputs = recurrent("LSTM", ", layout = 1", '""')
    onnx.save(model, tmp_path / "in.onnx")
    onnx_file.prepare(tmp_path / "in.onnx", tmp_path / "out.onnx", {}, "m.toml")
    prepared = onnx.load(tmp_path / "out.onnx")
    assert "LSTM" in {node.op_type for node in prepared.graph.node}
    got, wanted = (each.run(None, inputs)[0] for each in (session(prepared), ReferenceEvaluator(model)))
    np.testing.assert_allclose(got, wanted, atol=1e-5)


def in_int8(model, columns, folder):
    """Return the compiled model, and its largest error against onnxruntime on the float model."""
    source, floats, qdq, deployed = (folder / f"{name}.onnx" for name in ("in", "floats", "int8", "deployed"))
    onnx.save(model, source)
    onnx_file.prepare(source, floats, {}, "m.toml")
    np.savez("c.npz", **columns)
    assert not to_int8(floats, qdq, deployed, Preprocessing({}, "m.toml"), None, folder / "c.npz").fault
    compiled, signature, oracle, worst = Compiled(deployed, folder), read_signature(deployed), session(model), 0
    assert {tensor.dtype for tensor in (*signature.inputs, *signature.outputs)} == {"int8"}
    for row in zip(*columns.values(), strict=True):
        ours = map(dequantise, compiled(*map(quantise, row, signature.inputs)), signature.outputs)
        pairs = zip(ours, oracle.run(None, dict(zip(columns, row, strict=True))), strict=True)
        worst = max(worst, *(np.abs(got.ravel() - wanted.ravel()).max() for got, wanted in pairs))
    return onnx.load(deployed), worst


@pytest.mark.parametrize(
    ("kind", "more"), [("LSTM", ', direction = "bidirectional"'), ("GRU", ", linear_before_reset = 1"), ("RNN", "")]
)
def test_an_int8_layer_stays_a_loop_with_int8_weights_and_sequences(tmp_path, monkeypatch, kind, more):
    monkeypatch.chdir(tmp_path)
    model, inputs = recurrent(kind, more)
    deployed, error = in_int8(model, {name: np.stack([array, -array]) for name, array in inputs.items()}, tmp_path)
    assert error < 0.08
    bodies = [each.g for node in deployed.graph.node for each in node.attribute if each.name == "body"]
    assert len(bodies) == 1 + ("bidirectional" in more)
    for body in bodies:
        matrices = {tensor.data_type for tensor in body.initializer if len(tensor.dims) == 2}
        sequences = {ports[-1].type.tensor_type.elem_type for ports in (body.input, body.output)}
        assert matrices == sequences == {onnx.TensorProto.INT8}


@pytest.mark.parametrize(("kind", "biases"), [("LSTM", [-5, 5, 8, 1]), ("GRU", [5, 0, 1])])
def test_an_int8_layer_sums_small_changes_over_a_long_sequence(tmp_path, monkeypatch, kind, biases):
    """Each step changes the state by about one quantisation step, and the gate that keeps it is close to 1."""
    monkeypatch.chdir(tmp_path)
    model = onnx.parser.parse_model(
        f"""<ir_version: 8, opset_import: ["": 17]> net (float[200, 1, 3] x) => (float[1, 1, 4] last) {{
            unread, last = {kind}<hidden_size = 4>(x, w, r, b)
        }}"""
    )
    dice, rows = np.random.default_rng(0), 4 * len(biases)
    weights = {"w": dice.normal(0, 0.2, (1, rows, 3)), "r": dice.normal(0, 0.2, (1, rows, 4))}
    weights["b"] = np.concatenate([np.repeat(biases, 4), np.zeros(rows)])[np.newaxis]
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.float32(x), name) for name, x in weights.items())
    assert in_int8(model, {"x": dice.normal(size=(4, 200, 1, 3)).astype(np.float32)}, tmp_path)[1] < 0.02


def test_only_the_backends_without_loops_get_an_unrolled_file(tmp_path):
    project = Project(tmp_path / "project")
    project.write("models/m.onnx", recurrent("GRU", "")[0].SerializeToString())
    project.add_target("chip", ["m"])
    project.doit("codegen:chip")
    assert "_unrolled:m" not in project.outcomes()
    for backend in ("tvm", "tvm-opencl"):
        project.write(f"targets/{backend}.toml", f'board = "rk3399"\nbackend = "{backend}"\nmodels = ["m"]')
    assert "so in C" not in project.doit("codegen:tvm", "codegen:tvm-opencl")
    assert "GRU" in read_signature(project / "build/models/m/m.onnx").operators
