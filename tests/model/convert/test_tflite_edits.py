"""Changes to a TFLite file: narrower weights, pinned sizes, and older operators."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter

from build_rules.base.errors import EdgeError
from build_rules.model.accuracy.compare import drifts, mismatches
from build_rules.model.accuracy.expected import Expected, write_expected
from build_rules.model.convert import flex, tflite_file
from build_rules.model.convert.interpreters import float_tolerance, invoke_litert
from build_rules.model.convert.reference import open_reference, read_signature
from build_rules.model.convert.tflite_edit import builtin_of, edit_tflite
from build_rules.model.convert.weights import narrow, narrow_weights
from build_rules.project.model import Preprocessing
from tests.tflite_models import Net

SAMPLE = np.random.default_rng(0).normal(0, 1, (1, 4, 4, 16)).astype(np.float32)


def three_layers(folder):
    net = Net()
    net.dense(net.depthwise(net.conv(net.input(SAMPLE.shape, "float32"), 128)), 32)
    return net.save(folder)


def answer(path, sample=SAMPLE):
    interpreter = Interpreter(model_content=path.read_bytes())
    interpreter.allocate_tensors()
    return invoke_litert(interpreter, [sample])[0]


def narrowed(source, precision):
    files = {"source": source, "exported": source, "model": source.with_name("narrow.tflite")}
    return narrow_weights(**files, precision=precision, preprocessing=Preprocessing({}, "m.toml"), min_cosine=None)


@pytest.mark.parametrize(("precision", "size", "error"), [("float16", 0.53, 1e-3), ("dynamic", 0.35, 0.03)])
def test_narrow_weights_take_less_room_and_give_nearly_the_same_answers(tmp_path, precision, size, error):
    source, model = three_layers(tmp_path), tmp_path / "narrow.tflite"
    assert not narrowed(source, precision).fault
    assert read_signature(model).precision == precision
    assert model.stat().st_size < size * source.stat().st_size
    assert 0 < np.abs(answer(model) - answer(source)).max() < error * np.abs(answer(source)).max()


def test_verify_allows_a_dynamic_model_what_the_last_bit_of_its_input_can_do_and_no_fault(tmp_path):
    narrow(model := three_layers(tmp_path), "dynamic")
    np.save(samples := tmp_path / "x.npy", np.random.default_rng(0).normal(0, 1, (300, *SAMPLE.shape)).astype("f"))
    write_expected(model, model, tmp_path / "e.npz", Preprocessing({}, "m.toml"), samples, runtime="litert")
    expected, reference = Expected.load(tmp_path / "e.npz"), open_reference(model, interpreted=True)
    nudged = reference.run_all([np.nextafter(expected.inputs[0], np.float32(9))])
    assert np.abs(nudged[0] - expected.outputs[0]).max() > float_tolerance(expected.outputs[0])
    assert not [*mismatches(nudged, expected), *drifts(nudged, expected)]
    assert [*mismatches([nudged[0] * 1.05], expected)]


def test_a_model_with_only_small_layers_stays_float32_and_says_so(tmp_path):
    net = Net()
    net.dense(net.input((1, 8), "float32"), 8)
    assert "stays float32" in narrowed(net.save(tmp_path), "dynamic").warnings[0]


def test_weights_beyond_float16_stay_float32(tmp_path):
    net = Net()
    inputs = [net.input((1, 2), "float32"), net.constant(np.float32([[1e6, 1]])), None]
    net.node("FULLY_CONNECTED", inputs, net.tensor((1, 1), "float32"), "FullyConnectedOptions")
    narrow(path := net.save(tmp_path), "float16")
    assert answer(path, np.float32([[2, 3]])).item() == 2_000_003


def test_an_int8_model_is_not_narrowed(tmp_path):
    net = Net()
    net.dense(net.input((1, 8)), 8)
    with pytest.raises(EdgeError, match='the model is int8, and a target asks for precision = "float16"'):
        narrowed(net.save(tmp_path), "float16")


def test_a_dense_layer_that_tensorflow_2_16_lacks_is_replaced(tmp_path):
    narrow(path := three_layers(tmp_path), "dynamic")
    before = answer(path)
    with edit_tflite(path) as model:
        flex.suit_interpreter(model)
    dense = schema.BuiltinOperator.FULLY_CONNECTED
    assert max(code.version for code in model.operatorCodes if builtin_of(code) == dense) <= 11
    np.testing.assert_allclose(answer(path), before, atol=0.02 * np.abs(before).max())


def test_a_symbolic_size_must_be_pinned_and_then_reaches_every_layer(tmp_path):
    net = Net()
    x = net.input((1, 4, 4, 3), "float32", name="image")
    net.pool("MAX", x)
    with edit_tflite(source := net.save(tmp_path)) as model:
        image = model.subgraphs[0].tensors[x.index]
        image.shape, image.shapeSignature = [1, 1, 1, 3], [-1, -1, -1, 3]
    pinned = tmp_path / "pinned.tflite"
    with pytest.raises(EdgeError, match=r'"image" has a symbolic dimension: \[\?, \?, \?, 3\]'):
        tflite_file.prepare(source, pinned, {}, "m.toml")
    tflite_file.prepare(source, pinned, {"": (1, 10, 6, 3)}, "m.toml")
    signature = read_signature(pinned)
    assert [each.shape for each in (*signature.inputs, *signature.outputs)] == [(1, 10, 6, 3), (1, 5, 3, 3)]


def test_a_flex_operator_is_found_outside_the_main_subgraph(tmp_path):
    net = Net()
    x = net.input((1, 2), "float32")
    net.read(net.variable("state", np.float32([[0, 0]]), x), x)
    net.setup.node("FlexErf", [], [])
    path = net.save(tmp_path)
    assert tflite_file.flex_operators(path) == ["FlexErf"]
    with pytest.raises(EdgeError, match=r"(?s)needs Flex operators, which LiteRT lacks: FlexErf\n.*`flex = true`"):
        open_reference(path)
