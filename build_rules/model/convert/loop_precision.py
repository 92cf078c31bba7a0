"""Decides what stays float in the body of an int8 loop, and how wide its ranges need be, in ONNX and in TFLite."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Generic, Literal, TypeVar

T = TypeVar("T", bound=Hashable)  # How the format refers to a tensor.
Role = Literal["arithmetic", "sigmoid", "tanh", "slice", "other"]

# Beyond these inputs, a sigmoid is within 0.00005 of its limit, and a tanh within a tenth of a quantisation step.
_SATURATION = {"sigmoid": 10.0, "tanh": 4.0}


@dataclass(frozen=True)
class BodyNode(Generic[T]):
    role: Role
    inputs: Sequence[T]
    outputs: Sequence[T]


def kept_in_float(nodes: Sequence[BodyNode[T]], carried: Iterable[tuple[T, T]]) -> set[T]:
    """Return the results of the nodes that stay float. `carried` pairs each input of the body with its next value.

    An LSTM's cell and a GRU's state are running sums, so their rounding errors would add up over the sequence. The gate
    that scales such a sum stays float too: in 8 bits it is at most 255/256, which halves a state in 177 steps.
    """
    makers = {result: node for node in nodes for result in node.outputs}
    kept: set[T] = set()
    for current, following in carried:
        update: dict[T, BodyNode[T]] = {}
        waiting = [following]
        while waiting:
            if (result := waiting.pop()) not in update and result in makers and makers[result].role == "arithmetic":
                update[result] = makers[result]
                waiting += makers[result].inputs
        if any(current in node.inputs for node in update.values()):
            kept.update(update)
            gates = {x for node in update.values() for x in node.inputs if x in makers and makers[x].role == "sigmoid"}
            scaled = {current, *(x for x, node in update.items() if current in node.inputs)}
            kept.update(
                x for node in update.values() if scaled.intersection(node.inputs) for x in gates & {*node.inputs}
            )
    return kept


def useful_limits(nodes: Sequence[BodyNode[T]], needed_whole: Iterable[T]) -> Mapping[T, float]:
    """Return a magnitude for each tensor that only saturating functions read. Larger values need not be stored."""
    limits = dict.fromkeys(needed_whole, float("inf"))
    for node in reversed(nodes):
        limit = _SATURATION.get(node.role, float("inf"))
        if node.role == "slice":
            limit = max(limits.get(result, 0) for result in node.outputs)
        for operand in node.inputs:
            limits[operand] = max(limits.get(operand, 0), limit)
    return limits
