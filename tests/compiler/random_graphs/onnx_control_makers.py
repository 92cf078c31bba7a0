"""Makers of ONNX's loops, branches, recurrent layers and trees. In a quantised graph most are float islands."""

import math

import numpy as np
from onnx import TensorProto, helper

from tests.compiler.onnx_models import body, node
from tests.compiler.random_graphs.draft import require
from tests.compiler.random_graphs.onnx_draft import Error

ISLAND_ERROR = Error(0.05, 3)  # Float kernels add their terms in another order than onnxruntime.


def _weights(d, *shape):
    return d.operand(np.float32(d.rng.normal(size=shape) / math.sqrt(shape[-1])))


def _small(d, x, *ranks):
    x = d.of_rank(x, *ranks)
    require(x.shape[-1] < 40)
    return x


def _flag(d, x):
    """One bool that changes from run to run."""
    first, second = (d.node("Gather", d.node("Reshape", x, [-1]), at) for at in (0, -1))
    return d.node("Greater", first, second)


def scan(d, x):
    x = _small(d, x, 2, 3)
    axis = d.number(0, len(x.shape) - 2)
    shape = x.shape[:axis] + x.shape[axis + 1 :]
    options = {"scan_input_axes": [axis], "scan_output_axes": [d.axis(len(x.shape))], "num_scan_inputs": 1}
    options |= {f"scan_{side}_directions": [d.number(0, 1)] for side in ("input", "output")}
    if x.integers and d.chance(0.6):
        return _integer_scan(d, x, shape, options)
    weights, outer = _weights(d, x.shape[-1], x.shape[-1]), d.node("Gather", x, 0, axis=axis)
    step = [
        node("MatMul", f"h {weights.name}", "m"),
        node("Sum", f"m v {outer.name}", "s"),
        node("Softsign", "s", "next"),
        node("Sub", "next h", "item"),
    ]
    graph = body(step, "h v", "next item")
    results = d.node("Scan", _weights(d, *shape), x, outputs=2, reads=[outer], body=graph, **options)
    return [d.rounded(y, ISLAND_ERROR) for y in results[d.chance(0.3) :]]


def _integer_scan(d, x, shape, options):
    """Every result of the body lies on the grid of x, so no rounding can differ."""
    grid = " ".join(d.operand(part).name for part in x.grid)
    step = [
        *(node("DequantizeLinear", f"{name} {grid}", f"real_{name}") for name in "hv"),
        node("Neg", "real_h", "n"),
        node("QuantizeLinear", f"n {grid}", "item"),
        node("DequantizeLinear", f"item {grid}", "d"),
        node("Max", "d real_v", "m"),
        node("QuantizeLinear", f"m {grid}", "next"),
    ]
    first, graph = d.samples(shape, x.integers.dtype)[0], body(step, "h v", "next item")
    return [d.dequantised(y, x.grid) for y in d.node("Scan", first, x.integers, outputs=2, body=graph, **options)]


def loop(d, x):
    """It runs a fixed number of times, or stops after the first iteration if a computed flag is false."""
    x, flag = _small(d, x, 2, 3), d.chance(0.5) and _flag(d, x)
    step = [
        node("Cast", "i", "count", to=TensorProto.FLOAT),
        node("MatMul", f"v {_weights(d, x.shape[-1], x.shape[-1]).name}", "m"),
        node("Add", "m count", "s"),
        node("Sin", "s", "next"),
        node("Identity", flag.name if flag else "go", "again"),
    ]
    graph = body(step, "i go v", "again next")
    for entry, kind in zip(graph.input, (TensorProto.INT64, TensorProto.BOOL), strict=False):
        entry.CopyFrom(helper.make_tensor_value_info(entry.name, kind, []))
    y = d.node("Loop", d.number(1, 3), True, x, reads=[flag] if flag else [], body=graph)
    return d.rounded(y, ISLAND_ERROR)


def branch(d, x):
    x = _small(d, x, 2, 3, 4)
    then = [node("MatMul", f"{x.name} {_weights(d, x.shape[-1], x.shape[-1]).name}", "m")]
    graphs = body(then, "", "m"), body([node(d.choice(["Identity", "Neg"]), x.name, "n")], "", "n")
    condition = _flag(d, x) if d.chance(0.8) else d.chance(0.5)
    return d.rounded(d.node("If", condition, reads=[x], then_branch=graphs[0], else_branch=graphs[1]), ISLAND_ERROR)


def recurrent(operator, d, x):
    x, hidden, direction = _small(d, x, 3), d.number(1, 7), d.choice(["forward", "reverse", "bidirectional"])
    count, rows = 1 + (direction == "bidirectional"), hidden * {"GRU": 3, "LSTM": 4, "RNN": 1}[operator]
    operands = [_weights(d, count, rows, x.shape[-1]), _weights(d, count, rows, hidden), _weights(d, count, 2 * rows)]
    operands += [None, d.fresh((count, x.shape[1], hidden))] if d.chance(0.4) else []
    options = {"linear_before_reset": d.number(0, 1)} if operator == "GRU" else {}
    results = d.node(operator, x, *operands, outputs=2, hidden_size=hidden, direction=direction, **options)
    return [d.rounded(y, ISLAND_ERROR) for y in results[d.chance(0.3) :]]


def trees(d, x):
    """Full trees of three levels. Node n has the children 2n + 1 and 2n + 2."""
    x, count, targets = d.of_rank(x, 2), d.number(2, 5), d.number(1, 4)
    tree, at = np.indices((count, 15)).reshape(2, -1)
    is_leaf, leaves = at >= 7, 8 * count
    tables = {
        "nodes_treeids": tree,
        "nodes_nodeids": at,
        "nodes_modes": np.where(is_leaf, "LEAF", d.rng.choice(["BRANCH_LEQ", "BRANCH_GT"], len(at))),
        "nodes_featureids": d.rng.integers(x.shape[1], size=len(at)),
        "nodes_values": d.rng.choice(d.values[x].ravel(), len(at)) + d.rng.normal(0, 0.01, len(at)),
        "nodes_truenodeids": np.where(is_leaf, 0, 2 * at + 1),
        "nodes_falsenodeids": np.where(is_leaf, 0, 2 * at + 2),
        "target_treeids": tree[is_leaf],
        "target_nodeids": at[is_leaf],
        "target_ids": d.rng.integers(targets, size=leaves),
        "target_weights": d.rng.normal(size=leaves),
    }
    attributes = {name: table.tolist() for name, table in tables.items()}
    y = d.node("TreeEnsembleRegressor", x, domain="ai.onnx.ml", n_targets=targets, **attributes)
    return d.rounded(y, ISLAND_ERROR)
