"""Writes to a part of a tensor. With these, a loop fills the list of its results."""

from dataclasses import replace

from build_rules.compiler.frontends import control
from build_rules.compiler.frontends.refusals import Malformed
from build_rules.compiler.frontends.tflite.file import Model, Node, Tensor
from build_rules.compiler.frontends.tflite.operands import MOVABLE, check_same_scale, operand, result
from build_rules.compiler.graph import Layer


def update(node: Node) -> list[Layer]:
    whole = operand(node, 0, (*MOVABLE, "bool"))
    part, starts = operand(node, 1, [whole.dtype], len(whole.shape)), operand(node, 2, ["int32", "int64"])
    output = result(node, [whole.dtype], whole.shape)
    if any(map(int.__gt__, part.shape, whole.shape)) or starts.value.elements > len(whole.shape):
        raise Malformed(f"cannot write {part.value} into {whole.value} at {starts.value}")
    check_same_scale(whole, output)
    check_same_scale(part, output)
    return control.updated(node.name, whole.value, part.value, starts.value, output.value)


def with_updates(body: Model) -> Model:
    """Replace each `concatenate(list[:i], item, list[i + 1:])` by an update, because the two slices change in size.

    By default, TensorFlow's converter writes that for TensorListSetItem.
    """
    makers = {tensor: node for node in body.nodes for tensor in node.outputs}

    def operands(tensor: Tensor | None, operator: str, count: int) -> tuple[Tensor | None, ...]:
        node = makers.get(tensor) if tensor else None
        if node and node.operator == operator and len(node.inputs) == count and not node.options.get("Axis"):
            return node.inputs
        return (None,) * count

    def leading(vector: Tensor | None, rest: int) -> Tensor | None:
        """The scalar with which a vector starts, if all its other elements are `rest`."""
        first, others = operands(vector, "CONCATENATION", 2)
        return operands(first, "RESHAPE", 2)[0] if _holds_only(others, rest) else None

    def rewritten(node: Node) -> Node:
        head, item, tail = operands(next(iter(node.outputs), None), "CONCATENATION", 3)
        (whole, zeros, size), (same, start, rest) = operands(head, "SLICE", 3), operands(tail, "SLICE", 3)
        index, (counter, one) = leading(size, -1), operands(leading(start, 0), "ADD", 2)
        is_split = _holds_only(zeros, 0) and _holds_only(rest, -1) and _holds_only(one, 1)
        if not (is_split and index and index is counter and whole is same and item and item.shape[:1] == (1,)):
            return node
        return replace(node, operator="DYNAMIC_UPDATE_SLICE", inputs=(whole, item, index), options={})

    needed, nodes = set(body.outputs), []
    for node in map(rewritten, reversed(body.nodes)):
        if needed.intersection(node.outputs) or node.operator not in ("CONCATENATION", "SLICE"):
            needed.update(filter(None, node.inputs))
            nodes.append(node)
    return replace(body, nodes=tuple(reversed(nodes)))


def _holds_only(tensor: Tensor | None, number: int) -> bool:
    return tensor is not None and tensor.data is not None and bool((tensor.data == number).all())
