"""Folds the arithmetic that normalises a TFLite model's input into its first layer.

Where it cannot vanish, it becomes one depthwise convolution, which has an exact gain for each channel and rounds once.
"""

from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from build_rules.model.quantise.normalisation import can_fold, folded
from build_rules.model.quantise.tflite.filters import filters_of, with_weights
from build_rules.model.quantise.tflite.graph import Graph, Operator, Tensor, constant, runner
from build_rules.model.samples.values import Array

_ARITHMETIC = ("ADD", "SUB", "MUL", "DIV")
_REARRANGING = ("EXPAND_DIMS", "RESHAPE", "SQUEEZE", "TRANSPOSE")

Change = tuple[list[Operator], list[Operator]]  # Operators in a row, and those that replace them.


@dataclass(frozen=True)
class _Front:
    """Operators in a row. They give `gain * raw + shift`, where `raw` is their input, rearranged as their result."""

    operators: tuple[Operator, ...]
    result: Tensor
    gain: Array
    shift: Array

    def followed_by(self, operator: Operator) -> "_Front | None":
        if operator.name in _REARRANGING:
            run = runner(operator)
            (gain,), (shift,) = run([self.gain]), run([self.shift])
        elif terms := _terms(operator):
            gain, shift = np.asarray(self.gain * terms[0]), np.asarray(self.shift * terms[0] + terms[1])
        else:
            return None
        return _Front((*self.operators, operator), operator.outputs[0], gain, shift)

    def by_channel(self, channels: int) -> tuple[Array, Array] | None:
        """Return the gain and the shift of each channel, if they are the same at every position."""
        gain, shift = self.gain.reshape(-1, channels), self.shift.reshape(-1, channels)
        return (gain[0], shift[0]) if (gain == gain[0]).all() and (shift == shift[0]).all() else None

    def without_arithmetic(self) -> tuple[list[Operator], Tensor]:
        """Return the operators that make `raw`, and that tensor."""
        kept, raw = [], self.operators[0].varying[0]
        for operator in (each for each in self.operators if each.name in _REARRANGING):
            result = replace(operator.outputs[0], name=f"{operator.outputs[0].name}/raw")
            kept.append(replace(operator, inputs=(raw, *operator.inputs[1:]), outputs=(result,)))
            raw = result
        return kept, raw


def fold_normalisations(graph: Graph, floats: Collection[Tensor]) -> Graph:
    """`floats` are the inputs that stay float32. One that cannot be folded is normalised before it is rounded."""
    casts = [x.outputs[0] for x in graph.operators if x.name == "CAST" and x.inputs[0] in graph.inputs]
    for source in (*graph.inputs, *casts):
        if not (fronts := _fronts(graph, source)):
            continue
        shortest, longest = fronts
        in_float = list(shortest.operators), [replace(each, stays_float=True) for each in shortest.operators]
        if change := _folded(graph, longest) or (in_float if source in floats else _as_one_layer(shortest)):
            old, new = change
            at = graph.operators.index(old[-1])
            before = [operator for operator in graph.operators[:at] if operator not in old]
            graph = replace(graph, operators=(*before, *new, *graph.operators[at + 1 :]))
    return graph


def is_uneven(graph: Graph, source: Tensor) -> bool:
    """Whether an input's normalisation shows features that differ much in size, or that lie far from zero."""
    fronts = _fronts(graph, source)
    return fronts is not None and not can_fold(fronts[0].gain, fronts[0].shift)


def _fronts(graph: Graph, source: Tensor) -> tuple[_Front, _Front] | None:
    """Return a tensor's normalisation up to its last arithmetic, and also with the rearranging that follows."""
    if not source.is_activation:
        return None
    front, shortest = _Front((), source, np.ones(source.shape, np.float32), np.zeros(source.shape, np.float32)), None
    while (
        (reader := graph.only_reader(front.result)) and not reader.stays_float and (longer := front.followed_by(reader))
    ):
        front, shortest = longer, longer if reader.name in _ARITHMETIC else shortest
    return (shortest, front) if shortest else None


def _terms(operator: Operator) -> tuple[Array, Array] | None:
    """Return the gain and the shift of arithmetic with a constant."""
    if operator.name not in _ARITHMETIC or operator.activation:
        return None
    first, second = (tensor.data for tensor in operator.inputs)
    value = first if second is None else second
    if value is None or not np.isfinite(value).all() or operator.outputs[0].shape != operator.varying[0].shape:
        return None
    one, zero = np.ones_like(value), np.zeros_like(value)
    if operator.name == "DIV":
        return (one / value, zero) if first is None and value.all() else None
    if operator.name == "SUB":
        return (one, -value) if first is None else (-one, value)
    return (one, value) if operator.name == "ADD" else (value, zero)


def _folded(graph: Graph, front: _Front) -> Change | None:
    old, margins = list(front.operators), np.zeros((4, 2), np.int32)
    layer = graph.only_reader(front.result)
    if layer and layer.name == "PAD" and (given := layer.inputs[1].data) is not None and given.shape == margins.shape:
        old.append(layer)
        layer, margins = graph.only_reader(layer.outputs[0]), given.astype(np.int32)
    if not layer or not (filters := filters_of(layer)) or margins[[0, 3] if filters.padding else ...].any():
        return None
    if not (terms := front.by_channel(filters.groups * filters.weights.shape[-1])) or not can_fold(*terms):
        return None
    (gain, shift), (new, raw) = terms, front.without_arithmetic()
    centre = -shift / gain  # The raw value that becomes zero.
    first = replace(with_weights(layer, *folded(filters.weights, filters.bias, gain, shift)), mean_input=centre)
    if margins.any() or (shift.any() and np.any(filters.padding)):
        if not np.allclose(centre, centre[0], rtol=1e-6, atol=0):  # TFLite pads every channel with one value.
            return None
        margins[1:3] += filters.padding
        new.append(_pad(raw, margins, centre[0]))
        first, raw = first.with_options(padding=schema.Padding.VALID), new[-1].outputs[0]
    return [*old, layer], [*new, replace(first, inputs=(raw, *first.inputs[1:]))]


def _pad(source: Tensor, margins: Array, value: float) -> Operator:
    """Our compiler makes this part of the convolution that follows."""
    result = Tensor(f"{source.name}/padded", tuple((source.shape + margins.sum(axis=1)).tolist()))
    inputs = source, constant(f"{result.name}/margins", margins)
    if not value:
        return Operator("PAD", inputs, (result,))
    return Operator("PADV2", (*inputs, constant(f"{result.name}/value", np.array(value, np.float32))), (result,))


def _as_one_layer(front: _Front) -> Change | None:
    result = front.result
    if not result.shape or not (terms := front.by_channel(result.shape[-1])):
        return None
    gain, shift = terms
    if sum(each.name in _ARITHMETIC for each in front.operators) == 1 and (gain == gain[0]).all():
        return None
    new, raw = front.without_arithmetic()
    image, normalised = raw, result
    if len(result.shape) != 4:
        shape = (1, front.gain.size // len(gain), 1, len(gain))
        image, normalised = Tensor(f"{raw.name}/image", shape), Tensor(f"{result.name}/image", shape)
    options = schema.DepthwiseConv2DOptionsT(schema.Padding.VALID, strideW=1, strideH=1, depthMultiplier=1)
    layer = Operator("DEPTHWISE_CONV_2D", (image,), (normalised,), options)
    layer = with_weights(layer, gain.reshape(-1, 1, 1, 1), shift)
    return list(front.operators), [*new, *_reshape(raw, image), layer, *_reshape(normalised, result)]


def _reshape(source: Tensor, result: Tensor) -> list[Operator]:
    shape = constant(f"{result.name}/shape", np.array(result.shape, np.int32))
    return [] if source is result else [Operator("RESHAPE", (source, shape), (result,))]
