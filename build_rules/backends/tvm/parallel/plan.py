"""Turn a float graph into a list of calls of scheduled kernels, for any of the three Linux backends."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

import tvm_ffi

from build_rules.backends.tvm.parallel.convolution import convolution, pack
from build_rules.backends.tvm.parallel.imported import imported
from build_rules.backends.tvm.parallel.layout import channels_last, convolution_of
from build_rules.backends.tvm.parallel.machine import Machine
from build_rules.backends.tvm.parallel.tiles import Convolution, Tile, candidates
from build_rules.compiler.graph import Conv, Dense, Graph, Imported, Layer, Reshape, Value, owners
from build_rules.compiler.passes.check import check
from build_rules.compiler.plan.lifetimes import calls_of
from build_rules.compiler.plan.schedules import Schedule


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


def integer_layers(graph: Graph) -> list[Layer]:
    """The layers that have only C kernels. A float model has none."""

    def is_float(layer: Layer) -> bool:
        if isinstance(layer.operator, Conv | Dense):
            return all(value.dtype == "float32" for value in (*layer.inputs, *layer.outputs))
        return isinstance(layer.operator, Imported | Reshape)

    return [layer for layer in graph.layers if not is_float(layer)]


def needs_c_kernels(graph: Graph) -> bool:
    return bool(integer_layers(graph) or graph.state)


def plan_calls(graph: Graph, machine: Machine, schedules: Mapping[str, Schedule]) -> Plan:
    check(graph)
    moved, owner = channels_last(graph), owners(graph)
    kernels = _Kernels(machine)
    calls = []
    for layer, _ in calls_of(graph):
        operator, inputs = layer.operator, tuple(owner.get(value, value) for value in layer.inputs)
        if isinstance(operator, Conv | Dense):
            shape = convolution_of(layer, moved)
            tile = _tile(shape, machine, schedules)
            constants = (Value("", "float32", data.shape, data=data) for data in pack(operator.filters, shape, tile))
            kernel = kernels.convolution(operator, shape, tile)
            calls.append(Call(layer, kernel, (*inputs, *constants, *layer.outputs)))
        else:
            assert isinstance(operator, Imported)
            kernel = kernels.imported(operator, [value in moved for value in (*layer.inputs, *layer.outputs)])
            calls.append(Call(layer, kernel, (*inputs, *layer.outputs)))
    return Plan(graph.inputs, tuple(owner.get(value, value) for value in graph.outputs), tuple(calls))


def _tile(shape: Convolution, machine: Machine, schedules: Mapping[str, Schedule]) -> Tile:
    choices = candidates(shape, machine)
    return next((tile for tile in choices if asdict(tile) == schedules.get(shape.key)), choices[0])


class _Kernels:
    """Schedules each distinct kernel once, so that layers which differ only in their weights share their code."""

    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self._convolutions: dict[object, Scheduled] = {}
        self._imported: list[tuple[Any, list[bool], Scheduled]] = []
        self._names: Counter[str] = Counter()

    def convolution(self, operator: Conv | Dense, shape: Convolution, tile: Tile) -> Scheduled:
        identity = shape, operator.filters.clamp
        if identity not in self._convolutions:
            name = "dense" if isinstance(operator, Dense) else "depthwise" if shape.is_depthwise else "conv"
            function = convolution(shape, operator.filters.clamp, tile, self._machine)
            self._convolutions[identity] = self._named(name, function, shape.key)
        return self._convolutions[identity]

    def imported(self, operator: Imported, moved: list[bool]) -> Scheduled:
        for function, was_moved, kernel in self._imported:
            if was_moved == moved and tvm_ffi.structural_equal(function, operator.function):
                return kernel
        kernel = self._named(operator.name, imported(operator.function, moved, self._machine))
        self._imported.append((operator.function, moved, kernel))
        return kernel

    def _named(self, stem: str, function: Any, key: str = "") -> Scheduled:
        self._names[stem] += 1
        return Scheduled(f"{stem}_{self._names[stem]}", function, key)
