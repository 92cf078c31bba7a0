"""Runs a quantised ONNX model on onnxruntime, with errors in its integers, or with others in their place."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np
import onnx
from onnx import helper

from build_rules.model.convert.interpreters import onnx_reference, onnx_values, varying_onnx_tensors
from build_rules.model.convert.onnx_edit import Replacement
from build_rules.model.convert.onnx_file import fed_inputs
from build_rules.model.samples.values import Array

_QUANTISED = ("int8", "uint8", "int16", "uint16")
_EXACT = " before its error"


class Disturbed:
    def __init__(self, content: bytes, sample: Sequence[Array], *, watched: bool = False) -> None:
        """If `watched`, `run` gives each of `integers` after the outputs, as it was before its own change."""
        model = onnx.load_from_string(content)
        first = {value.name: np.asarray(x) for value, x in zip(fed_inputs(model.graph), sample, strict=True)}
        values = onnx_values(model, first, sorted(varying_onnx_tensors(model.graph, list(first)) - first.keys()))
        self.integers = {name: x for name, x in values.items() if x.dtype.name in _QUANTISED}
        for name, x in self.integers.items():
            _add_inputs(model.graph, name, x.dtype)
        model.graph.output.extend(onnx.ValueInfoProto(name=name + _EXACT) for name in self.integers if watched)
        self._run, self._generator = onnx_reference(model.SerializeToString()).run, np.random.default_rng(0)

    def run(
        self, sample: Sequence[Array], errors: Mapping[str, Array] = {}, fixed: Mapping[str, Array] = {}
    ) -> Sequence[Array]:
        """`errors` are added to the tensors of those names, with saturation. `fixed` replace theirs."""
        pairs = ((name not in fixed, fixed.get(name, errors.get(name, 0))) for name in self.integers)
        return self._run([*sample, *(np.asarray(each, np.float32) for pair in pairs for each in pair)])

    def errors(self, names: Collection[str], steps: int, share: float = 1) -> dict[str, Array]:
        """Random errors of 1 to `steps` either way, in this share of the elements of these tensors."""
        found = {name: np.zeros(x.shape, np.float32) for name, x in self.integers.items() if name in names}
        for x in found.values():
            at = np.flatnonzero(self._generator.random(x.size, np.float32) < share)
            np.put(x, at, self._generator.integers(1, steps + 1, len(at)) * self._generator.choice((-1, 1), len(at)))
        return found


def _add_inputs(graph: onnx.GraphProto, name: str, dtype: np.dtype[np.generic]) -> None:
    """The tensor is multiplied by one further input, and a second is added to it."""
    at, node = next((at, node) for at, node in enumerate(graph.node) if name in node.output)
    node.output[list(node.output).index(name)] = name + _EXACT
    gain, error, limits = f"{name} gain", f"{name} error", np.iinfo(dtype.name)
    graph.input.extend(helper.make_tensor_value_info(each, onnx.TensorProto.FLOAT, None) for each in (gain, error))
    new = Replacement(onnx.NodeProto(output=[name]), {}, {})
    total = new.add("Add", new.add("Mul", new.add("Cast", name + _EXACT, to=onnx.TensorProto.FLOAT), gain), error)
    total = new.add("Min", new.add("Max", total, np.float32(limits.min)), np.float32(limits.max))
    cast = helper.make_node("Cast", [total], [name], to=helper.np_dtype_to_tensor_dtype(dtype))
    for each in reversed([*new.nodes, cast]):
        graph.node.insert(at + 1, each)
