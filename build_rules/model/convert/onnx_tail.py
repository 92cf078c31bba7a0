"""Measures how far rounding may move an output of a quantised ONNX model, where its own scale does not say.

A float output, as of a final LogSoftmax, has no quantisation step. So the last integers before it are moved by as much
as correct code may differ, and the rest of the model is run on them.

The steps of an int16 output are far finer than the errors that earlier int8 layers pass on. So every integer of the
model is moved by up to one step, which is about twice what another rounding does.
"""

from collections.abc import Mapping, Sequence

import numpy as np
import onnx
from onnx import helper

from build_rules.base.errors import EdgeError
from build_rules.model.convert.interpreters import (
    APPROXIMATE_STEPS,
    INT16_STEPS_IN_INT8,
    onnx_reference,
    onnx_values,
    varying_onnx_tensors,
)
from build_rules.model.convert.onnx_edit import Replacement
from build_rules.model.convert.onnx_file import fed_inputs, named_constants
from build_rules.model.convert.onnx_walk import operands
from build_rules.model.convert.parity import distance
from build_rules.model.samples.values import Array, spread

_TRIALS = 16
_MARGIN = 2  # Over the largest change in the trials, which see only some of the samples.
_QUANTISED = ("int8", "uint8", "int16", "uint16")


def has_16_bits(content: bytes) -> bool:
    graph = onnx.load_from_string(content).graph
    types = {tensor.data_type for tensor in named_constants(graph).values()}
    types |= {each.i for node in graph.node for each in node.attribute if each.name == "output_dtype"}
    return not types.isdisjoint((onnx.TensorProto.INT16, onnx.TensorProto.UINT16))


def measured_slack(content: bytes, slack: Sequence[float], columns: Sequence[Array]) -> tuple[float, ...]:
    """Return `slack`, but for each of those outputs what some of these samples show."""
    model = onnx.load_from_string(content)
    graph, rows = model.graph, np.resize(spread(len(columns[0]), _TRIALS), _TRIALS)
    samples = [[np.asarray(column[row]) for column in columns] for row in rows]
    first = {value.name: array for value, array in zip(fed_inputs(graph), samples[0], strict=True)}
    computed = sorted(varying_onnx_tensors(graph, list(first)) - first.keys())
    integers = {name: x for name, x in onnx_values(model, first, computed).items() if x.dtype.name in _QUANTISED}
    lasts = [_last_integers(graph, integers, y.name) for y in graph.output]
    is_tail = np.array([not given and _is_float(y) for given, y in zip(slack, graph.output, strict=True)])
    is_wide = np.array([any(integers[name].itemsize > 1 for name in last) for last in lasts])
    last = {name for names, wanted in zip(lasts, is_tail, strict=True) if wanted for name in names}
    if not (moved := {name: x for name, x in integers.items() if is_wide.any() or name in last}):
        return tuple(slack)

    _add_errors(graph, moved)
    generator, shaken = np.random.default_rng(0), onnx_reference(model.SerializeToString())

    def run(sample: list[Array], steps: Mapping[str, int]) -> Sequence[Array]:
        sizes = ((steps.get(name, 0), x.shape) for name, x in moved.items())
        return shaken.run(
            [*sample, *(np.asarray(generator.integers(-n, n + 1, shape), np.float32) for n, shape in sizes)]
        )

    def largest_changes(steps: Mapping[str, int]) -> Array:
        """For each output, if each of these tensors is moved by up to so many steps."""
        trials = (map(distance, run(x, steps), y) for x, y in zip(samples, exact, strict=True) if steps)
        changes = [[np.max(change, where=np.isfinite(change), initial=0) for change in trial] for trial in trials]
        return np.asarray(np.max([[0] * len(slack), *changes], axis=0))

    try:
        exact = [run(sample, {}) for sample in samples]
        least = np.where(is_tail, largest_changes(dict.fromkeys(last, APPROXIMATE_STEPS)), slack)
        drift = largest_changes(dict.fromkeys(integers if is_wide.any() else (), 1))
    except EdgeError:  # The integers decide an index or a shape.
        return tuple(slack)
    return tuple(np.where(is_wide, np.clip(_MARGIN * drift, least, INT16_STEPS_IN_INT8 * least), least).tolist())


def _is_float(value: onnx.ValueInfoProto) -> bool:
    return bool(value.type.tensor_type.elem_type == onnx.TensorProto.FLOAT)


def _last_integers(graph: onnx.GraphProto, integers: Mapping[str, Array], output: str) -> set[str]:
    """Return those of `integers` from which an output is computed without another of them."""
    needed = {output}
    for node in reversed(graph.node):
        if (needed - integers.keys()).intersection(node.output):
            needed |= operands(node)
    return needed & integers.keys()


def _add_errors(graph: onnx.GraphProto, tensors: Mapping[str, Array]) -> None:
    """Give the graph a further input for each of these tensors, which is added to it with saturation."""
    for name, array in tensors.items():
        at, node = next((at, node) for at, node in enumerate(graph.node) if name in node.output)
        exact, error, limits = f"{name} before its error", f"{name} error", np.iinfo(array.dtype)
        node.output[list(node.output).index(name)] = exact
        graph.input.append(helper.make_tensor_value_info(error, onnx.TensorProto.FLOAT, array.shape))
        new = Replacement(onnx.NodeProto(output=[name]), {}, {})
        total = new.add("Add", new.add("Cast", exact, to=onnx.TensorProto.FLOAT), error)
        total = new.add("Min", new.add("Max", total, np.float32(limits.min)), np.float32(limits.max))
        cast = helper.make_node("Cast", [total], [name], to=helper.np_dtype_to_tensor_dtype(array.dtype))
        for each in reversed([*new.nodes, cast]):
            graph.node.insert(at + 1, each)
