"""TFLite's float LSTM. Source: LstmStep in tflite-micro's micro/kernels/lstm_eval.h."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import tflite
from tvm import relax

from build_rules.compiler.frontends.refusals import Malformed, Unsupported
from build_rules.compiler.frontends.relax_graph import traced
from build_rules.compiler.frontends.tflite.file import Node, Tensor
from build_rules.compiler.frontends.tflite.folding import real_values
from build_rules.compiler.frontends.tflite.operands import required
from build_rules.compiler.graph import UNCLAMPED, Array, Dense, Filters, Layer, Value

_ACTIVATIONS = {tflite.ActivationFunctionType.TANH: relax.op.tanh, tflite.ActivationFunctionType.RELU: relax.op.nn.relu}


def step(node: Node, gates: Sequence[range], x: Value, h: Value, c: Value) -> tuple[list[Layer], Value, Value]:
    """Return the layers of one time step, the next cell and the output.

    `gates` has the positions of the input weights, of the recurrent weights and of the biases.
    """
    if (activation := _ACTIVATIONS.get(node.options.get("FusedActivationFunction", 0))) is None:
        raise Unsupported("with an activation other than TANH or RELU")
    (batch, units), clip = h.shape, node.options.get("CellClip", 0.0)
    bias = np.concatenate([real_values(_constant(node, at, (units,))) for at in gates[2]])
    from_x = Value("", "float32", (batch, 4 * units))
    from_h = replace(from_x)

    def cell(first: Any, second: Any, state: Any) -> list[Any]:
        def gate(number: int) -> Any:
            bounds = [1], [number * units], [(number + 1) * units]
            return relax.op.strided_slice(first, *bounds) + relax.op.strided_slice(second, *bounds)

        state = relax.op.reshape(state, (batch, units))
        state = relax.op.sigmoid(gate(1)) * state + relax.op.sigmoid(gate(0)) * activation(gate(2))
        state = relax.op.clip(state, -clip, clip) if clip > 0 else state
        return [state, relax.op.sigmoid(gate(3)) * activation(state)]

    graph = traced(cell, (from_x, from_h, c))
    layers = [
        Layer("gates from the input", _dense(node, gates[0], x, bias), (x,), (from_x,)),
        Layer("gates from the last output", _dense(node, gates[1], h, bias * 0), (h,), (from_h,)),
    ]
    return [*layers, *graph.layers], graph.outputs[0], graph.outputs[1]


def _constant(node: Node, position: int, shape: tuple[int, ...]) -> Tensor:
    tensor = required(node, position)
    if tensor.data is None:
        raise Unsupported("with weights that are not constant")
    if tensor.shape != shape:
        raise Malformed(f"has {list(tensor.shape)} for input {position}, and not {list(shape)}")
    return tensor


def _dense(node: Node, positions: range, source: Value, bias: Array) -> Dense:
    gates = [_constant(node, at, (len(bias) // 4, source.shape[-1])) for at in positions]
    if all(gate.dtype == "int8" and len(gate.scales) == 1 and not any(gate.zero_points) for gate in gates):
        weights = np.concatenate([gate.data for gate in gates if gate.data is not None])
        scales = tuple(gate.scales[0] for gate in gates for _ in range(len(bias) // 4))
        return Dense(Filters(weights[:, None, None, :], bias, UNCLAMPED, scales))
    return Dense(Filters(np.concatenate(list(map(real_values, gates)))[:, None, None, :], bias, UNCLAMPED))
