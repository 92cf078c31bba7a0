"""Give a float ONNX model's images their channels last, so that each row lies together and its layers can form chains.

This is not in PASSES, since it costs a transposition at each end. The memory plan tries it when it must save RAM.
"""

from collections.abc import Set
from dataclasses import replace

from tvm import s_tir

from build_rules.compiler.graph import Conv, Graph, Imported, Layer, Operator, Reshape, Transpose, Value
from build_rules.compiler.kernels.loops import store_channels_last
from build_rules.compiler.kernels.rows.formula import formula_of
from build_rules.compiler.passes.check import check
from build_rules.compiler.walk import unstable_values

_TO_LAST, _TO_FIRST = (0, 2, 3, 1), (0, 3, 1, 2)


def with_channels_last(graph: Graph) -> Graph | None:
    """None if the graph has no convolution of an image whose channels come first."""
    moved: dict[Value, Value] = {}  # Each image that exists with its channels last.
    missing: set[Value] = set()  # The images that do not exist with their channels first yet.
    layers, unstable = list[Layer](), unstable_values(graph)

    def last(value: Value) -> Value:
        if value not in moved:
            moved[value] = _image(value)
            layers.append(_transposition(value, moved[value], _TO_LAST))
        return moved[value]

    def restore(value: Value) -> None:
        if value in missing:
            layers.append(_transposition(moved[value], value, _TO_FIRST))
            missing.remove(value)

    for layer in graph.layers:
        if not (unstable.isdisjoint(layer.inputs) and (found := _for_channels_last(layer, moved.keys()))):
            for value in layer.inputs:
                restore(value)
            layers.append(layer)
            continue
        (operator, images), (result,) = found, layer.outputs
        inputs = tuple(last(value) if value in images else value for value in layer.inputs)
        moved[result] = _image(result)
        missing.add(result)
        layers.append(Layer(layer.name, operator, inputs, (moved[result],)))
    for value in graph.outputs:
        restore(value)
    if not moved:
        return None
    graph = replace(graph, layers=tuple(layers))
    check(graph, after="moving the channels last")
    return graph


def _for_channels_last(layer: Layer, known: Set[Value]) -> tuple[Operator, list[Value]] | None:
    """The layer's operator for images that have their channels last, and which of its inputs are such images."""
    operator = layer.operator
    images = [value for value in layer.inputs if len(value.shape) == 4 and value.data is None]
    if not images or [len(value.shape) for value in layer.outputs] != [4]:
        return None
    if isinstance(operator, Conv) and operator.channels_first and (images[0].shape[2] > 1 or images[0] in known):
        return replace(operator, channels_first=False), images
    if isinstance(operator, Imported) and not known.isdisjoint(images) and formula_of(operator.function):
        schedule = s_tir.Schedule(operator.function)
        for at, value in enumerate((*layer.inputs, *layer.outputs)):
            if value in images or value in layer.outputs:
                store_channels_last(schedule, schedule.mod["main"].params[at])
        return Imported(operator.name, schedule.mod["main"]), images
    return None


def _image(value: Value) -> Value:
    return replace(value, shape=tuple(value.shape[axis] for axis in _TO_LAST), removed=())


def _transposition(source: Value, result: Value, order: tuple[int, ...]) -> Layer:
    axes = [axis for axis in order if source.shape[axis] > 1]
    return Layer("transpose", Reshape() if axes == sorted(axes) else Transpose(order), (source,), (result,))
