"""One time step of ONNX's LSTM, GRU and RNN, as plain nodes.

The equations and the order of the gates are those of onnx/docs/Operators.md. That page does not say where `clip` and
`input_forget` apply, so they follow onnxruntime, which the tests compare with.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from build_rules.model.samples.values import Array

USUAL_ACTIVATIONS = {"LSTM": [b"Sigmoid", b"Tanh", b"Tanh"], "GRU": [b"Sigmoid", b"Tanh"], "RNN": [b"Tanh"]}
# The parameters of each activation, with their defaults. None marks one that the node must give.
_PARAMETERS: dict[str, dict[str, float | None]] = {
    **{name: {} for name in ("Relu", "Sigmoid", "Softplus", "Softsign", "Tanh")},
    "Affine": {"alpha": None, "beta": None},
    "Elu": {"alpha": 1.0},
    "HardSigmoid": {"alpha": 0.2, "beta": 0.5},
    "LeakyRelu": {"alpha": 0.01},
    "ScaledTanh": {"alpha": None, "beta": None},
    "ThresholdedRelu": {"alpha": None},
}


class Nodes:
    """Collects new nodes and their constants. Every name starts with `stem`."""

    def __init__(self, stem: str) -> None:
        self.stem = stem
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []

    def constant(self, array: Array | np.generic) -> str:
        self.constants.append(numpy_helper.from_array(np.asarray(array), f"{self.stem}/constant_{len(self.constants)}"))
        return self.constants[-1].name

    def add(self, operator: str, *operands: str | Array | np.generic, **attributes: Any) -> str:
        name = f"{self.stem}/{operator}_{len(self.nodes)}"
        inputs = [each if isinstance(each, str) else self.constant(each) for each in operands]
        self.nodes.append(helper.make_node(operator, inputs, [name], name, **attributes))
        return name

    def reshape(self, name: str, *shape: int) -> str:
        return self.add("Reshape", name, np.array(shape, np.int64))

    def concat(self, names: Sequence[str], axis: int) -> str:
        return names[0] if len(names) == 1 else self.add("Concat", *names, axis=axis)


@dataclass(frozen=True)
class Activation:
    operator: str
    parameters: Mapping[str, float]

    def __call__(self, nodes: Nodes, x: str) -> str:
        if self.operator not in ("Affine", "ScaledTanh"):  # ONNX no longer has these two as operators.
            return nodes.add(self.operator, x, **self.parameters)
        alpha, beta = np.float32(self.parameters["alpha"]), np.float32(self.parameters["beta"])
        if self.operator == "Affine":
            return nodes.add("Add", nodes.add("Mul", x, alpha), beta)
        return nodes.add("Mul", nodes.add("Tanh", nodes.add("Mul", x, beta)), alpha)


def read_activations(kind: str, options: Mapping[str, Any], directions: int) -> list[Activation] | None:
    """Return the activations of each direction in turn, or None if one is unknown or lacks a parameter."""
    usual = USUAL_ACTIVATIONS[kind] * directions
    spellings = {name.lower().encode(): name for name in _PARAMETERS}
    given = {key: iter(options.get(f"activation_{key}", ())) for key in ("alpha", "beta")}
    found = []
    for name in options.get("activations", usual)[: len(usual)]:
        if not (operator := spellings.get(name.lower())):
            return None
        parameters: dict[str, Any] = {key: next(given[key], default) for key, default in _PARAMETERS[operator].items()}
        if None in parameters.values():
            return None
        found.append(Activation(operator, parameters))
    return found if len(found) == len(usual) else None


class Cell:
    """One direction of a layer. `weights` has that direction's W and R, and its B and P if the layer has them."""

    def __init__(
        self,
        nodes: Nodes,
        kind: str,
        options: Mapping[str, Any],
        weights: Mapping[str, Array],
        activations: Sequence[Activation],
    ) -> None:
        self._nodes, self._options, self._activations = nodes, options, activations
        steps: dict[str, Callable[..., list[str]]] = {"LSTM": self._lstm, "GRU": self._gru, "RNN": self._rnn}
        self.step = steps[kind]
        rows, hidden = weights["R"].shape
        bias, late_bias = weights.get("B", np.zeros(2 * rows, np.float32)).reshape(2, -1).copy()
        early = 2 * hidden if options.get("linear_before_reset") else rows
        bias[:early] += late_bias[:early]
        self._late_bias = late_bias[early:]
        self._gates = list(zip(np.split(weights["W"], rows // hidden), np.split(bias, rows // hidden), strict=True))
        self._recurrences = [nodes.constant(part.T) for part in np.split(weights["R"], rows // hidden)]
        self._peepholes = np.split(weights["P"], 3) if np.any(weights.get("P", 0)) else []

    def project(self, rows: str) -> list[str]:
        """Return each gate's product with the input. `step` takes these and the states, and gives the next states."""
        return [self._nodes.add("Gemm", rows, matrix, bias, transB=1) for matrix, bias in self._gates]

    def _lstm(self, x: Sequence[str], h: str, c: str) -> list[str]:
        add = self._nodes.add

        def gate(index: int, cell: str) -> str:
            from_state = self._recur(index, h)
            if self._peepholes:
                from_state = add("Add", from_state, add("Mul", cell, self._peepholes[index]))
            return self._activate(0, x[index], from_state)

        admit = gate(0, c)
        keep = add("Sub", np.float32(1), admit) if self._options.get("input_forget") else gate(2, c)
        new = self._activate(1, x[3], self._recur(3, h))
        c = add("Add", add("Mul", keep, c), add("Mul", admit, new))
        return [add("Mul", gate(1, c), self._activations[2](self._nodes, c)), c]

    def _gru(self, x: Sequence[str], h: str) -> list[str]:
        add = self._nodes.add
        keep, reset = (self._activate(0, x[index], self._recur(index, h)) for index in range(2))
        if self._options.get("linear_before_reset"):
            from_state = add("Mul", reset, add("Gemm", h, self._recurrences[2], self._late_bias))
        else:
            from_state = self._recur(2, add("Mul", reset, h))
        new = self._activate(1, x[2], from_state)
        return [add("Add", new, add("Mul", keep, add("Sub", h, new)))]

    def _rnn(self, x: Sequence[str], h: str) -> list[str]:
        return [self._activate(0, x[0], self._recur(0, h))]

    def _recur(self, gate: int, state: str) -> str:
        return self._nodes.add("MatMul", state, self._recurrences[gate])

    def _activate(self, activation: int, from_input: str, from_state: str) -> str:
        total = self._nodes.add("Add", from_input, from_state)
        if limit := self._options.get("clip"):
            total = self._nodes.add("Min", self._nodes.add("Max", total, np.float32(-limit)), np.float32(limit))
        return self._activations[activation](self._nodes, total)
