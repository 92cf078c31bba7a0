"""Turn a float graph into a list of calls of scheduled kernels, for any of the three Linux backends."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import tvm_ffi

from build_rules.backends.tvm.parallel.convolution import convolution, pack
from build_rules.backends.tvm.parallel.imported import imported
from build_rules.backends.tvm.parallel.layout import convolution_of, images_to_move
from build_rules.backends.tvm.parallel.machine import Machine
from build_rules.backends.tvm.parallel.tiles import Convolution, Tile, candidates
from build_rules.compiler.graph import Conv, Dense, Filters, Graph, Imported, Layer, Reshape, Value
from build_rules.compiler.lifetimes import calls_of
from build_rules.compiler.passes.check import check
from build_rules.compiler.plan.schedules import Schedule
from build_rules.compiler.walk import owners


@dataclass(frozen=True, eq=False)
class Scheduled:
    """A PrimFunc of a layer's inputs, its constants, then its outputs. It may view each in any shape of that size."""

    name: str
    function: Any
    key: str = ""  # Its key in a tuning log, or "" if it has only one schedule.


@dataclass(frozen=True)
class Call:
    layer: Layer
    kernel: Scheduled
    arguments: tuple[Value, ...]


@dataclass(frozen=True)
class Plan:
    """A reshaped value appears as the value whose bytes it shares."""

    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]
    calls: tuple[Call, ...]

    @property
    def kernels(self) -> list[Scheduled]:
        return list(dict.fromkeys(call.kernel for call in self.calls))


def c_layers(graph: Graph) -> list[Layer]:
    """The layers that have only C kernels: quantised ones, loops, branches, trees and FFTs."""

    def is_float(layer: Layer) -> bool:
        if isinstance(layer.operator, Conv | Dense):
            return all(x.dtype == "float32" for x in (*layer.inputs, *layer.outputs))
        return isinstance(layer.operator, Imported | Reshape)

    return [layer for layer in graph.layers if not is_float(layer)]


def needs_c_kernels(graph: Graph) -> bool:
    return bool(c_layers(graph) or graph.state)


def plan_calls(graph: Graph, machine: Machine, schedules: Mapping[str, Schedule]) -> Plan:
    check(graph)
    moved, owner = images_to_move(graph), owners(graph)
    kernels: dict[object, Scheduled] = {}  # Layers that differ only in their weights share a kernel.
    names: Counter[str] = Counter()

    def named(stem: str, function: Any, key: str = "") -> Scheduled:
        names[stem] += 1
        return Scheduled(f"{stem}_{names[stem]}", function, key)

    calls = []
    for layer, _ in calls_of(graph):
        operator, inputs = layer.operator, tuple(owner.get(value, value) for value in layer.inputs)
        if isinstance(operator, Conv | Dense):
            shape = convolution_of(layer, moved)
            tile = _tile(shape, machine, schedules)
            identity: object = shape, operator.filters.clamp
            if identity not in kernels:
                stem = "dense" if isinstance(operator, Dense) else "depthwise" if shape.is_depthwise else "conv"
                kernels[identity] = named(stem, convolution(shape, operator.filters.clamp, tile, machine), shape.key)
            inputs += tuple(
                Value("", "float32", data.shape, data=data) for data in pack(_in_float(operator), shape, tile)
            )
        else:
            assert isinstance(operator, Imported)
            layouts = tuple(value in moved for value in (*layer.inputs, *layer.outputs))
            identity = tvm_ffi.StructuralKey(operator.function), layouts
            if identity not in kernels:
                kernels[identity] = named(operator.name, imported(operator.function, layouts, machine))
        calls.append(Call(layer, kernels[identity], (*inputs, *layer.outputs)))
    return Plan(graph.inputs, tuple(owner.get(value, value) for value in graph.outputs), tuple(calls))


def _in_float(operator: Conv | Dense) -> Filters:
    """These kernels take only float weights, so those of a dynamic-range model are expanded."""
    if not (filters := operator.filters).factors:
        return filters
    scales = np.array(filters.factors, np.float32).reshape(-1, 1, 1, 1)
    return replace(filters, weights=filters.weights * scales, factors=())


def _tile(shape: Convolution, machine: Machine, schedules: Mapping[str, Schedule]) -> Tile:
    choices = candidates(shape, machine)
    return next((tile for tile in choices if asdict(tile) == schedules.get(shape.key)), choices[0])
