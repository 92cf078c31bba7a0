"""Graphs in which a value is easily read at the wrong time or as the wrong type. NumPy is the oracle."""

import numpy as np
from tvm import te

from build_rules.compiler import graph as ops
from build_rules.compiler.graph import Graph, Layer, Value
from tests.compiler.host import Compiled


def compiled(graph, folder, monkeypatch):
    monkeypatch.setattr("build_rules.backends.tvm.models.load_graph", lambda path, **_: graph)
    return Compiled(folder / "unused.tflite", folder)


def test_an_address_is_not_computed_before_the_index_in_it_is_stored(tmp_path, monkeypatch):
    table, start = te.placeholder((8,), "float32", "table"), te.placeholder((1,), "int32", "start")
    index = te.compute((1,), lambda i: start[0] * 2, "index")
    first = te.compute((1,), lambda i: table[index[0]], "first")
    second = te.compute((1,), lambda i: table[index[0] + 1], "second")
    gather = ops.Imported("gather", te.create_prim_func([table, start, first, second]))
    inputs = Value("table", "float32", (8,)), Value("start", "int32", (1,))
    outputs = Value("first", "float32", (1,)), Value("second", "float32", (1,))
    model = compiled(Graph(inputs, outputs, (Layer("gather", gather, inputs, outputs),)), tmp_path, monkeypatch)
    numbers = np.arange(10, 18, dtype=np.float32)
    for at in range(4):
        np.testing.assert_array_equal(np.ravel(model(numbers, np.int32([at]))), numbers[2 * at : 2 * at + 2])


def test_a_lookup_reads_a_dense_layers_bytes_as_the_type_that_its_view_has(tmp_path, monkeypatch):
    x, same = (Value("", "int8", (256, 1), 1.0) for _ in range(2))
    unsigned, y = (Value("", "uint8", (256, 1), 1.0) for _ in range(2))
    identity = ops.Dense(ops.Filters(np.ones((1, 1, 1, 1), np.int8), np.zeros(1, np.int32), (-128, 127), (1.0,)))
    table = np.random.default_rng(0).permutation(256).astype(np.uint8)
    layers = (
        Layer("dense", identity, (x,), (same,)),
        Layer("view", ops.Reshape(), (same,), (unsigned,)),
        Layer("table", ops.Lookup("table", table), (unsigned,), (y,)),
    )
    model = compiled(Graph((x,), (y,), layers), tmp_path, monkeypatch)
    sample = np.arange(256).astype(np.int8).reshape(256, 1)
    np.testing.assert_array_equal(model(sample)[0], table[sample.view(np.uint8)])
