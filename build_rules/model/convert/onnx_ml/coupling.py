"""The probabilities of classes, from those of each pair: `multiclass_probability` in ml_common.h.

This is the second method of Wu, Lin and Weng, which minimises p'Qp one class at a time. It stops well short of the
minimum, so only the same iteration with the same test gives onnxruntime's and libsvm's results.
"""

import numpy as np
import onnx
from onnx import TensorProto, helper

from build_rules.model.convert.onnx_ml.scores import ONE, ZERO
from build_rules.model.convert.onnx_walk import Rewrite, Shape

_MOST_ITERATIONS = 100
_TOLERANCE = 0.005  # Divided by the number of classes.


def coupled(old: Rewrite, chances: str, batch: int, classes: int) -> str:
    """`chances` is [batch, class, opponent], with zeros on the diagonal. The result is [batch, class]."""
    identity, shape = np.eye(classes, dtype=np.float32), (batch, 1, classes)
    diagonal = old.reduce("ReduceSum", old.add("Mul", chances, chances), 1)
    products = old.add("Mul", chances, old.add("Transpose", chances, perm=[0, 2, 1]))
    matrix = old.add("Sub", old.add("Mul", diagonal, identity), products)

    def gaps(body: Rewrite, p: str) -> str:
        """Return p'Qp - Qp, which is 0 at the minimum."""
        weighted = body.add("MatMul", p, matrix)
        return body.add("Sub", body.reduce("ReduceSum", body.add("Mul", p, weighted)), weighted)

    step, (p, chosen) = _body(old, "class", "p", "chosen")
    change = step.add("Mul", step.add("Div", gaps(step, p), diagonal), chosen)
    moved = step.add("Div", step.add("Add", p, change), step.add("Add", step.reduce("ReduceSum", change), ONE))
    sweep = _graph(step, [_port(p, shape), _port(chosen, (classes,))], [_port(moved, shape)])

    loop, (counter, going, p) = _body(old, "iteration", "counter", "going", "p")
    is_far = loop.add("GreaterOrEqual", loop.add("Abs", gaps(loop, p)), np.float32(_TOLERANCE) / np.float32(classes))
    unsettled = loop.reduce("ReduceMax", loop.add("Where", is_far, ONE, ZERO))
    swept = loop.add("Scan", p, identity, body=sweep, num_scan_inputs=1)
    moved = loop.add("Where", loop.add("Greater", unsettled, ZERO), swept, p)
    goes_on = loop.add("Greater", loop.reshape(loop.reduce("ReduceMax", unsettled, 0)), ZERO)
    inputs = [_port(counter, (), TensorProto.INT64), _port(going, (), TensorProto.BOOL), _port(p, shape)]
    iteration = _graph(loop, inputs, [_port(goes_on, (), TensorProto.BOOL), _port(moved, shape)])

    even = np.full(shape, 1 / classes, np.float32)
    return old.reshape(old.add("Loop", np.int64(_MOST_ITERATIONS), np.True_, even, body=iteration), batch, classes)


def _body(old: Rewrite, name: str, *inputs: str) -> tuple[Rewrite, list[str]]:
    """Start a subgraph. Return what collects its nodes, and unique names for its inputs."""
    stem = f"{old.node.output[0]}/{name}"
    return Rewrite(onnx.NodeProto(output=[stem]), old.known), [f"{stem}/{each}" for each in inputs]


def _port(name: str, shape: Shape, kind: int = TensorProto.FLOAT) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, kind, shape)


def _graph(body: Rewrite, inputs: list[onnx.ValueInfoProto], outputs: list[onnx.ValueInfoProto]) -> onnx.GraphProto:
    return helper.make_graph(body.nodes, body.node.output[0], inputs, outputs)
