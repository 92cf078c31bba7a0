"""Turn a graph into a list of kernel calls, with the address of every argument. c/ then prints that as C."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count
from typing import Literal

import tvm_ffi

from build_rules.compiler.graph import (
    Array,
    Graph,
    If,
    Layer,
    Nesting,
    Reshape,
    Scan,
    State,
    Value,
    While,
    bodies,
    owners,
)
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
class Address:
    """An offset in one of a model's areas of memory. The generated C has a macro for each area."""

    area: Literal["ARENA", "ARENA2", "STATE", "WEIGHTS"]
    offset: int
    strides: tuple[tuple[str, int], ...] = ()  # The counter of each Scan that moves it, and the bytes for one step.

    def __str__(self) -> str:
        moves = (f" {'-' if stride < 0 else '+'} {counter} * {abs(stride)}" for counter, stride in self.strides)
        return f"{self.area}({self.offset}{''.join(moves)})"


@dataclass(frozen=True)
class Call:
    layer: Layer
    routine: Routine
    arguments: tuple[Address, ...]
    around: Nesting
    weight_bytes: int

    @property
    def iterations(self) -> int:
        """How often one run makes this call. A While or an If counts as running once."""
        return math.prod(outer.operator.steps for outer in self.around if isinstance(outer.operator, Scan))


@dataclass(frozen=True)
class Block:
    """A loop or a branch. Each statement in its bodies is the index of a call, or another block."""

    layer: Layer
    bodies: tuple[tuple["int | Block", ...], ...]
    counter: str  # Of a Scan.
    condition: Address | None  # Of a While or an If.


@dataclass(frozen=True)
class Reset:
    """The initial value of one state tensor: a byte to fill it with, or a constant to copy."""

    value: Value
    address: Address
    content: int | Address


@dataclass(frozen=True)
class Program:
    inputs: tuple[Address, ...]
    outputs: tuple[Address, ...]
    routines: tuple[Routine, ...]
    calls: tuple[Call, ...]
    statements: tuple[int | Block, ...]
    resets: tuple[Reset, ...]
    arena: Plan  # An offset beyond its size lies that far into the second arena.
    second_arena_bytes: int
    state_bytes: int  # At the end of the arena, and counted in its size.
    weights: bytes
    lifetimes: tuple[Lifetime, ...]  # One for each offset in `arena`.
    isa: Isa


def build_program(
    graph: Graph,
    isa_name: str,
    prefer: Preference = "speed",
    schedules: Mapping[str, Schedule] = {},
    room: Sequence[int] = (),
) -> Program:
    """`schedules` overrides the default of each kernel whose key it has."""
    isa = isa_named(isa_name)
    graph = run_passes(graph, isa, prefer)
    choices, routines = Choices(graph, isa, prefer), _Routines()
    built, scratch = [], dict[int, list[Value]]()
    for now, (layer, around) in enumerate(calls_of(graph)):
        kernel = kernel_for(layer, isa, choices.chosen(layer, schedules))
        if around or not isa.saves_ram:
            kernel = replace(kernel, overwrites=())
        routine = routines.share(kernel, output=len(layer.inputs) + len(kernel.tables))
        scratch[now] = [Value("", "uint8", (n,)) for n in (*kernel.workspace, *map(buffer_bytes, routine.scratch))]
        built.append((layer, around, kernel, routine))

    buffers = _overwriting(graph, lifetimes(graph, scratch), [kernel for _, _, kernel, _ in built])
    state_bytes = sum(align(each.value.bytes) for each in graph.state)
    arena, second = plan_arena(list(buffers.values())), 0
    if len(room) == 2 and arena.size + state_bytes > room[0]:
        barrier = max(room[0] - state_bytes, 0) // 16 * 16
        arena = plan_arena(list(buffers.values()), barrier)
        ends = [at + align(life.size) for at, life in zip(arena.offsets, buffers.values(), strict=True) if at < barrier]
        first, second = max(ends, default=16), max(arena.size - barrier, 0)
        arena = Plan(tuple(at if at < barrier else at - barrier + first + state_bytes for at in arena.offsets), first)
    memory = _Memory(graph, dict(zip(buffers, arena.offsets, strict=True)), arena.size + state_bytes)
    resets = tuple(map(memory.add_state, graph.state))
    calls: list[Call] = []
    for now, (layer, around, kernel, routine) in enumerate(built):
        memory.enter(around)
        arguments = (
            *map(memory.address, layer.inputs),
            *map(memory.constant, kernel.tables),
            *map(memory.address, (*layer.outputs, *scratch[now])),
        )
        constants = (*kernel.tables, *(value.data for value in layer.inputs if value.data is not None))
        calls.append(Call(layer, routine, arguments, around, sum(table.nbytes for table in constants)))

    inputs, outputs = (tuple(map(memory.address, values)) for values in (graph.inputs, graph.outputs))
    statements = _statements(graph.layers, count(), memory)
    used = tuple(dict.fromkeys(call.routine for call in calls))
    arena, weights = replace(arena, size=arena.size + memory.state_bytes), bytes(memory.weights.packed)
    lives = tuple(buffers.values())
    sizes = second, state_bytes
    return Program(inputs, outputs, used, tuple(calls), statements, resets, arena, *sizes, weights, lives, isa)


def _statements(
    layers: Sequence[Layer], numbers: Iterator[int], memory: "_Memory", depth: int = 0
) -> tuple[int | Block, ...]:
    def statement(layer: Layer) -> int | Block:
        if not bodies(layer):
            return next(numbers)
        inner = tuple(_statements(body, numbers, memory, depth + 1) for body in bodies(layer))
        condition = memory.address(layer.operator.condition) if isinstance(layer.operator, While | If) else None
        return Block(layer, inner, _counter(depth), condition)

    return tuple(statement(layer) for layer in layers if not isinstance(layer.operator, Reshape))


def _counter(depth: int) -> str:
    return f"step_{depth + 1}" if depth else "step"


def _overwriting(graph: Graph, buffers: dict[Value, Lifetime], kernels: Sequence[Kernel]) -> dict[Value, Lifetime]:
    """Let each call's output start at an input that its kernel may overwrite, if nothing else reads that input."""
    owner, index = owners(graph), {value: at for at, value in enumerate(buffers)}
    for now, ((layer, _), kernel) in enumerate(zip(calls_of(graph), kernels, strict=True)):
        sources, output = [owner.get(value, value) for value in layer.inputs], layer.outputs[0]
        for source in (sources[at] for at in kernel.overwrites):
            if sources.count(source) == 1 and source in buffers and output in buffers and buffers[source].last == now:
                buffers[output] = replace(buffers[output], over=index[source])
    return buffers


class _Memory:
    """Gives each value its address: in the arena, the state or the weights."""

    def __init__(self, graph: Graph, in_arena: Mapping[Value, int], first_bytes: int) -> None:
        self.weights = Weights()
        self.state_bytes = 0
        self._owners = owners(graph)
        self._addresses = {
            value: Address("ARENA", offset)
            if offset <= first_bytes - bool(value.bytes)
            else Address("ARENA2", offset - first_bytes)
            for value, offset in in_arena.items()
        }

    def address(self, value: Value) -> Address:
        owner = self._owners.get(value, value)
        return self._addresses[owner] if owner.data is None else self.constant(owner.data)

    def constant(self, array: Array) -> Address:
        return Address("WEIGHTS", self.weights.offset_of(array))

    def add_state(self, state: State) -> Reset:
        address = self._addresses[state.value] = Address("STATE", self.state_bytes)
        self.state_bytes += align(state.value.bytes)
        distinct = set(state.initial.tobytes())
        return Reset(state.value, address, distinct.pop() if len(distinct) == 1 else self.constant(state.initial))

    def enter(self, around: Nesting) -> None:
        """Give the items and results of each Scan their addresses, which move through its inputs and outputs."""
        for depth, layer in enumerate(around):
            if isinstance(scan := layer.operator, Scan):
                pairs = (*zip(layer.inputs, scan.items, strict=False), *zip(layer.outputs, scan.results, strict=False))
                for stack, part in pairs:
                    start = self.address(stack)
                    offset, stride = (stack.bytes - part.bytes, -part.bytes) if scan.backwards else (0, part.bytes)
                    strides = (*start.strides, (_counter(depth), stride))
                    self._addresses[part] = Address(start.area, start.offset + offset, strides)


class _Routines:
    """Lowers each distinct kernel once, so that layers which differ only in their tables share their code."""

    def __init__(self) -> None:
        self._routines: dict[object, Routine] = {}
        self._names: Counter[str] = Counter()

    def share(self, kernel: Kernel, output: int) -> Routine:
        """`output` is the index of the kernel's output among its parameters."""
        shared = frozenset((*kernel.overwrites, output) if kernel.overwrites else ())
        identity = tvm_ffi.StructuralKey(kernel.function), shared
        if identity not in self._routines:
            self._names[kernel.name] += 1
            routine = lower(f"{kernel.name}_{self._names[kernel.name]}", kernel.function)
            self._routines[identity] = replace(routine, c_functions=kernel.c_functions, shared=shared)
        return self._routines[identity]
