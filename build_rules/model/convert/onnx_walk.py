"""Rewrites the nodes of an ONNX model in order, with the shapes and the small constants that are known at each.

onnx's inference of a whole model loses a shape at the first If whose branches differ, and at most computed shapes.
"""

import math
import warnings
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from build_rules.model.convert.onnx_edit import Replacement
from build_rules.model.samples.values import Array

Shape = tuple[int, ...]

_SMALL = 256  # Shapes, pads and conditions have fewer elements than this. Weights need not be worked out.
_RANDOM = ("Bernoulli", "Multinomial", "Random")


@dataclass
class Known:
    """What is known of the tensors in one scope."""

    opsets: dict[str, int]
    types: dict[str, onnx.TypeProto] = field(default_factory=dict)
    constants: dict[str, onnx.TensorProto] = field(default_factory=dict)

    def shape(self, name: str) -> Shape | None:
        return fixed_shape(self.types[name]) if name in self.types else None

    def add_constant(self, name: str, tensor: onnx.TensorProto) -> None:
        self.constants[name] = tensor
        self.types[name] = helper.make_tensor_type_proto(tensor.data_type, tensor.dims)

    def learn(self, node: onnx.NodeProto) -> None:
        """Work out a node's outputs. A faulty node's stay unknown: the compiler reports it, if it is needed."""
        with suppress(Exception), warnings.catch_warnings(action="ignore"):  # onnx has no common error type.
            if node.op_type == "Constant" and node.attribute[0].name == "value":
                self.add_constant(node.output[0], node.attribute[0].t)
            elif node.op_type == "TreeEnsembleRegressor":  # onnx infers nothing for its first version.
                targets = next(each.i for each in node.attribute if each.name == "n_targets")
                rows = self.types[node.input[0]].tensor_type.shape.dim[0].dim_value
                self.types[node.output[0]] = helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, [rows, targets])
            elif not node.domain:
                self._infer(node)
                for name, array in zip(node.output, self._values(node), strict=False):
                    self.add_constant(name, numpy_helper.from_array(array))

    def _is_small(self, name: str) -> bool:
        return (shape := self.shape(name)) is not None and math.prod(shape) <= _SMALL

    def _infer(self, node: onnx.NodeProto) -> None:
        inputs = list(filter(None, node.input))
        types = self.types if subgraphs(node) else {name: self.types[name] for name in inputs}
        small = {name: self.constants[name] for name in inputs if name in self.constants and self._is_small(name)}
        # With ceil_mode, onnxruntime drops a window that starts in the padding. ONNX has said so since set 22.
        opset = max(self.opsets[""], 22 * any(each.name == "ceil_mode" and each.i for each in node.attribute))
        schema, imports = onnx.defs.get_schema(node.op_type, opset), [helper.make_opsetid("", opset)]
        self.types |= onnx.shape_inference.infer_node_outputs(schema, node, types, small, opset_imports=imports)

    def _values(self, node: onnx.NodeProto) -> list[Array]:
        inputs = list(filter(None, node.input))
        if node.op_type in ("Shape", "Size") and (shape := self.shape(inputs[0])) is not None:
            ends = {each.name: each.i for each in node.attribute}
            value = math.prod(shape) if node.op_type == "Size" else shape[ends.get("start") : ends.get("end")]
            return [np.array(value, np.int64)]
        is_pure = not node.op_type.startswith(_RANDOM) and not subgraphs(node)
        if not (is_pure and all(name in self.constants for name in inputs) and all(map(self._is_small, node.output))):
            return []
        from onnx.reference import ReferenceEvaluator  # Most models never pay for this import.

        feeds = {name: numpy_helper.to_array(self.constants[name]) for name in inputs}
        sources, results = (list(map(helper.make_empty_tensor_value_info, names)) for names in (feeds, node.output))
        evaluator = ReferenceEvaluator(helper.make_graph([node], "fold", sources, results), opsets=self.opsets)
        return [np.asarray(result) for result in evaluator.run(None, feeds)]


class Rewrite(Replacement):
    """A replacement that also knows the node's attributes, and the shapes of its inputs."""

    def __init__(self, node: onnx.NodeProto, known: Known) -> None:
        types = {name: known.types[name].tensor_type.elem_type for name in node.input if name in known.types}
        super().__init__(node, types, known.constants, "part")
        self.known = known
        self.again = False  # Whether the rule must see the new nodes too.

    def attribute(self, name: str, default: Any = None) -> Any:
        value = next((helper.get_attribute_value(each) for each in self.node.attribute if each.name == name), default)
        return value.decode(errors="replace") if isinstance(value, bytes) else value

    def shape(self, position: int = 0) -> Shape | None:
        return self.known.shape(self.input(position))

    def dtype(self, position: int = 0) -> np.dtype[Any]:
        return helper.tensor_dtype_to_np_dtype(self.types.get(self.input(position)) or onnx.TensorProto.FLOAT)

    def reduce(self, operator: str, source: str, axis: int = -1) -> str:
        """Add a reduction that keeps its axis. The operator set decides whether that is an attribute or an input."""
        if operator == "ReduceSum" or self.known.opsets[""] >= 18:
            return self.add(operator, source, np.array([axis], np.int64))
        return self.add(operator, source, axes=[axis])

    def reshape(self, source: str, *shape: int) -> str:
        return self.add("Reshape", source, np.array(shape, np.int64))

    def give(self, *results: str) -> None:
        """Make these tensors the node's outputs."""
        for result, name in zip(results, self.node.output, strict=False):
            if not name:
                continue
            last = self.nodes[-1] if self.nodes else None
            if last and last.output[:] == [result] and results.count(result) == 1:
                last.output[0] = name
            else:
                self.nodes.append(helper.make_node("Identity", [result], [name]))

    def change(self, operator: str, *operands: str | Array, without: Iterable[str] = (), **attributes: Any) -> None:
        """Add a node that has the original's outputs, and its attributes apart from those in `without`."""
        dropped = {*without, *attributes}
        self.add(operator, *operands, **attributes)
        self.nodes[-1].attribute.extend(each for each in self.node.attribute if each.name not in dropped)
        self.nodes[-1].output[:] = self.node.output


Rule = Callable[[Rewrite], None]


def rewrite(model: onnx.ModelProto, rule: Rule, *, to_other_opset: bool = False) -> Known:
    """Call `rule` for each node, in subgraphs too. If it adds no node, the original stays.

    Shapes are inferred from the new nodes, unless they belong to another operator set than the model's.
    """

    def visit(graph: onnx.GraphProto, outer: Known) -> Known:
        inputs = {value.name: value.type for value in graph.input}
        constants = {name: tensor for name, tensor in outer.constants.items() if name not in inputs}
        known = Known(outer.opsets, outer.types | inputs, constants)
        for tensor in graph.initializer:
            known.add_constant(tensor.name, tensor)
        declared = {value.name: value.type for value in (*graph.value_info, *graph.output)}
        done, waiting = onnx.GraphProto(), list(reversed(graph.node))
        while waiting:
            rule(step := Rewrite(node := waiting.pop(), known))
            for new in step.nodes:
                new.metadata_props.extend([] if new.metadata_props else node.metadata_props)
            if step.again:
                waiting += reversed(step.nodes)
                continue
            for body in [] if step.nodes else subgraphs(node):
                declare_outputs(body, visit(body, known))
            for each in [node] if to_other_opset else step.nodes or [node]:
                known.learn(each)
            if node.domain and not step.nodes:  # onnx cannot infer the shapes of a vendor's operator.
                known.types |= {name: declared[name] for name in node.output if name in declared}
            done.node.extend(step.nodes or [node])
        graph.ClearField("node")
        graph.MergeFrom(done)
        return known

    return visit(model.graph, Known({each.domain: each.version for each in model.opset_import}))


def declare_outputs(graph: onnx.GraphProto, known: Known) -> None:
    """Give a shape to each output that lacks a fixed one, where it is known."""
    for value in graph.output:
        if fixed_shape(value.type) is None and known.shape(value.name) is not None:
            value.type.CopyFrom(known.types[value.name])


def fixed_shape(kind: onnx.TypeProto) -> Shape | None:
    dims = kind.tensor_type.shape.dim
    if kind.tensor_type.HasField("shape") and all(dim.HasField("dim_value") and dim.dim_value >= 0 for dim in dims):
        return tuple(dim.dim_value for dim in dims)
    return None


def subgraphs(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    return [each.g for each in node.attribute if each.HasField("g")]


def operands(node: onnx.NodeProto) -> set[str]:
    """Return a node's inputs, and the names that its subgraphs read."""
    return set(node.input).union(*map(names_read, subgraphs(node))) - {""}


def names_read(graph: onnx.GraphProto) -> set[str]:
    return {value.name for value in graph.output}.union(*map(operands, graph.node))
