"""WHILE and IF. Source: micro/kernels/while.cc and if.cc in tflite-micro."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from build_rules.compiler.frontends import control
from build_rules.compiler.frontends.refusals import Malformed, Unsupported
from build_rules.compiler.frontends.tflite.file import Model, Node, Tensor
from build_rules.compiler.frontends.tflite.folding import FOLDED, evaluate
from build_rules.compiler.frontends.tflite.lists import with_updates
from build_rules.compiler.frontends.tflite.operands import required, shaped
from build_rules.compiler.graph import Graph, Layer, Value, view_layer

# Translates a subgraph with the given tensors for its inputs, and returns its layers and its outputs.
TranslateBody = Callable[[Model, Sequence[Tensor]], tuple[tuple[Layer, ...], list[Tensor]]]

_MOST_STEPS_COUNTED = 4096  # A longer loop tests its condition at run time.


def while_loop(node: Node, translate: TranslateBody) -> list[Layer]:
    (test, body), initial = node.bodies, [required(node, at) for at in range(len(node.inputs))]
    if {len(node.outputs), len(test.inputs), len(body.inputs), len(body.outputs)} != {len(initial)}:
        raise Malformed("and its subgraphs differ in their numbers of inputs and outputs")
    _check_results(node, initial)
    # A value that the body only passes on is read from outside, so that weights stay constants.
    carried = [at for at, tensor in enumerate(body.inputs) if tensor is not body.outputs[at]]

    def graph_of(model: Model) -> tuple[Graph, list[Tensor]]:
        inputs = [replace(x, name="", data=None) if at in carried else x for at, x in enumerate(initial)]
        layers, outputs = translate(model, inputs)
        return Graph(_values(inputs, carried), _values(outputs, range(len(outputs))), layers), outputs

    step, following = graph_of(with_updates(body))
    if any((x.dtype, x.shape) != (y.dtype, y.shape) and not y.is_free for x, y in zip(initial, following, strict=True)):
        raise Unsupported("with a value that changes its shape or type from one iteration to the next")
    step = replace(step, outputs=_values(following, carried))
    first, last = _values(initial, carried), _values(node.outputs, carried)
    if (steps := _count_steps(test, body, initial)) is not None:
        layers = control.scan(node.name, step, steps, first, (), last)
    else:
        condition, flags = graph_of(test)
        _check_condition(flags)
        layers = control.while_loop(node.name, condition, step, first, last)
    passed = (at for at, tensor in enumerate(initial) if at not in carried and tensor.dtype != "resource")
    return [*layers, *(_view(initial[at], node.outputs[at]) for at in passed)]


def branch(node: Node, translate: TranslateBody) -> list[Layer]:
    condition, *operands = (required(node, at) for at in range(max(len(node.inputs), 1)))
    _check_condition([condition])
    if condition.data is not None:
        layers, results = translate(node.bodies[0 if condition.data.item() else 1], operands)
        _check_results(node, results)
        return [*layers, *map(_view, results, node.outputs)]
    bodies = [translate(body, operands) for body in node.bodies]
    for _, results in bodies:
        _check_results(node, results)
    then, otherwise = (Graph((), tuple(y.value for y in results), layers) for layers, results in bodies)
    return control.branch(node.name, condition.value, then, otherwise, [y.value for y in node.outputs])


TRANSLATIONS = {"WHILE": while_loop, "IF": branch}


def _count_steps(test: Model, body: Model, initial: Sequence[Tensor]) -> int | None:
    """Run the loop on its constants alone. If those decide its condition, return how often the body runs."""
    if any(node.bodies or node.operator == "ASSIGN_VARIABLE" for node in test.nodes):
        return None  # The test may write to state, so it must run.
    known = list(initial)
    for steps in range(_MOST_STEPS_COUNTED):
        flags = _constants(test, known)
        if len(flags) != 1 or flags[0].data is None or flags[0].data.size != 1:
            return None
        if not flags[0].data.item():
            return steps or None  # A loop that never runs is rare enough to be left to its test.
        known = _constants(body, known)
    return None


def _constants(model: Model, inputs: Sequence[Tensor]) -> list[Tensor]:
    """The outputs of a subgraph. Each has data if it is a scalar that follows from the constant inputs."""
    found = dict(zip(model.inputs, inputs, strict=True))
    for node in model.nodes:
        if node.operator in FOLDED and len(node.outputs) == 1 and not node.outputs[0].shape:
            operands = tuple(tensor and found.get(tensor, tensor) for tensor in node.inputs)
            if not any(x and x.is_free for x in operands):
                found[node.outputs[0]] = replace(node.outputs[0], data=evaluate(replace(node, inputs=operands)))
    return [found.get(tensor, tensor) for tensor in model.outputs]


def _check_condition(tensors: Sequence[Tensor]) -> None:
    if [(tensor.dtype, tensor.value.elements) for tensor in tensors] != [("bool", 1)]:
        raise Malformed("has a condition that is not one bool")


def _check_results(node: Node, results: Sequence[Tensor]) -> None:
    if [tensor.dtype for tensor in results] != [tensor.dtype for tensor in node.outputs]:
        raise Malformed("has outputs of other types than its subgraph gives")
    for output, result in zip(node.outputs, results, strict=True):
        if output.shape != result.shape and not output.is_free and node.operator == "IF":
            raise Unsupported("whose branches give different shapes")
        shaped(output, result.shape)


def _values(tensors: Sequence[Tensor], positions: Sequence[int]) -> tuple[Value, ...]:
    return tuple(tensors[at].value for at in positions)


def _view(source: Tensor, view: Tensor) -> Layer:
    return view_layer(source.value, view.value)
