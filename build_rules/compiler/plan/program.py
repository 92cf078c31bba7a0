"""Turn a graph into a list of kernel calls, with the address of every argument. c/ then prints that as C."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import tvm_ffi

from build_rules.compiler.graph import Array, Graph, Layer, Scan, State, Value, owners
from build_rules.compiler.isa import Isa, isa_named
from build_rules.compiler.kernels.kernel import Kernel
from build_rules.compiler.kernels.lower import Routine, buffer_bytes, lower
from build_rules.compiler.kernels.table import kernel_for
from build_rules.compiler.passes.table import run_passes
from build_rules.compiler.plan.arena import Lifetime, Plan, align, plan_arena
from build_rules.compiler.plan.lifetimes import calls_of, lifetimes
from build_rules.compiler.plan.schedules import Choices, Schedule
from build_rules.compiler.plan.weights import Weights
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
    """An address that advances by `stride` bytes in each iteration of a loop."""

    start: "Place"
    stride: int


Place = InArena | InWeights | InState | Stepped


@dataclass(frozen=True, eq=False)
class Loop:
    layer: Layer
    iterations: int


@dataclass(frozen=True)
class Call:
    layer: Layer
    routine: Routine
    arguments: tuple[Place, ...]
    loop: Loop | None = None  # Consecutive calls with the same Loop form its body.
    weight_bytes: int = 0


@dataclass(frozen=True)
class Reset:
    """The initial value of one state tensor: a byte to fill it with, or a constant to copy."""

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
    lifetimes: tuple[Lifetime, ...]  # One for each offset in `arena`.
    isa: Isa


def build_program(
    graph: Graph, isa_name: str, prefer: Preference = "speed", schedules: Mapping[str, Schedule] = {}
) -> Program:
    """`schedules` overrides the default of each kernel whose key it has."""
    isa = isa_named(isa_name)
    graph = run_passes(graph, isa, prefer)
    choices, routines = Choices(graph, isa, prefer), _Routines()
    built, scratch = [], dict[int, list[Value]]()
    for now, (layer, scan) in enumerate(calls_of(graph)):
        kernel = kernel_for(layer, isa, choices.chosen(layer, schedules))
        if scan or not isa.saves_ram:
            kernel = replace(kernel, overwrites=())
        routine = routines.share(kernel, output=len(layer.inputs) + len(kernel.tables))
        scratch[now] = [Value("", "uint8", (n,)) for n in (*kernel.workspace, *map(buffer_bytes, routine.scratch))]
        built.append((layer, scan, kernel, routine))

    memory = _Memory(graph, lifetimes(graph, scratch))
    resets = tuple(map(memory.add_state, graph.state))
    calls: list[Call] = []
    for now, (layer, scan, kernel, routine) in enumerate(built):
        loop = memory.loop_of(scan) if scan else None
        sources = [memory.place(value) for value in layer.inputs]
        arguments = (
            *sources,
            *map(memory.constant, kernel.tables),
            *map(memory.place, (*layer.outputs, *scratch[now])),
        )
        read_once = [sources[at] for at in kernel.overwrites if sources.count(sources[at]) == 1]
        memory.allow_overwriting(read_once, memory.place(layer.outputs[0]), now)
        constants = (*kernel.tables, *(value.data for value in layer.inputs if value.data is not None))
        calls.append(Call(layer, routine, arguments, loop, sum(table.nbytes for table in constants)))

    inputs, outputs = (tuple(map(memory.place, values)) for values in (graph.inputs, graph.outputs))
    plan = plan_arena(memory.lifetimes)
    arena, weights = replace(plan, size=plan.size + memory.state_bytes), bytes(memory.weights.packed)
    buffers = tuple(memory.lifetimes)
    return Program(
        inputs, outputs, routines.all(), tuple(calls), resets, arena, memory.state_bytes, weights, buffers, isa
    )


class _Memory:
    """Gives each value its address: in the arena, the state or the weights."""

    def __init__(self, graph: Graph, buffers: Mapping[Value, Lifetime]) -> None:
        self.lifetimes = list(buffers.values())
        self.weights = Weights()
        self.state_bytes = 0
        self._owners = owners(graph)
        self._places: dict[Value, Place] = {value: InArena(at) for at, value in enumerate(buffers)}
        self._loops: dict[Value, Loop] = {}  # By the output of the Scan.

    def place(self, value: Value) -> Place:
        owner = self._owners.get(value, value)
        return self._places[owner] if owner.data is None else self.constant(owner.data)

    def constant(self, array: Array) -> InWeights:
        return InWeights(self.weights.offset_of(array))

    def add_state(self, state: State) -> Reset:
        place = self._places[state.value] = InState(self.state_bytes)
        self.state_bytes += align(state.value.bytes)
        distinct = set(state.initial.tobytes())
        return Reset(state.value, place, distinct.pop() if len(distinct) == 1 else self.constant(state.initial))

    def loop_of(self, layer: Layer) -> Loop:
        """The loop of a Scan. This also gives the Scan's item and result their addresses."""
        scan, (source,), (result,) = layer.operator, layer.inputs, layer.outputs
        assert isinstance(scan, Scan)
        for whole, part in ((source, scan.item), (result, scan.result)):
            self._places[part] = Stepped(self.place(whole), part.bytes)
        return self._loops.setdefault(result, Loop(layer, iterations=source.shape[0]))

    def allow_overwriting(self, sources: Sequence[Place], output: Place, now: int) -> None:
        """Let the output of call `now` start at the address of one of `sources`, if no later call reads that."""
        dead = [x.buffer for x in sources if isinstance(x, InArena) and self.lifetimes[x.buffer].last == now]
        if dead and isinstance(output, InArena):
            self.lifetimes[output.buffer] = replace(self.lifetimes[output.buffer], over=dead[-1])


class _Routines:
    """Lowers each distinct kernel once, so that layers which differ only in their tables share their code."""

    def __init__(self) -> None:
        self._routines: list[Routine] = []
        self._by_hash: dict[int, list[tuple[Any, Routine]]] = {}
        self._names: Counter[str] = Counter()

    def share(self, kernel: Kernel, output: int) -> Routine:
        """`output` is the index of the kernel's output among its parameters."""
        shared = frozenset((*kernel.overwrites, output) if kernel.overwrites else ())
        alike = self._by_hash.setdefault(tvm_ffi.structural_hash(kernel.function), [])
        for function, routine in alike:
            if routine.shared == shared and tvm_ffi.structural_equal(function, kernel.function):
                return routine
        self._names[kernel.name] += 1
        routine = lower(f"{kernel.name}_{self._names[kernel.name]}", kernel.function)
        routine = replace(routine, c_functions=kernel.c_functions, shared=shared)
        alike.append((kernel.function, routine))
        self._routines.append(routine)
        return routine

    def all(self) -> tuple[Routine, ...]:
        return tuple(self._routines)
