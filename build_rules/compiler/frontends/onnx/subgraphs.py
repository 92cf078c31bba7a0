"""Scan, Loop and If. Source: ONNX's Operators.md. folding.py has checked their shapes."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from build_rules.compiler.frontends import control
from build_rules.compiler.frontends.onnx.builder import Builder
from build_rules.compiler.frontends.onnx.model import CONTROL, Model, Node, Tensor
from build_rules.compiler.graph import Graph, Layer, Value

TranslateBody = Callable[[Model], Graph]

_MOST_STEPS = 2**31 - 1  # The counter of a Scan is an int32.


def scan(builder: Builder, node: Node, translate: TranslateBody) -> list[Layer]:
    (body,), operands = node.bodies, [builder.export(node.operand(at)) for at in range(len(node.inputs))]
    count = len(operands) - next(each.i for each in node.proto.attribute if each.name == "num_scan_inputs")
    kept = _kept(builder, node, count)
    step = translate(Model.of(body.inputs, [body.outputs[at] for at in kept], body.nodes))
    outputs, backwards = _results(builder, [node.outputs[at] for at in kept]), bool(node.attributes["backwards"])
    steps = operands[-1].shape[0]
    return control.scan(node.name, step, steps, operands[:count], operands[count:], outputs, backwards=backwards)


def loop(builder: Builder, node: Node, translate: TranslateBody) -> list[Layer]:
    """The counter and the condition are carried like any other value, if anything needs them."""
    (body,), steps, limit = node.bodies, loop_steps(node), node.optional(0)
    (counter, _, *carried), count = body.inputs, max(len(node.inputs) - 2, 0)
    kept = _kept(builder, node, count)
    results = [*body.outputs[: 0 if steps else 1], *(body.outputs[1 + at] for at in kept)]
    step = translate(Model.of([counter, *carried], results, body.nodes))
    initial = [builder.export(node.operand(2 + at)) for at in range(count)]
    outputs = _results(builder, [node.outputs[at] for at in kept])
    (now, *inputs), layers, following = step.inputs, step.layers, step.outputs

    if not steps:
        first = node.optional(1)
        initial.insert(0, builder.export(first) if first else Value("", "bool", (), data=np.array(True)))
        inputs.insert(0, Value("", "bool", ()))
        outputs.insert(0, Value("", "bool", ()))
    if body.is_used(counter) or (limit and not steps):
        from tvm import relax

        from build_rules.compiler.frontends.relax_graph import traced

        increment = traced(lambda i: [i + relax.const(1, "int64")], [now])
        layers, following = (*layers, *increment.layers), (*increment.outputs, *following)
        initial.insert(0, replace(now, data=np.zeros(now.shape, np.int64)))
        inputs.insert(0, now)
        outputs.insert(0, replace(now))
    step = Graph(tuple(inputs), following, layers)
    if steps:
        return control.scan(node.name, step, steps, initial, (), outputs)
    test = _test(tuple(map(replace, inputs)), builder.export(limit) if limit else None, body.is_used(counter))
    return control.while_loop(node.name, test, step, initial, outputs)


def _test(inputs: tuple[Value, ...], limit: Value | None, has_counter: bool) -> Graph:
    """The test before each iteration, from the counter and the condition."""
    if limit is None:
        return Graph(inputs, (inputs[has_counter],), ())
    from tvm import relax

    from build_rules.compiler.frontends.relax_graph import traced

    test = traced(lambda i, goes_on, end: [relax.op.logical_and(goes_on, i < end)], [*inputs[:2], limit])
    return replace(test, inputs=inputs)


def loop_steps(node: Node) -> int | None:
    """How often a Loop runs, if constants decide that and it runs at all."""
    limit, conditions = node.optional(0), filter(None, (node.optional(1), node.bodies[0].outputs[0]))
    if not limit or limit.data is None or not all(each.data is not None and each.data.all() for each in conditions):
        return None
    return int(limit.data.item()) if 0 < limit.data.item() <= _MOST_STEPS else None


def branch(builder: Builder, node: Node, translate: TranslateBody) -> list[Layer]:
    condition, kept = builder.export(node.source), _kept(builder, node, 0)
    then, otherwise = (translate(Model.of((), [body.outputs[at] for at in kept], body.nodes)) for body in node.bodies)
    return control.branch(node.name, condition, then, otherwise, _results(builder, [node.outputs[at] for at in kept]))


TRANSLATIONS = dict(zip(CONTROL, (branch, loop, scan), strict=True))


def _kept(builder: Builder, node: Node, carried: int) -> list[int]:
    """The positions of the outputs that are carried from one iteration to the next, or that anything reads."""
    return [at for at, tensor in enumerate(node.outputs) if at < carried or builder.model.is_used(tensor)]


def _results(builder: Builder, tensors: Sequence[Tensor]) -> list[Value]:
    builder.values |= {tensor: tensor.as_value() for tensor in tensors}
    return [builder.values[tensor] for tensor in tensors]
