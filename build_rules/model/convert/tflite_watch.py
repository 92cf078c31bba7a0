"""Watches a TFLite model through all the iterations of its loops.

TensorFlow 2.21's calibrator crashes on a WHILE, and an interpreter shows only a body's last iteration. So each subgraph
gets nodes that keep a record in resource variables, which become the model's outputs.
"""

import functools
from collections.abc import Sequence
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import OpResolverType

from build_rules.model.convert.interpreters import invoke_litert, start_litert
from build_rules.model.convert.tflite_edit import add_constant, add_tensor, indices, new_operator, pack, unpack
from build_rules.model.convert.tflite_file import has_state
from build_rules.model.samples.values import Array

_OP, _TYPE = schema.BuiltinOperator, schema.TensorType

Ranges = list[dict[int, tuple[float, float]]]  # For each subgraph, by tensor. Each range includes zero.


def measure_ranges(path: Path, samples: Sequence[Sequence[Array]]) -> Ranges:
    """Return the range of each float tensor. A model with state sees the samples as a stream, and also one by one."""
    model = _without_outputs(path)
    watched = [_float_activations(graph) for graph in model.subgraphs]
    for number, tensors in enumerate(watched):
        if tensors:
            _watch(model, number, tensors)
    content = pack(model)
    stream = _start(content)
    passes = (False, True) if has_state(path) else (False,)
    runs = (
        invoke_litert(_start(content) if is_fresh else stream, list(map(np.array, sample)))
        for is_fresh in passes
        for sample in samples
    )
    extremes = iter(functools.reduce(_wider, runs))
    ranges: Ranges = []
    for tensors in watched:
        lows, highs = (next(extremes), next(extremes)) if tensors else ((), ())
        ranges.append({index: (float(low), float(high)) for index, low, high in zip(tensors, lows, highs, strict=True)})
    return ranges


def _wider(first: Sequence[Array], second: Sequence[Array]) -> list[Array]:
    """Each has the least and then the greatest values of one subgraph after another."""
    return [pick(a, b) for pick, a, b in zip(cycle((np.minimum, np.maximum)), first, second, strict=False)]


def count_runs(path: Path) -> list[int]:
    """Return how often each subgraph runs, for inputs of zeros."""
    model = _without_outputs(path)
    for number in range(len(model.subgraphs)):
        _record(model, number, _OP.ADD, _Writer(model, number).constant(np.ones(1, np.float32)), 1)
    interpreter = _start(pack(model))
    zeros = [np.zeros(each["shape"], each["dtype"]) for each in interpreter.get_input_details()]
    return [int(count.item()) for count in invoke_litert(interpreter, zeros)]


def _without_outputs(path: Path) -> schema.ModelT:
    model = unpack(path.read_bytes())
    model.subgraphs[0].outputs, model.signatureDefs = [], None
    return model


def _start(content: bytes) -> Any:
    kernels = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    return start_litert(content, experimental_op_resolver_type=kernels, num_threads=1)


def _float_activations(graph: schema.SubGraphT) -> list[int]:
    made = [*indices(graph.inputs), *(index for node in graph.operators or () for index in indices(node.outputs))]
    return [index for index in made if graph.tensors[index].type == _TYPE.FLOAT32]


def _watch(model: schema.ModelT, number: int, tensors: Sequence[int]) -> None:
    """Record the least value of each of these tensors, and then the greatest."""
    graph = _Writer(model, number)
    flat = [graph.add(_OP.RESHAPE, [index, graph.constant([-1])], [1]) for index in tensors]
    for reduce, combine in ((_OP.REDUCE_MIN, _OP.MINIMUM), (_OP.REDUCE_MAX, _OP.MAXIMUM)):
        scalars = [graph.add(reduce, [x, graph.constant([0])], [], schema.ReducerOptionsT()) for x in flat]
        vector = graph.add(_OP.PACK, scalars, [len(flat)], schema.PackOptionsT(len(flat)))
        _record(model, number, combine, vector, len(flat))


def _record(model: schema.ModelT, number: int, combine: int, vector: int, length: int) -> None:
    """Add an output that starts as zeros, and is combined with `vector` each time that a subgraph ends."""
    start, graph, end = _Writer(model, 0, at_start=True), _Writer(model, number), _Writer(model, 0)
    outputs = model.subgraphs[0].outputs
    name = f"doit-edge record {len(outputs)}"
    start.add(_OP.ASSIGN_VARIABLE, [start.variable(name), start.constant(np.zeros(length, np.float32))])
    variable = graph.variable(name)
    before = graph.add(_OP.READ_VARIABLE, [variable], [length])
    graph.add(_OP.ASSIGN_VARIABLE, [variable, graph.add(combine, [before, vector], [length])])
    outputs.append(end.add(_OP.READ_VARIABLE, [end.variable(name)], [length]))


class _Writer:
    """Adds nodes to the end of a subgraph, or to its start."""

    def __init__(self, model: schema.ModelT, number: int, *, at_start: bool = False) -> None:
        self._model, self._graph = model, model.subgraphs[number]
        self._graph.operators = self._graph.operators or []
        self._position = 0 if at_start else None

    def constant(self, values: Array | list[int]) -> int:
        return add_constant(
            self._model, self._graph, np.array(values, np.int32) if isinstance(values, list) else values, b""
        )

    def variable(self, name: str) -> int:
        handle = self.add(_OP.VAR_HANDLE, [], [], schema.VarHandleOptionsT("", name))
        self._graph.tensors[handle].type = _TYPE.RESOURCE
        return handle

    def add(self, builtin: int, inputs: list[int], shape: list[int] | None = None, options: object = None) -> int:
        """Return the node's float result. Without `shape` it has none."""
        outputs = [] if shape is None else [add_tensor(self._graph, schema.TensorT(shape, _TYPE.FLOAT32))]
        node = new_operator(self._model, builtin, inputs, outputs, options)
        if self._position is None:
            self._graph.operators.append(node)
        else:
            self._graph.operators.insert(self._position, node)
            self._position += 1
        return outputs[0] if outputs else -1
