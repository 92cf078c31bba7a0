"""Build loops and branches. A front end translates each body as a graph of its own, and these functions connect it.

A body may also read values of the enclosing graph directly.
"""

from collections.abc import Sequence
from dataclasses import replace

from build_rules.compiler.graph import Copy, Graph, If, Layer, Scan, Update, Value, While, view_layer
from build_rules.compiler.walk import owners

_WORD = 4  # A kernel may read whole words, and so needs each of its operands to start on one.
_SMALL_BYTES = 64  # A constant up to this size costs no more than a kernel to fill it in.


def scan(
    name: str,
    body: Graph,
    steps: int,
    initial: Sequence[Value],
    sequences: Sequence[Value],
    outputs: Sequence[Value],
    *,
    backwards: bool = False,
) -> list[Layer]:
    """A loop of fixed length, with the operands of ONNX's Scan.

    The body takes the carried values, and then one item from the first axis of each sequence. It gives the next
    carried values, and then the items to stack. `outputs` are the last carried values, and then the stacks.
    """
    count = len(initial)
    before, variables, layers, ends, after = _carry(name, body, initial, outputs[:count])
    items = [_like(item) if item.bytes % _WORD else item for item in body.inputs[count:]]
    fetches = [
        _copy("take an item", *pair) for pair in zip(items, body.inputs[count:], strict=True) if len({*pair}) > 1
    ]
    results = [_like(item) for item in body.outputs[count:]]
    stores = [_copy("stack a result", *pair) for pair in zip(body.outputs[count:], results, strict=True)]
    inner = (*fetches, *layers, *stores, *ends)
    operator = Scan(inner, steps, tuple(items), tuple(results), backwards)
    inputs = (*sequences, *_from_outside(inner, *items, *variables))
    return [*before, Layer(name, operator, inputs, (*outputs[count:], *variables)), *after]


def while_loop(name: str, test: Graph, body: Graph, initial: Sequence[Value], outputs: Sequence[Value]) -> list[Layer]:
    """Both graphs take the carried values. `test` gives one bool, and `body` the next values."""
    before, variables, layers, ends, after = _carry(name, body, initial, outputs)
    current = dict(zip(body.inputs, initial, strict=True)) | {variable: variable for variable in variables}
    views = [view_layer(current[source], own) for source, own in zip(body.inputs, test.inputs, strict=True)]
    # As the last layer of the test, this view makes the condition a value that the loop reads.
    condition = _like(test.outputs[0])
    operator = While((*views, *test.layers, view_layer(test.outputs[0], condition)), condition, (*layers, *ends))
    inputs = _from_outside((*operator.test, *operator.layers), *variables)
    return [*before, Layer(name, operator, inputs, variables), *after]


def branch(name: str, condition: Value, then: Graph, otherwise: Graph, outputs: Sequence[Value]) -> list[Layer]:
    """The two graphs have no inputs of their own, and give values for `outputs`."""
    variables = tuple(map(_like, outputs))
    first, second = (
        (*each.layers, *(_copy("keep a result", *pair) for pair in zip(each.outputs, variables, strict=True)))
        for each in (then, otherwise)
    )
    inputs = tuple(dict.fromkeys((condition, *_from_outside(first), *_from_outside(second))))
    return [Layer(name, If(condition, first, second), inputs, variables), *map(view_layer, variables, outputs)]


def updated(name: str, whole: Value, part: Value, starts: Value, output: Value) -> list[Layer]:
    """`output` is `whole`, with `part` written over it at a position that is known only at run time."""
    variable = _like(output)
    return [
        _copy(name, whole, variable),
        Layer(name, Update(), (part, starts), (variable,)),
        view_layer(variable, output),
    ]


def _carry(
    name: str, body: Graph, initial: Sequence[Value], finals: Sequence[Value]
) -> tuple[list[Layer], tuple[Value, ...], list[Layer], list[Layer], list[Layer]]:
    """Make a variable of each carried value that the body changes.

    Return the layers before the loop, the variables, the body's layers, the layers that end an iteration, and the
    layers after the loop.
    """
    layers, owner = list(body.layers), owners(body)
    before, variables, saves, ends, after = [], [], [], [], []
    for first, current, following, final in zip(initial, body.inputs, body.outputs, finals, strict=False):
        if owner.get(following, following) is current:
            before.append(view_layer(first, current))
            after.append(view_layer(first, final))
            continue
        before.append(_copy(name, first, current))
        variables.append(current)
        after.append(view_layer(current, final))
        if _update_in_place(layers, body, current, owner.get(following, following)):
            continue
        if owner.get(following, following) in body.inputs:  # Another of the copies below may overwrite it first.
            saves.append(_copy("keep a carried value", following, following := _like(following)))
        ends.append(_copy("carry a value", following, current))
    return before, tuple(variables), layers, [*saves, *ends], after


def _update_in_place(layers: list[Layer], body: Graph, current: Value, following: Value) -> bool:
    """If the body only updates a part of a carried value, as when it fills a list, remove the copies of the whole."""
    readers = [at for at, layer in enumerate(layers) if current in layer.inputs]
    if len(readers) != 1 or current in body.outputs or current.shape != following.shape:
        return False
    (at,) = readers
    pair = layers[at : at + 2]
    if [(type(each.operator), each.outputs) for each in pair] != [(Copy, (following,)), (Update, (following,))]:
        return False
    layers[at : at + 2] = replace(pair[1], outputs=(current,)), view_layer(current, following)
    return True


def _from_outside(layers: Sequence[Layer], *own: Value) -> tuple[Value, ...]:
    """The values that these layers read, other than constants and those that they write first."""
    made, found = set(own), dict[Value, None]()
    for layer in layers:
        found |= dict.fromkeys(x for x in layer.inputs if x not in made and x.data is None)
        made.update(layer.outputs)
    return tuple(found)


def _like(value: Value) -> Value:
    return replace(value, name="", data=None)


def _copy(name: str, source: Value, target: Value) -> Layer:
    """A large constant that repeats one element, as an empty list does, is stored as that element."""
    if source.data is not None and source.bytes > _SMALL_BYTES:
        first = source.data.ravel()[:1]
        if source.data.tobytes() == first.tobytes() * source.elements:
            source = replace(source, shape=(1,), data=first)
    return Layer(name, Copy(), (source,), (target,))
