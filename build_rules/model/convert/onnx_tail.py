"""Measures how far rounding may move a float output that a quantised ONNX model computes from its integers.

Such an output, as of a final LogSoftmax, has no quantisation step of its own. So the last integers before it are moved
by as much as correct code may differ, and the rest of the model is run on them.
"""

from collections.abc import Mapping, Sequence

import numpy as np
import onnx
from onnx import helper

from build_rules.base.errors import EdgeError
from build_rules.model.convert.interpreters import APPROXIMATE_STEPS, onnx_reference, onnx_values, varying_onnx_tensors
from build_rules.model.convert.onnx_edit import Replacement
from build_rules.model.convert.onnx_file import fed_inputs
from build_rules.model.convert.onnx_walk import operands
from build_rules.model.convert.parity import distance
from build_rules.model.samples.values import Array, spread

_TRIALS = 16
_QUANTISED = ("int8", "uint8", "int16", "uint16")


def measured_slack(content: bytes, slack: Sequence[float], columns: Sequence[Array]) -> tuple[float, ...]:
    """Return `slack`, but for each float output that has none, the most that it moves on some of these samples."""
    model = onnx.load_from_string(content)
    graph, rows = model.graph, np.resize(spread(len(columns[0]), _TRIALS), _TRIALS)
    samples = [column[rows] for column in columns]
    first = {value.name: np.asarray(column[0]) for value, column in zip(fed_inputs(graph), samples, strict=True)}
    computed = sorted(varying_onnx_tensors(graph, list(first)) - first.keys())
    integers = {name: x for name, x in onnx_values(model, first, computed).items() if x.dtype.name in _QUANTISED}
    tails = [at for at, y in enumerate(graph.output) if not slack[at] and _is_float(y)]
    if not (last := _last_integers(graph, integers, [graph.output[at].name for at in tails])):
        return tuple(slack)

    _add_errors(graph, last)
    generator, shaken = np.random.default_rng(0), onnx_reference(model.SerializeToString())
    errors = [generator.integers(-APPROXIMATE_STEPS, APPROXIMATE_STEPS + 1, (_TRIALS, *x.shape)) for x in last.values()]
    try:
        exact, moved = (shaken.run_all([*samples, *(x.astype(np.float32) * on for x in errors)]) for on in (0, 1))
    except EdgeError:  # The integers decide an index or a shape.
        return tuple(slack)
    changes = {at: distance(moved[at], exact[at]) for at in tails}
    largest = {at: float(change[np.isfinite(change)].max(initial=0)) for at, change in changes.items()}
    return tuple(largest.get(at, given) for at, given in enumerate(slack))


def _is_float(value: onnx.ValueInfoProto) -> bool:
    return bool(value.type.tensor_type.elem_type == onnx.TensorProto.FLOAT)


def _last_integers(graph: onnx.GraphProto, integers: Mapping[str, Array], outputs: Sequence[str]) -> dict[str, Array]:
    """Return those of `integers` from which one of these outputs is computed without another of them."""
    needed = set(outputs)
    for node in reversed(graph.node):
        if (needed - integers.keys()).intersection(node.output):
            needed |= operands(node)
    return {name: array for name, array in integers.items() if name in needed}


def _add_errors(graph: onnx.GraphProto, tensors: Mapping[str, Array]) -> None:
    """Give the graph a further input for each of these tensors, which is added to it with saturation."""
    for name, array in tensors.items():
        at, node = next((at, node) for at, node in enumerate(graph.node) if name in node.output)
        exact, error, limits = f"{name}/exact", f"{name}/error", np.iinfo(array.dtype)
        node.output[list(node.output).index(name)] = exact
        graph.input.append(helper.make_tensor_value_info(error, onnx.TensorProto.FLOAT, array.shape))
        new = Replacement(onnx.NodeProto(output=[name]), {}, {})
        total = new.add("Add", new.add("Cast", exact, to=onnx.TensorProto.FLOAT), error)
        total = new.add("Min", new.add("Max", total, np.float32(limits.min)), np.float32(limits.max))
        cast = helper.make_node("Cast", [total], [name], to=helper.np_dtype_to_tensor_dtype(array.dtype))
        for each in reversed([*new.nodes, cast]):
            graph.node.insert(at + 1, each)
