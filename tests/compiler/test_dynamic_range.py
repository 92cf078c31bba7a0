"""Float layers whose weights stay int8. The oracle is TFLite Micro, on the same model with the weights as floats."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

from build_rules.model.accuracy.compare import mismatches
from build_rules.model.accuracy.expected import Expected, write_expected
from build_rules.model.convert.reference import open_reference
from build_rules.model.convert.tflite_edit import edit_tflite
from build_rules.project.model import Preprocessing
from tests.compiler.host import Compiled, litert, tflite_micro
from tests.compiler.medleys import DynamicRangeNet


def layers(folder, expanded):
    net = DynamicRangeNet(expanded=expanded)
    x = net.depthwise(net.conv(net.input((1, 5, 6, 3), "float32"), 32, activation="RELU6"), 2, bias=False)
    net.dense(x, 50, per_channel=False)
    (path := folder / f"{expanded}.tflite").write_bytes(net.build())
    return path


@pytest.mark.parametrize("isa", ["xtensa", "generic"])
def test_int8_weights_give_the_answers_of_their_floats_from_a_third_of_the_flash(isa, tmp_path):
    model, oracle = Compiled(layers(tmp_path, False), tmp_path, isa=isa), tflite_micro(layers(tmp_path, True))
    assert model.code.weight_bytes < 4 * (32 * 27 + 64 * 9 + 50 * 64) / 3
    for inputs in model.samples(2):
        np.testing.assert_allclose(model(*inputs)[0], oracle(*inputs)[0], atol=1e-5)


def test_verify_holds_compiled_code_to_the_float_tolerance(tmp_path):
    path, oracle = layers(tmp_path, False), tflite_micro(layers(tmp_path, True))
    write_expected(path, path, tmp_path / "e.npz", Preprocessing({}, "m.toml"))
    expected = Expected.load(tmp_path / "e.npz")
    right = np.stack([oracle(x)[0] for x in expected.inputs[0]])
    assert not list(mismatches([right], expected))
    assert list(mismatches([right * 1.003], expected))


def test_weights_that_tensorflow_1_wrote_as_uint8_are_signed(tmp_path):
    with edit_tflite(path := layers(tmp_path, False)) as model:
        (graph,) = model.subgraphs
        graph.tensors[graph.operators[-1].inputs[1]].type = schema.TensorType.UINT8
    model = Compiled(path, tmp_path)
    (inputs,) = model.samples(1)
    (ours,) = model(*inputs)
    np.testing.assert_allclose(ours, litert(path)(*inputs)[0], atol=0.2)  # LiteRT rounds each layer's input.
    np.testing.assert_allclose(ours, open_reference(path).run(inputs)[0], atol=1e-5)


@pytest.mark.parametrize("has_densify", [False, True])
def test_the_reference_expands_sparse_int8_weights_too(has_densify, tmp_path):
    net = DynamicRangeNet()
    stored = net.constant(np.zeros((2, 4), np.int8), 0.5, 0)
    weights = net.node("DENSIFY", [stored], net.like(stored)) if has_densify else stored
    x, y = net.input((1, 4), "float32"), net.tensor((1, 2), "float32")
    net.node("FULLY_CONNECTED", [x, weights, None], y, "FullyConnectedOptions")
    with edit_tflite(path := net.save(tmp_path)) as model:
        kind, tensor = schema.SparseIndexVector.Uint8Vector, model.subgraphs[0].tensors[stored.index]
        lists = kind, schema.Uint8VectorT([0, 1, 3]), kind, schema.Uint8VectorT([2, 0, 3])
        levels = [(schema.DimensionType.DENSE, 2), (schema.DimensionType.SPARSE_CSR, 0, *lists)]
        tensor.sparsity = schema.SparsityParametersT([0, 1], [], [schema.DimensionMetadataT(*each) for each in levels])
        model.buffers[tensor.buffer].data = np.int8([2, -4, 6]).view(np.uint8)
    sample = np.float32([[1, 10, 100, 1000]])
    assert (
        open_reference(path).run([sample])[0].tolist() == Compiled(path, tmp_path)(sample)[0].tolist() == [[100, 2998]]
    )
