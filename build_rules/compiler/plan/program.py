"""Turn a graph into calls of kernels, each with the place of every argument. No target language appears here."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import tvm_ffi

from build_rules.compiler.graph import Array, Graph, Layer, Reshape, Scan, State, Value
from build_rules.compiler.isa import machine_of
from build_rules.compiler.kernels.kernel import Kernel
from build_rules.compiler.kernels.lower import Routine, buffer_bytes, lower
from build_rules.compiler.kernels.table import kernel_for
from build_rules.compiler.plan.arena import Lifetime, Plan, align, plan_arena
from build_rules.compiler.plan.schedules import Choices, Schedule, as_scheduled
from build_rules.project.schema import Preference


@dataclass(frozen=True)
class InArena:
    buffer: int  # An index into the plan's offsets.


@dataclass(frozen=True)
class InWeights:
    offset: int


@dataclass(frozen=True)
class InState:
    offset: int


@dataclass(frozen=True)
class Stepped:
    """A place that moves on by `stride` bytes with each turn of a loop."""

    start: "Place"
    stride: int


Place = InArena | InWeights | InState | Stepped


@dataclass(frozen=True, eq=False)
class Loop:
    layer: Layer
    turns: int


@dataclass(frozen=True)
class Call:
    layer: Layer
    routine: Routine
    arguments: tuple[Place, ...]
    loop: Loop | None = None  # Neighbouring calls with the same loop are its body.
    weight_bytes: int = 0


@dataclass(frozen=True)
class Reset:
    """How a part of the state starts: filled with one byte, or as a copy of a constant."""

    value: Value
    place: InState
    content: int | InWeights


@dataclass(frozen=True)
class Program:
    inputs: tuple[Place, ...]
    outputs: tuple[Place, ...]
    routines: tuple[Routine, ...]
    calls: tuple[Call, ...]
    resets: tuple[Reset, ...]
    arena: Plan
    state_bytes: int  # At the end of the arena, and counted in its size.
    weights: bytes
    lifetimes: tuple[Lifetime, ...] = ()  # Of the buffers whose offsets `arena` has.
    isa: str = ""


def build_program(
    graph: Graph, isa: str, prefer: Preference = "speed", schedules: Mapping[str, Schedule] = {}
) -> Program:
    """`schedules` overrides the default of each kernel whose key it has."""
    graph = as_scheduled(graph, isa, prefer)
    choices = Choices(graph, isa, prefer)
    memory = _Memory()
    routines = _Routines()
    calls: list[Call] = []
    overwritable: list[tuple[Place, list[Place]]] = []  # For each call, its output and the inputs that it may cover.

    def add(layer: Layer, loop: Loop | None = None) -> None:
        now = len(calls)
        if isinstance(layer.operator, Reshape):
            memory.alias(layer.outputs[0], memory.place(layer.inputs[0], now))
        elif isinstance(layer.operator, Scan):
            add_scan(layer.operator, layer)
        else:
            kernel = kernel_for(layer, isa, choices.chosen(layer, schedules))
            if not machine_of(isa).is_microcontroller or loop:
                kernel = replace(kernel, overwrites=())
            routine = routines.share(kernel, output=len(layer.inputs) + len(kernel.tables))
            arguments = (
                *(memory.place(value, now) for value in layer.inputs),
                *(memory.constant(table) for table in kernel.tables),
                *(memory.place(value, now) for value in layer.outputs),
                *(memory.allocate(size, now) for size in (*kernel.workspace, *map(buffer_bytes, routine.scratch))),
            )
            sources = arguments[: len(layer.inputs)]
            alone = [sources[at] for at in kernel.overwrites if sources.count(sources[at]) == 1]
            overwritable.append((memory.place(layer.outputs[0], now), alone))
            constants = (*kernel.tables, *(value.data for value in layer.inputs if value.data is not None))
            calls.append(Call(layer, routine, arguments, loop, sum(table.nbytes for table in constants)))

    def add_scan(scan: Scan, layer: Layer) -> None:
        wholes = (*layer.inputs, *layer.outputs)
        for whole, part in zip(wholes, (scan.item, scan.result), strict=True):
            memory.alias(part, Stepped(memory.place(whole, len(calls)), part.bytes))
        loop = Loop(layer, turns=wholes[0].shape[0])
        for inner in scan.layers:
            add(inner, loop)
        for whole in wholes:  # Each turn needs both, so they last for the whole of the loop.
            memory.place(whole, len(calls) - 1)

    resets = tuple(map(memory.keep, graph.state))
    inputs = tuple(memory.place(value, 0) for value in graph.inputs)
    for layer in graph.layers:
        add(layer)
    outputs = tuple(memory.place(value, len(calls)) for value in graph.outputs)

    for now, (output, sources) in enumerate(overwritable):
        memory.allow_over(output, sources, now)
    plan = plan_arena(memory.lifetimes)
    arena = replace(plan, size=plan.size + memory.state_bytes)
    return Program(
        inputs,
        outputs,
        routines.all(),
        tuple(calls),
        resets,
        arena,
        memory.state_bytes,
        bytes(memory.weights),
        tuple(memory.lifetimes),
        isa,
    )


class _Memory:
    """Notes how long each buffer lives, and lays out the constants in the order of their first use."""

    def __init__(self) -> None:
        self.lifetimes: list[Lifetime] = []
        self.weights = bytearray()
        self.state_bytes = 0
        self._places: dict[Value, Place] = {}
        self._constants: dict[bytes, InWeights] = {}

    def place(self, value: Value, now: int) -> Place:
        """Where a value is. It stays there at least until call `now` has returned."""
        if value not in self._places:
            self._places[value] = (
                self.allocate(value.bytes, now, value.name) if value.data is None else self.constant(value.data)
            )
        place = self._places[value]
        if isinstance(place, InArena):
            life = self.lifetimes[place.buffer]
            self.lifetimes[place.buffer] = replace(life, last=now)
        return place

    def allow_over(self, output: Place, sources: Sequence[Place], now: int) -> None:
        """Once all lifetimes are known, let an output start where an input does that no later call needs."""
        spent = [x.buffer for x in sources if isinstance(x, InArena) and self.lifetimes[x.buffer].last == now]
        if spent and isinstance(output, InArena):
            self.lifetimes[output.buffer] = replace(self.lifetimes[output.buffer], over=spent[-1])

    def keep(self, state: State) -> Reset:
        place = self._places[state.value] = InState(self.state_bytes)
        self.state_bytes += align(state.value.bytes)
        distinct = set(state.initial.tobytes())
        return Reset(state.value, place, distinct.pop() if len(distinct) == 1 else self.constant(state.initial))

    def alias(self, value: Value, place: Place) -> None:
        self._places[value] = place

    def allocate(self, size: int, now: int, name: str | None = None) -> InArena:
        self.lifetimes.append(Lifetime(size, now, now, name))
        return InArena(len(self.lifetimes) - 1)

    def constant(self, array: Array) -> InWeights:
        data = array.astype(array.dtype.newbyteorder("<")).tobytes()
        if data not in self._constants:
            self._constants[data] = InWeights(len(self.weights))
            self.weights += data.ljust(align(len(data)), b"\0")
        return self._constants[data]


class _Routines:
    """Lowers each distinct kernel once, so that layers which differ only in their tables share their code."""

    def __init__(self) -> None:
        self._routines: list[Routine] = []
        self._by_hash: dict[int, list[tuple[Any, Routine]]] = {}
        self._names: Counter[str] = Counter()

    def share(self, kernel: Kernel, output: int) -> Routine:
        """`output` is the position of that among the parameters."""
        shared = frozenset((*kernel.overwrites, output) if kernel.overwrites else ())
        alike = self._by_hash.setdefault(tvm_ffi.structural_hash(kernel.function), [])
        for function, routine in alike:
            if routine.shared == shared and tvm_ffi.structural_equal(function, kernel.function):
                return routine
        self._names[kernel.name] += 1
        routine = lower(f"{kernel.name}_{self._names[kernel.name]}", kernel.function)
        routine = replace(routine, micros=kernel.micros, shared=shared)
        alike.append((kernel.function, routine))
        self._routines.append(routine)
        return routine

    def all(self) -> tuple[Routine, ...]:
        return tuple(self._routines)
