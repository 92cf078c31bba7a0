"""Count a layer's multiply-accumulates (MACs), and the bytes of its weights."""

from dataclasses import replace

from build_rules.compiler.graph import Chain, Conv, Dense, Filtering, Fused, Layer, TransposeConv, Value
from build_rules.compiler.walk import unfused


def multiply_accumulates(layer: Layer, *, of_model: bool = False) -> int:
    """`of_model` also counts those that went with dead filters."""
    operator = layer.operator
    if isinstance(operator, Fused):
        return multiply_accumulates(operator.first, of_model=of_model)
    if isinstance(operator, Chain):
        return sum(multiply_accumulates(inner, of_model=of_model) for inner in operator.layers)
    if not isinstance(operator, Conv | TransposeConv | Dense):
        return 0
    (source,), (result,), weights = layer.inputs, layer.outputs, operator.filters.weights
    if isinstance(operator, TransposeConv):
        count = source.elements * int(weights[..., 0].size)
    else:
        count = result.elements * int(weights[0].size)
    is_grouped = isinstance(operator, Conv) and operator.groups > 1  # Then only the output's channels count.
    for value in (result, source)[: 2 - is_grouped] if of_model else ():
        count = count * with_removed_channels(value).elements // max(value.elements, 1)
    return count


def with_removed_channels(value: Value) -> Value:
    """The tensor as the model has it, before passes/dead_filters.py narrowed it."""
    return replace(value, shape=(*value.shape[:-1], value.shape[-1] + len(value.removed))) if value.removed else value


def weight_bytes(layer: Layer) -> int:
    operator = unfused(layer)[0].operator
    return operator.filters.weights.nbytes if isinstance(operator, Filtering) else 0
