"""The resource variables of streaming TFLite models. Source: micro/micro_resource_variable.cc in tflite-micro."""

from collections.abc import Iterator

import numpy as np

from build_rules.base.text import printable
from build_rules.compiler.frontends.refusals import Malformed, Unsupported
from build_rules.compiler.frontends.tflite.file import Node, Tensor
from build_rules.compiler.frontends.tflite.operands import MOVABLE, operand, required, result
from build_rules.compiler.graph import Copy, Layer, Shape, State, Value

_Name = tuple[bytes, bytes]  # A container, and a name in it.


class Variables:
    """The state of one model. Its methods translate the nodes that name, read and write it."""

    def __init__(self, setup: tuple[Node, ...]) -> None:
        self._setup = setup
        self._names: dict[Tensor, _Name] = {}
        self._states: dict[_Name | Tensor | Value, State] = {}

    def __iter__(self) -> Iterator[State]:
        return iter(self._states.values())

    def call_once(self, node: Node) -> list[Layer]:
        """Read the variables' initial values from the subgraph that this node calls."""
        if self._states:
            raise Unsupported("after the first use of a variable")
        for each in self._setup:
            if each.operator == "VAR_HANDLE":
                self.handle(each)
            elif each.operator == "ASSIGN_VARIABLE" and (first := operand(each, 1, MOVABLE)).data is not None:
                self._states[self._name(each)] = State(self._variable(each, first), first.data)
            else:
                raise Unsupported(f"that runs {each.operator} for more than setting variables to constants")
        return []

    def handle(self, node: Node) -> list[Layer]:
        name = node.options.get("Container") or b"", node.options.get("SharedName") or b""
        self._names |= dict.fromkeys(node.outputs, name)
        return []

    def read(self, node: Node) -> list[Layer]:
        output = result(node, MOVABLE)
        return [Layer(node.name, Copy(), (self._variable(node, output),), (output.value,))]

    def assign(self, node: Node) -> list[Layer]:
        source = operand(node, 1, MOVABLE)
        variable = self._variable(node, source)
        return [Layer(f'{node.name} "{variable.name}"', Copy(), (source.value,), (variable,))]

    def of_tensor(self, tensor: Tensor) -> Value:
        """A tensor that is marked as a variable. Source: ResetVariableTensors in micro/micro_interpreter_graph.cc."""
        return self._states.setdefault(tensor, _at_zero(tensor.value)).value

    def of_node(self, node: Node, role: str, dtype: str, shape: Shape, like: Value | None = None) -> Value:
        """State that an operator keeps to itself, and that starts as bytes of 0. It has the scale of `like`."""
        value = Value(f"{role} of {node.name}", dtype, shape, *((like.scale, like.zero_point) if like else ()))
        self._states[value] = State(value, np.zeros(shape, dtype))
        return value

    def _name(self, node: Node) -> _Name:
        if (handle := required(node, 0)) not in self._names:
            raise Malformed("names no variable")
        return self._names[handle]

    def _variable(self, node: Node, content: Tensor) -> Value:
        """The variable that a node reads into `content`, or writes from it."""
        name, like = self._name(node), content.value
        label = printable(name[1].decode(errors="replace"))
        fresh = Value(label, like.dtype, like.shape, like.scale, like.zero_point)
        variable = self._states.setdefault(name, _at_zero(fresh)).value
        if (variable.dtype, variable.elements) != (like.dtype, like.elements):
            raise Unsupported("with a variable that changes its type or size")
        return variable


def _at_zero(value: Value) -> State:
    return State(value, np.full(value.shape, value.zero_point, value.dtype))
