"""Count a layer's multiply-accumulates (MACs), and the bytes of its weights."""

from dataclasses import replace

from build_rules.compiler.graph import Chain, Conv, Filtering, Fused, Layer, TransposeConv, Value
from build_rules.compiler.walk import unfused


def multiply_accumulates(layer: Layer, *, of_model: bool = False) -> int:
    """With `of_model`, count those of the model as it was before its dead filters were removed."""
    operator = layer.operator
    if isinstance(operator, Fused):
        return multiply_accumulates(operator.first, of_model=of_model)
    if isinstance(operator, Chain):
        return sum(multiply_accumulates(inner, of_model=of_model) for inner in operator.layers)
    if not isinstance(operator, Filtering):
        return 0
    (source,), (result,), weights = layer.inputs, layer.outputs, operator.filters.weights
    if isinstance(operator, TransposeConv):
        count = source.elements * int(weights[..., 0].size)
    else:
        count = result.elements * int(weights[0].size)
    if not of_model:
        return count
    # In a grouped layer, a filter has as many weights however many of the input's channels are left.
    is_grouped = isinstance(operator, Conv) and operator.groups > 1
    for value in (result,) if is_grouped else (result, source):
        count = count * with_removed_channels(value).elements // max(value.elements, 1)
    return count


def with_removed_channels(value: Value) -> Value:
    """The tensor as the model has it, before passes/dead_filters.py narrowed it."""
    return replace(value, shape=(*value.shape[:-1], value.shape[-1] + len(value.removed))) if value.removed else value


def weight_bytes(layer: Layer) -> int:
    operator = unfused(layer)[0].operator
    return operator.filters.weights.nbytes if isinstance(operator, Filtering) else 0
