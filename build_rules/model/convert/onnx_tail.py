"""Measures how far rounding may move an output of a quantised ONNX model, where its own scale does not say.

A float output, as of a final LogSoftmax, has no quantisation step. So the last integers before it are moved by as much
as correct code may differ, and the rest of the model is run on them.

The steps of an int16 output are far finer than the errors that earlier int8 layers pass on. So every integer of the
model is moved by up to one step, which is about twice what another rounding does.

Some deep models amplify a single other rounding, until a few elements are a hundred steps off. No two implementations
of such a model agree more closely, so those "outliers" are counted.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import groupby
from typing import NamedTuple

import numpy as np
import onnx

from build_rules.base.errors import EdgeError
from build_rules.model.convert.interpreters import APPROXIMATE_STEPS, ELEMENTS_FOR_AN_OUTLIER, INT16_STEPS_IN_INT8
from build_rules.model.convert.onnx_errors import Disturbed
from build_rules.model.convert.onnx_file import named_constants
from build_rules.model.convert.onnx_walk import operands
from build_rules.model.convert.parity import distance
from build_rules.model.samples.values import Array, spread

_TRIALS = 16
_MARGIN = 2  # Over the largest change in the trials, which see only some of the samples.
_OUTLIER_MARGIN = 3  # Likewise over the most outliers.
_OTHER_ROUNDINGS = 1e-3  # The share of the integers that correct code may round the other way.


def has_16_bits(content: bytes) -> bool:
    graph = onnx.load_from_string(content).graph
    types = {tensor.data_type for tensor in named_constants(graph).values()}
    types |= {each.i for node in graph.node for each in node.attribute if each.name == "output_dtype"}
    return not types.isdisjoint((onnx.TensorProto.INT16, onnx.TensorProto.UINT16))


def measured_slack(content: bytes, slack: Sequence[float], columns: Sequence[Array]) -> tuple[float, ...]:
    """Return `slack`, but for each float output that has none, and each int16 one, what some of these samples show."""
    graph, model = onnx.load_from_string(content).graph, Disturbed(content, [column[0] for column in columns])
    lasts = [_last_integers(graph, model.integers, y.name) for y in graph.output]
    is_tail = np.array([not given and _is_float(y) for given, y in zip(slack, graph.output, strict=True)])
    is_wide = np.array([any(model.integers[name].itemsize > 1 for name in last) for last in lasts])
    last = {name for names, wanted in zip(lasts, is_tail, strict=True) if wanted for name in names}

    def largest(names: Collection[str], steps: int) -> Array:
        trials = _changes(model, columns, names, steps, 2 * steps / (2 * steps + 1))  # 0 is as likely as any other.
        changes = [[np.max(each, where=np.isfinite(each), initial=0) for each in trial] for trial in trials]
        return np.asarray(np.max([[0] * len(slack), *changes], axis=0))

    try:
        least = np.where(is_tail, largest(last, APPROXIMATE_STEPS), slack)
        drift = largest(model.integers if is_wide.any() else (), 1)
    except EdgeError:  # The integers decide an index or a shape.
        return tuple(slack)
    return tuple(np.where(is_wide, np.clip(_MARGIN * drift, least, INT16_STEPS_IN_INT8 * least), least).tolist())


def outlier_counts(content: bytes, tolerances: Sequence[float], columns: Sequence[Array]) -> tuple[int, ...]:
    """For each output: how many elements of one sample correct code may put beyond its tolerance. Usually none."""
    model, counts = Disturbed(content, [column[0] for column in columns]), np.zeros(len(tolerances), int)
    with suppress(EdgeError):  # The integers decide an index or a shape.
        for trial in _changes(model, columns, model.integers, 1, _OTHER_ROUNDINGS):
            seen = [(change > most).sum() if most else 0 for change, most in zip(trial, tolerances, strict=True)]
            limits = [change.size // ELEMENTS_FOR_AN_OUTLIER for change in trial]
            counts = np.maximum(counts, np.minimum(_OUTLIER_MARGIN * np.array(seen), limits))
    return tuple(counts.tolist())


class Scatter(NamedTuple):
    """For each output: how far correct code may move one of its elements, and all of them on average."""

    most: Sequence[float]
    mean: Sequence[float]


def measured_scatter(content: bytes, columns: Sequence[Array]) -> Scatter:
    model = Disturbed(content, [column[0] for column in columns])
    try:
        trials = [*_changes(model, columns, model.integers, 1, _OTHER_ROUNDINGS)]
    except EdgeError:  # The integers decide an index or a shape.
        trials = []
    changes = [np.nan_to_num(np.concatenate(each, axis=None), posinf=0) for each in zip(*trials, strict=True)]
    return Scatter([_MARGIN * each.max() for each in changes], [_MARGIN * each.mean() for each in changes])


def _changes(
    model: Disturbed, columns: Sequence[Array], names: Collection[str], steps: int, share: float
) -> Iterator[list[Array]]:
    """For each trial, how far random errors in these tensors move each element of each output."""
    rows = np.sort(np.resize(spread(len(columns[0]), _TRIALS), _TRIALS if names else 0))
    for row, repeats in groupby(rows):
        sample = [np.asarray(column[row]) for column in columns]
        exact = model.run(sample)
        for _ in repeats:
            yield list(map(distance, model.run(sample, model.errors(names, steps, share)), exact))


def _is_float(value: onnx.ValueInfoProto) -> bool:
    return bool(value.type.tensor_type.elem_type == onnx.TensorProto.FLOAT)


def _last_integers(graph: onnx.GraphProto, integers: Mapping[str, Array], output: str) -> set[str]:
    """Return those of `integers` from which an output is computed without another of them."""
    needed = {output}
    for node in reversed(graph.node):
        if (needed - integers.keys()).intersection(node.output):
            needed |= operands(node)
    return needed & integers.keys()
