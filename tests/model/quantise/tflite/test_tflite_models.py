"""Whole float TFLite models become files that TFLite Micro runs, and that our compiler reproduces."""

import tracemalloc

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

from build_rules.base.errors import EdgeError
from build_rules.model.convert import framework_process
from build_rules.model.convert.frameworks import from_tflite
from build_rules.model.convert.reference import open_reference, read_signature
from build_rules.model.convert.tflite_edit import edit_tflite
from build_rules.model.quantise.tflite.graph import Unknown, read_graph
from build_rules.model.samples.values import quantise
from tests.compiler.host import assert_exact, litert
from tests.model.quantise.tflite.trials import LITERT, apply, draw, error, quantised
from tests.tflite_models import Net

pytestmark = pytest.mark.slow

IMAGE = (1, 7, 6, 3)
PIXELS = np.float32(np.random.default_rng(0).integers(0, 256, (32, *IMAGE)))


def operators(path):
    return " ".join(read_signature(path).operators)


def types(path):
    signature = read_signature(path)
    return [tensor.dtype for tensor in (*signature.inputs, *signature.outputs)]


def detector(folder):
    """It has SiLU, a skip connection, a float island and a sum. Its stem has one channel that dwarfs the others."""
    net = Net()
    stem = net.conv(net.input(IMAGE, "float32"), 6, name="stem;fused")
    weights, bias = (tensor.data for tensor in net.nodes[-1][1][1:])
    weights[0] *= 60
    bias[0] = 0
    skip = apply(net, "MUL", stem, apply(net, "LOGISTIC", stem))
    deeper = net.depthwise(skip, activation="RELU6", name="deeper")
    net.nodes[-1][1][1].data[..., 0] = 0
    mixed = net.conv(net.concatenate([skip, deeper], 3), 6, (1, 1))
    net.nodes[-1][1][1].data[..., 0] = 0
    return net.save(folder, net.dense(net.add(apply(net, "NEG", deeper), mixed), 4, name="scores"))


@pytest.mark.parametrize(
    ("int16", "isa", "most"),
    [("none", "xtensa", 0.5), (("stem", "deeper"), "riscv32", 0.5), ("all", "generic", 0.02)],
)
def test_each_mix_of_widths_is_compiled_bit_for_bit(tmp_path, int16, isa, most):
    source = detector(tmp_path)
    path, outcome = quantised(source, draw(IMAGE), int16=int16)
    wide = [layer.name for layer in outcome.layers if layer.is_wide]
    assert int16 == "all" or wide == ([] if int16 == "none" else list(int16))
    assert types(path) == ["int8", "int8"]
    assert error(source, path, draw(IMAGE)) < most
    assert_exact(path, tmp_path, isa=isa)


def test_auto_mends_a_sensitive_model_and_gives_the_same_bytes_twice(tmp_path):
    source, unseen = detector(tmp_path), draw(IMAGE, seed=1)
    path, outcome = quantised(source, draw(IMAGE))
    assert "refitted weights" in outcome.steps
    assert operators(path).split().count("QUANTIZE") == 1  # After the island. The skip connection needs none.
    before = error(source, path, unseen)
    content = quantised(source, draw(IMAGE), int16="auto", max_int16_macs=1)[0].read_bytes()
    assert all(error(source, path, unseen, start) < before / 3 for start in LITERT)
    assert quantised(source, draw(IMAGE), int16="auto", max_int16_macs=1)[0].read_bytes() == content


def rescaled(net, x):
    return apply(net, "ADD", apply(net, "MUL", x, 1 / 127.5), -1.0)


def standardised(net, x):
    return apply(net, "DIV", apply(net, "SUB", x, [104.0, 117.0, 124.0]), [58.0, 57.0, 70.0])


def zero_padded(net, x):
    return net.conv(apply(net, "PAD", x, [[0, 0], [0, 1], [2, 0], [0, 0]], shape=(1, 8, 8, 3)), 4, stride=(2, 2))


FIRST_LAYERS = {
    "valid": lambda net, x: net.conv(x, 4, padding="VALID"),
    "same": lambda net, x: net.depthwise(x, 2, stride=(1, 2)),
    "padded": zero_padded,
    "dense": lambda net, x: net.dense(
        net.reshape(apply(net, "TRANSPOSE", x, [0, 3, 1, 2], shape=(1, 3, 7, 6)), (1, 126)), 5
    ),
}


@pytest.mark.parametrize(
    ("normalise", "first", "expected"),
    [
        (rescaled, "valid", "CONV_2D"),
        (rescaled, "same", "PADV2 DEPTHWISE_CONV_2D"),
        (rescaled, "padded", "PADV2 CONV_2D"),
        (lambda net, x: apply(net, "SUB", 128.0, x), "same", "SUB DEPTHWISE_CONV_2D"),  # The shift is too large.
        (lambda net, x: apply(net, "SUB", 1.0, apply(net, "DIV", x, 99.0)), "valid", "CONV_2D"),
        (lambda net, x: apply(net, "MUL", x, [0.01, 0.02, 0.03]), "padded", "PAD CONV_2D"),
        (standardised, "valid", "CONV_2D"),
        (standardised, "dense", "TRANSPOSE RESHAPE FULLY_CONNECTED"),
        (standardised, "padded", "DEPTHWISE_CONV_2D PAD CONV_2D"),
    ],
)
@pytest.mark.parametrize("count", [4, 32])  # With few samples nothing is refitted, which could hide a wrong fold.
def test_a_normalisation_folds_as_far_as_the_padding_allows(tmp_path, normalise, first, expected, count):
    net = Net()
    source = net.save(tmp_path, FIRST_LAYERS[first](net, normalise(net, net.input(IMAGE, "float32"))))
    path, _ = quantised(source, PIXELS[:count])
    assert operators(path) == expected
    assert error(source, path, PIXELS[:count]) < 0.02


@pytest.mark.parametrize(("mean", "best"), [(9.8, "int16"), (101_325, "float32")])
def test_sensors_of_different_sizes_keep_int8_unless_the_type_is_free(tmp_path, mean, best):
    net, means, deviations = Net(), np.float32([mean, 0, 5]), np.float32([1, 2, 150])
    x = apply(net, "MUL", apply(net, "SUB", net.input((1, 8, 3), "float32", name="x"), means), 1 / deviations)
    source, samples = net.save(tmp_path, net.dense(net.reshape(x, (1, 24)), 4)), draw((1, 8, 3)) * deviations + means
    path, outcome = quantised(source, samples)
    assert (types(path), outcome.better_inputs) == (["int8", "int8"], {"x": best})
    for asked, given in (("auto", best), ("float32", "float32")):
        quantised(source, samples, inputs=asked)
        assert types(path) == [given, "int8"]
        assert error(source, path, samples) < 0.04


def test_scores_beside_boxes_survive_in_an_int16_output(tmp_path):
    net, samples = Net(), draw((1, 8))
    x = net.input((1, 8), "float32")
    parts = [apply(net, "MUL", net.dense(x, 4), 200.0), apply(net, "LOGISTIC", net.dense(x, 2))]
    source = net.save(tmp_path, net.concatenate(parts, 1))
    assert [join.is_lost for join in quantised(source, samples)[1].joins] == [True]
    path, outcome = quantised(source, samples, int16="auto")
    (given,), (taken,) = read_signature(path).outputs, read_signature(path).inputs
    assert (given.dtype, [join.is_lost for join in outcome.joins]) == ("int16", [False])
    for sample in samples:
        (got,) = litert(path)(np.int8(np.round(sample / taken.scale) + taken.zero_point))
        np.testing.assert_allclose(got[:, 4:] * given.scale, litert(source)(sample)[0][:, 4:], atol=0.04)


@pytest.mark.parametrize("dtype", [None, "int16", "float32"])
def test_inputs_and_outputs_keep_their_names_and_their_signature(tmp_path, dtype):
    net = Net()
    x = net.input((1, 8), "float32", name="x")
    hidden = net.dense(x, 4, name="hidden")
    source = net.save(tmp_path, net.node("SIN", [hidden], net.like(hidden, name="wave")), hidden)
    with edit_tflite(source) as model:
        named = [[schema.TensorMapT(name, index)] for name, index in (("in", x.index), ("out", hidden.index))]
        model.signatureDefs = [schema.SignatureDefT(*named, "serving_default")]
    path, _ = quantised(source, draw((1, 8)), inputs=dtype, outputs=dtype)
    signature = read_signature(path)
    assert [tensor.name for tensor in (*signature.inputs, *signature.outputs)] == ["x", "wave", "hidden"]
    assert types(path) == [dtype or "int8"] * 3
    assert error(source, path, draw((1, 8))) < 0.04
    with edit_tflite(path) as model:
        assert model.signatureDefs[0].outputs[0].tensorIndex == model.subgraphs[0].outputs[1]


def test_a_float_output_brings_no_int16(tmp_path):
    net = Net()
    source = net.save(tmp_path, net.softmax(net.dense(net.input((1, 8), "float32"), 4)))
    assert operators(quantised(source, draw((1, 8)), outputs="float32")[0]) == "FULLY_CONNECTED SOFTMAX DEQUANTIZE"


@pytest.mark.parametrize("operator", ["ADD", "SELECT_V2"])
def test_an_attention_mask_leaves_the_scores_their_steps(tmp_path, operator):
    net, is_seen = Net(), np.tri(6, dtype=bool)[None]
    x = net.input((1, 6, 6), "float32")
    operands = (net.dense(x, 6), np.where(is_seen, 0, -1e9))
    operands = operands if operator == "ADD" else (net.constant(is_seen), operands[0], -1e9)
    source = net.save(tmp_path, net.softmax(apply(net, operator, *operands)))
    assert error(source, quantised(source, draw(x.shape))[0], draw(x.shape)) < 0.05


def test_an_embedding_keeps_the_rows_that_calibration_missed(tmp_path):
    net, table = Net(), np.float32(np.arange(20).reshape(10, 2))
    rows = net.node("GATHER", [net.constant(table), net.input((1, 3), "int32")], net.tensor((1, 3, 2), "float32"))
    source = net.save(tmp_path, rows)
    path, _ = quantised(source, np.int32([[[0, 1, 2]]]))
    assert types(path) == ["int32", "int8"]
    assert error(source, path, np.int32([[[9, 0, 5]]]), litert) < 0.01


def test_a_shape_that_depends_on_the_values_is_left_to_tensorflow_which_has_no_int16(tmp_path):
    net = Net()
    x = net.input((8,), "float32")
    source = net.save(tmp_path, apply(net, "SLICE", x, [0], net.input((1,), "int32")))
    with pytest.raises(Unknown):
        read_graph(source)
    with pytest.raises(EdgeError, match="a SLICE whose weights or settings are not constant cannot have int16"):
        quantised(source, draw((8,)), int16="all")


def test_tensorflow_gets_the_samples_one_at_a_time(tmp_path, monkeypatch):
    net, samples = Net(), draw((10_000,), 100)
    source = net.save(tmp_path, apply(net, "SLICE", net.input((10_000,), "float32"), [0], net.input((1,), "int32")))

    def call(*_, samples, inputs, **others):
        raise LookupError([x[0] for (x,) in from_tflite._read(samples, inputs)], tracemalloc.get_traced_memory()[1])

    monkeypatch.setattr(framework_process, "call", call)
    monkeypatch.chdir(tmp_path)
    with pytest.raises(LookupError):  # The first call imports modules, which take memory of their own.
        quantised(source, samples)
    tracemalloc.start()
    with pytest.raises(LookupError) as caught:
        quantised(source, samples)
    tracemalloc.stop()
    firsts, peak = caught.value.args
    assert (firsts, peak < samples.nbytes / 4) == (samples[:, 0].tolist(), True)


def test_layers_that_share_weights_still_store_them_once(tmp_path):
    net, samples = Net(), draw((1, 64)) + 9
    x = net.dense(net.input((1, 64), "float32"), 64)
    _, (_, weights, bias), *_ = net.nodes[-1]
    for _ in range(5):  # As in a recurrent layer that is unrolled.
        x = apply(net, "FULLY_CONNECTED", x, weights, bias, options="FullyConnectedOptions")
    source = net.save(tmp_path, net.dense(x, 4))
    path, outcome = quantised(source, samples)
    assert "refitted weights" in outcome.steps
    assert path.stat().st_size < 4 * weights.data.size  # Each layer has its bias and their scales.
    assert error(source, path, samples) < 0.2


@pytest.mark.parametrize("int16", ["none", "all"])
def test_an_ssd_keeps_its_types_and_can_give_classes_that_calibration_missed(tmp_path, int16):
    net, samples = Net(), draw(IMAGE) / 4
    features = net.conv(net.input(IMAGE, "float32"), 8, activation="RELU")
    offsets, logits = (net.reshape(net.conv(features, size), (1, 42, size)) for size in (4, 7))
    net.nodes[-2][1][2].data[-1] = -9  # The bias of the last class.
    source = net.save(tmp_path, *net.detect(offsets, apply(net, "LOGISTIC", logits), most=60, nms_score_threshold=0.5))
    path, outcome = quantised(source, samples, int16=int16)
    content, signature = path.read_bytes(), read_signature(path)
    assert ("refitted weights" in outcome.steps, types(path)) == (True, ["int8"] * 5)
    assert [(each.scale, each.zero_point) for each in signature.outputs[1::2]] == [(1, -128)] * 2
    exact, ours = (open_reference(each).run for each in (source, path))
    best = [(exact([x])[1][0, 0], int(ours([quantise(x, signature.inputs[0])])[1][0, 0]) + 128) for x in samples]
    assert np.mean([wanted == got for wanted, got in best]) > 0.8
    assert quantised(source, samples, int16=int16)[0].read_bytes() == content
