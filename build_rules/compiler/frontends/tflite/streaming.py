"""The operators with which keyword spotters remember their latest inputs. Cited paths are in tflite-micro."""

from dataclasses import replace

import numpy as np

from build_rules.compiler.frontends.refusals import Malformed, Unsupported
from build_rules.compiler.frontends.tflite.file import Node, Tensor
from build_rules.compiler.frontends.tflite.filters import bias_of
from build_rules.compiler.frontends.tflite.folding import real_values
from build_rules.compiler.frontends.tflite.operands import (
    Resized,
    activation,
    check_factor,
    check_same_scale,
    check_symmetric,
    checked,
    custom_options,
    operand,
    optional,
    required,
    result,
)
from build_rules.compiler.frontends.tflite.variables import Variables
from build_rules.compiler.graph import (
    UNCLAMPED,
    Concatenate,
    Copy,
    Dense,
    Filters,
    Layer,
    Slice,
    TimeFilter,
)
from build_rules.compiler.integers import clamp, limits

SVDF_STATE = 4


def svdf(variables: Variables, node: Node) -> list[Layer]:
    """A dense layer, and then a filter over its latest results. Source: micro/kernels/svdf_common.cc."""
    source = operand(node, 0, ["int8", "float32"], rank=2)
    state = operand(node, SVDF_STATE, ["float32"] if source.dtype == "float32" else ["int8", "int16"], rank=2)
    by_feature, by_time, rank = required(node, 1), required(node, 2), node.options.get("Rank", 0)
    if by_feature.data is None or by_time.data is None:
        raise Unsupported("with weights that are not constant")
    if state.storage != "state":
        raise Unsupported("with state that is not held in a variable tensor")
    (batch, depth), (count, length) = source.shape, (*by_time.shape, 0, 0)[:2]
    shapes = by_feature.shape, by_time.shape, state.shape
    if shapes != ((count, depth), (count, length), (batch, count * length)) or rank < 1 or count % rank:
        raise Malformed(f"has the rank {rank}, weights {list(shapes[0])} and {list(shapes[1])}, and {state.value}")
    output = result(node, [source.dtype], (batch, count // rank))
    if source.dtype == "float32":
        first, second = _float_svdf(node, by_feature, by_time, count // rank)
    else:
        first, second = _integer_svdf(node, source, state, output)

    memory = variables.of_tensor(state)
    features, following = replace(memory, shape=(batch, count)), replace(memory)
    dense = Dense(replace(first, weights=first.weights.reshape(count, 1, 1, depth)))
    over_time = replace(second, weights=second.weights.reshape(-1, rank, length))
    return [
        Layer(node.name, dense, (source.value,), (features,)),
        Layer(node.name, over_time, (features, memory), (output.value, following)),
        Layer(node.name, Copy(), (following,), (memory,)),
    ]


def _float_svdf(node: Node, by_feature: Tensor, by_time: Tensor, units: int) -> tuple[Filters, TimeFilter]:
    bias = optional(node, 3)
    if bias and bias.data is None:
        raise Unsupported("with a bias that is not constant")
    if bias and bias.shape != (units,):
        raise Malformed(f"has the bias {bias.value} for {units} units")
    offsets = real_values(bias) if bias else np.zeros(units, np.float32)
    first = Filters(real_values(by_feature), np.zeros(by_feature.shape[0], np.float32), UNCLAMPED)
    return first, TimeFilter(real_values(by_time), offsets, activation(node))


def _integer_svdf(node: Node, source: Tensor, state: Tensor, output: Tensor) -> tuple[Filters, TimeFilter]:
    """Like both interpreters, this leaves a fused RELU to the output's range, and ignores the weights' zero points."""
    check_symmetric(node)
    by_feature = checked(required(node, 1), "input", ["int8"]).value
    by_time = checked(required(node, 2), "input", [state.dtype]).value
    assert by_feature.data is not None
    assert by_time.data is not None
    # The tflite-micro wheel works these out in double precision.
    into = source.scales[0] * by_feature.scale / state.scales[0]
    out_of = state.scales[0] * by_time.scale / output.scales[0]
    check_factor(max(into, out_of))
    # TFLite Micro clamps a feature before it adds the zero point.
    low, high = (clamp(limit + state.value.zero_point, limits(state.dtype)) for limit in limits(state.dtype))
    first = Filters(by_feature.data, np.zeros(len(by_feature.data), np.int32), (low, high), (into,))
    return first, TimeFilter(by_time.data, bias_of(node, 3, output.shape[1]), limits(output.dtype), out_of)


def circular_buffer(variables: Variables, node: Node) -> list[Layer]:
    """The latest inputs, one after another. Source: micro/kernels/circular_buffer.cc and circular_buffer_common.cc."""
    source, output = operand(node, 0, ["int8"], rank=4), result(node, ["int8"])
    if output.storage:  # We keep the state apart, so later nodes read an ordinary tensor.
        raise Resized(output, output.shape)
    if source.shape[:2] != (1, 1) or output.shape[:1] + output.shape[2:] != (1, *source.shape[2:]):
        raise Malformed(f"cannot take {list(source.shape)} to {list(output.shape)}")
    check_same_scale(source, output)
    slots = output.shape[1]
    if (custom_options(node).get("cycles_max") or (1 if slots in (5, 13, 25) else 2)) != 1:
        raise Unsupported("that skips the rest of the model in some runs")
    if slots == 1:
        return [Layer(node.name, Copy(), (source.value,), (output.value,))]
    earlier = variables.of_tensor(replace(output, shape=(1, slots - 1, *source.shape[2:])))
    following = replace(earlier)
    return [
        Layer(node.name, Concatenate(1), (earlier, source.value), (output.value,)),
        Layer(node.name, Slice((0, 1, 0, 0), (1, 1, 1, 1), earlier.shape), (output.value,), (following,)),
        Layer(node.name, Copy(), (following,), (earlier,)),
    ]
