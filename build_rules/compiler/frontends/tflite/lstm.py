"""TFLite's LSTM, as a loop over two dense layers and a cell. float_lstm.py has the float cell.

Source: lstm_eval.h, lstm_eval_common.cc and lstm_shared.h in tflite-micro's tensorflow/lite/micro/kernels/.
"""

import math
from dataclasses import replace

import numpy as np
import tflite

from build_rules.compiler.frontends.refusals import Malformed, Unsupported
from build_rules.compiler.frontends.tflite.file import Node, Tensor
from build_rules.compiler.frontends.tflite.filters import bias_of, weights_of
from build_rules.compiler.frontends.tflite.operands import check_factor, check_same_scale, operand, optional, result
from build_rules.compiler.frontends.tflite.variables import Variables
from build_rules.compiler.graph import (
    Array,
    Copy,
    Dense,
    Filters,
    Layer,
    LstmCell,
    Operator,
    Reshape,
    Scan,
    Transpose,
    Value,
)
from build_rules.compiler.integers import limits

# Positions of inputs. A range has the gates in the order input, forget, cell, output.
_INPUT_WEIGHTS, _HIDDEN_WEIGHTS, _BIASES = range(1, 5), range(5, 9), range(12, 16)
STATE_INPUTS = _HIDDEN, _CELL = 18, 19
_VARIANTS = {"peepholes": range(9, 12), "a projection": range(16, 18), "layer normalisation": range(20, 24)}

_GATE_SCALE = 2**-12


def lstm(variables: Variables, node: Node) -> list[Layer]:
    _refuse_variants(node)
    source = operand(node, 0, ["int8", "int16", "float32"], rank=3)
    is_float = source.dtype == "float32"
    hidden = operand(node, _HIDDEN, [source.dtype], rank=2)
    cell = operand(node, _CELL, ["float32" if is_float else "int16"])
    time_major, (batch, units) = node.options.get("TimeMajor"), hidden.shape
    output = result(node, [source.dtype], (*source.shape[:2], units))
    if source.shape[1 if time_major else 0] != batch or cell.value.elements != batch * units:
        raise Malformed(f"has the state {hidden.value} and {cell.value} for the input {source.value}")
    if hidden.storage != "state" or cell.storage != "state":
        raise Unsupported("with state that is not held in variable tensors")

    x, y = (_by_time(tensor.value, time_major) for tensor in (source, output))
    x_now, y_now = replace(x, shape=x.shape[1:]), replace(y, shape=y.shape[1:], scale=hidden.value.scale)
    h, c = variables.of_tensor(hidden), variables.of_tensor(cell)
    if is_float:
        from build_rules.compiler.frontends.tflite import float_lstm

        step, next_c, next_h = float_lstm.step(node, (_INPUT_WEIGHTS, _HIDDEN_WEIGHTS, _BIASES), x_now, h, c)
        step.append(Layer("stack the output", Copy(), (next_h,), (y_now,)))
    else:
        _check_scales(node, hidden, cell, output)
        next_c = replace(c)
        step = _integer_step(node, source, hidden, (x_now, h, c), (next_c, y_now))
    step += [Layer("keep the cell", Copy(), (next_c,), (c,)), Layer("keep the output", Copy(), (y_now,), (h,))]
    swap: Operator = Reshape() if time_major or batch == 1 else Transpose((1, 0, 2))
    return [
        Layer(node.name, swap, (source.value,), (x,)),
        Layer(node.name, Scan(tuple(step), x.shape[0], (x_now,), (y_now,)), (x,), (y,)),
        Layer(node.name, swap, (y,), (output.value,)),
    ]


def _integer_step(
    node: Node, source: Tensor, hidden: Tensor, inputs: tuple[Value, Value, Value], outputs: tuple[Value, Value]
) -> list[Layer]:
    (x, h, c), (batch, units) = inputs, hidden.shape
    from_x, from_h = (Value("", "int16", (batch, 4 * units), _GATE_SCALE) for _ in range(2))
    sum_type, clip = "int64" if source.dtype == "int16" else "int32", node.options.get("CellClip", 0.0)
    bias = np.concatenate([bias_of(node, at, units, [sum_type]) for at in _BIASES])
    limit = int(min(clip / c.scale, 2**15 - 1)) if clip > 0 else None
    return [
        Layer("gates from the input", _gates(node, _INPUT_WEIGHTS, source, bias), (x,), (from_x,)),
        Layer("gates from the last output", _gates(node, _HIDDEN_WEIGHTS, hidden, bias * 0), (h,), (from_h,)),
        Layer("cell", LstmCell(limits("int16") if limit is None else (-limit, limit)), (from_x, from_h, c), outputs),
    ]


def _refuse_variants(node: Node) -> None:
    """Refuse the variants of LSTM that TFLite Micro also lacks."""
    for variant, positions in _VARIANTS.items():
        if any(optional(node, at) for at in positions):
            raise Unsupported(f"with {variant}")
    if not optional(node, _INPUT_WEIGHTS[0]):
        raise Unsupported("with coupled input and forget gates")
    if node.options.get("DiagonalRecurrentTensors"):
        raise Unsupported("with diagonal recurrent weights")


def _check_scales(node: Node, hidden: Tensor, cell: Tensor, output: Tensor) -> None:
    if node.options.get("FusedActivationFunction") != tflite.ActivationFunctionType.TANH:
        raise Unsupported("with an activation other than TANH")
    fraction, exponent = math.frexp(cell.value.scale)
    if fraction != 0.5 or not -15 <= exponent - 1 <= 0 or cell.value.zero_point:
        raise Unsupported("with a cell whose scale is not a power of two from 2^-15 to 1, or whose zero point is not 0")
    if hidden.value.scale < 2**-30:
        raise Unsupported("with an output scale below 2^-30")
    check_same_scale(hidden, output)


def _by_time(sequence: Value, time_major: bool | None) -> Value:
    first, second, features = sequence.shape
    return replace(sequence, shape=sequence.shape if time_major else (second, first, features), data=None)


def _gates(node: Node, positions: range, source: Tensor, bias: Array) -> Dense:
    """All four gates as one dense layer."""
    gates, units = [weights_of(node, at, source, rank=2) for at in positions], len(bias) // 4
    for gate in gates:
        if gate.data.shape != (units, source.shape[-1]):
            raise Malformed(f"has weights {list(gate.data.shape)} for {units} units and {source.shape[-1]} inputs")
        if len(gate.scales) != 1:
            raise Unsupported("with a weight scale for each unit")
    factors = tuple(source.scales[0] * gate.scales[0] / _GATE_SCALE for gate in gates for _ in range(units))
    check_factor(max(factors), 2**23 if source.dtype == "int16" else 2**8)
    if source.dtype == "int16" and source.value.zero_point:
        raise Unsupported("with an int16 tensor whose zero point is not 0")
    weights = np.concatenate([gate.data for gate in gates]).reshape(len(bias), 1, 1, -1)
    return Dense(Filters(weights, bias, limits("int16"), factors))
