"""Choose which channels-first images to store with their channels last, where vectors can reach them.

No layer is added for it. Each kernel reads and writes the layouts that it is given.
"""

from dataclasses import replace

from build_rules.backends.tvm.parallel.imported import is_regular
from build_rules.backends.tvm.parallel.tiles import Convolution
from build_rules.compiler.graph import Conv, Dense, Graph, Imported, Layer, Value, Window


def images_to_move(graph: Graph) -> set[Value]:
    """The results of channels-first convolutions and what is computed from them, unless a reader cannot adapt."""
    fixed = set(graph.outputs)
    for layer in graph.layers:
        operator = layer.operator
        adapts = (isinstance(operator, Conv) and operator.channels_first) or (
            isinstance(operator, Imported) and is_regular(operator.function)
        )
        if not adapts:
            fixed.update(layer.inputs, layer.outputs)

    moved: set[Value] = set()
    for layer in graph.layers:
        if isinstance(layer.operator, Conv) or moved.intersection(layer.inputs):
            moved.update(value for value in layer.outputs if len(value.shape) == 4 and value not in fixed)
    return moved


def convolution_of(layer: Layer, moved: set[Value]) -> Convolution:
    operator, (source,), (result,) = layer.operator, layer.inputs, layer.outputs
    assert isinstance(operator, Conv | Dense)
    channels, _, _, depth = operator.filters.weights.shape
    if isinstance(operator, Dense):
        row = (1, source.elements // depth)
        return Convolution(1, row, row, Window(), 1, depth, channels)
    return replace(
        Convolution.of(operator, source, result),
        planar_source=operator.channels_first and source not in moved,
        planar_result=operator.channels_first and result not in moved,
    )
