"""The rarer ways in which a TFLite file stores weights and operators give the answers of LiteRT and TFLite Micro."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

from build_rules.model.convert.reference import read_signature
from build_rules.model.convert.tflite_edit import edit_tflite
from tests.compiler.host import Compiled, assert_exact, litert
from tests.tflite_models import Net


def dense_level(size):
    return schema.DimensionMetadataT(schema.DimensionType.DENSE, size)


@pytest.mark.parametrize("block", [1, 2])
def test_sparse_weights_are_expanded(block, tmp_path):
    net = Net()
    x, stored = net.input((2, 8), "float32"), net.constant(np.zeros((3, 8), np.float32))
    inputs = [x, net.node("DENSIFY", [stored], net.like(stored)), None]
    net.node("FULLY_CONNECTED", inputs, net.tensor((2, 3), "float32"), "FullyConnectedOptions")
    with edit_tflite(path := net.save(tmp_path)) as model:
        kind, rows, columns = schema.SparseIndexVector.Uint8Vector, [0, 2, 2, 5], [1, 3, 0, 1, 2]
        lists = kind, schema.Uint8VectorT(rows), kind, schema.Uint8VectorT(columns)
        levels = [dense_level(3), schema.DimensionMetadataT(schema.DimensionType.SPARSE_CSR, 0, *lists)]
        levels += [dense_level(block)] * (block > 1)
        tensor = model.subgraphs[0].tensors[stored.index]
        tensor.sparsity = schema.SparsityParametersT(list(range(len(levels))), [1] * (block > 1), levels)
        model.buffers[tensor.buffer].data = np.float32(net.rng.normal(size=5 * block)).view(np.uint8)
    compiled = Compiled(path, tmp_path)
    (sample,) = compiled.samples(1)
    np.testing.assert_allclose(compiled(*sample)[0], litert(path)(*sample)[0], atol=1e-6)
    assert compiled(*sample)[0][:, ::2].all()


def test_weights_of_four_bits_are_widened(tmp_path):
    net = Net()
    net.conv(net.input((1, 4, 4, 3)), 3, factors=[0.02])
    with edit_tflite(path := net.save(tmp_path)) as model:
        tensor = model.subgraphs[0].tensors[net.nodes[0][1][1].index]
        tensor.type, buffer = schema.TensorType.INT4, model.buffers[tensor.buffer]
        buffer.data = buffer.data[:41]
    assert_exact(path, tmp_path)


@pytest.mark.parametrize("isa", ["xtensa", "generic"])
def test_weights_that_the_file_dequantises_stay_bytes(isa, tmp_path):
    net = Net()
    stored = net.constant(net.rng.integers(-127, 128, (32, 40), np.int8), 0.01, 0)
    inputs = [net.input((2, 40), "float32"), net.dequantize(stored), None]
    net.node("FULLY_CONNECTED", inputs, net.tensor((2, 32), "float32"), "FullyConnectedOptions")
    compiled = Compiled(path := net.save(tmp_path), tmp_path, isa=isa)
    (sample,) = compiled.samples(1)
    np.testing.assert_allclose(compiled(*sample)[0], litert(path)(*sample)[0], atol=1e-5)
    assert compiled.code.weight_bytes < 1.5 * stored.data.size


@pytest.mark.parametrize("omitted", ["builtinCode", "deprecatedBuiltinCode"])
def test_an_operator_may_be_given_by_either_of_its_two_fields(omitted, tmp_path):
    net = Net()
    net.node("MUL", [net.input((9,)), net.input((9,))], net.tensor((9,)), "MulOptions")
    with edit_tflite(path := net.save(tmp_path)) as model:
        setattr(model.operatorCodes[0], omitted, 0)
    assert_exact(path, tmp_path)
    assert read_signature(path).operators == ("MUL",)
