"""Turn a graph into a list of kernel calls, with the address of every argument. c/ then prints that as C."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count
from typing import Literal

from build_rules.compiler.graph import Array, Chain, Graph, If, Layer, Reshape, Scan, State, Value, While
from build_rules.compiler.isa import Isa
from build_rules.compiler.kernels.lower import Routine
from build_rules.compiler.kernels.rows.chain import Pointer
from build_rules.compiler.lifetimes import Lifetime, align, calls_of
from build_rules.compiler.plan.arena import Plan
from build_rules.compiler.plan.fit import Fitter
from build_rules.compiler.plan.layout import Layout, state_bytes_of
from build_rules.compiler.plan.schedules import Schedule
from build_rules.compiler.plan.ways import KernelCall
from build_rules.compiler.plan.weights import Weights
from build_rules.compiler.walk import Nesting, bodies, owners
from build_rules.project.schema import Preference


@dataclass(frozen=True)
class Address:
    """An offset in one of a model's areas of memory. The generated C has a macro for each area."""

    area: Literal["ARENA", "ARENA2", "STATE", "WEIGHTS"]
    offset: int
    strides: tuple[tuple[str, int], ...] = ()  # The counter of each loop that moves it, and the bytes for one step.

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
    # A chain's routine has only a name. It makes these calls, each list in a loop of that many turns.
    turns: tuple[tuple[int, tuple["Call", ...]], ...] = ()

    @property
    def kernel_calls(self) -> tuple["Call", ...]:
        return tuple(call for _, calls in self.turns for call in calls) or (self,)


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

    @property
    def kernel_calls(self) -> list[Call]:
        return [each for call in self.calls for each in call.kernel_calls]


def build_program(
    graph: Graph, isa_name: str, prefer: Preference = "speed", schedules: Mapping[str, Schedule] = {}
) -> Program:
    """The program for unlimited RAM. `schedules` overrides the default of each kernel whose key it has."""
    return program_of(Fitter(graph, isa_name, prefer, schedules).within())


def program_of(layout: Layout) -> Program:
    graph, memory, names = layout.graph, _Memory(layout), _Names()
    resets = tuple(map(memory.add_state, graph.state))

    def kernel_call(call: KernelCall, around: Nesting) -> Call:
        layer, tables = call.built.layer, call.built.kernel.tables
        inputs, others = call.pointers[: len(layer.inputs)], call.pointers[len(layer.inputs) :]
        arguments = (*map(memory.pointer, inputs), *map(memory.constant, tables), *map(memory.pointer, others))
        constants = (*tables, *(pointer.value.data for pointer in inputs if pointer.value.data is not None))
        return Call(layer, names.of(call.built.routine), arguments, around, sum(table.nbytes for table in constants))

    calls: list[Call] = []
    for (layer, around), work in zip(calls_of(graph), (way.work() for way in layout.ways), strict=True):
        memory.enter(around)
        packed = len(memory.weights.packed)
        turns = tuple((each.count, tuple(kernel_call(call, around) for call in each.calls)) for each in work.turns)
        if isinstance(layer.operator, Chain):
            routine = names.of(Routine("chain", function=None, scratch=()))
            calls.append(Call(layer, routine, (), around, len(memory.weights.packed) - packed, turns))
        else:
            calls.append(turns[0][1][0])

    return Program(
        inputs=tuple(map(memory.address, graph.inputs)),
        outputs=tuple(map(memory.address, graph.outputs)),
        routines=tuple(dict.fromkeys(each.routine for call in calls for each in call.kernel_calls)),
        calls=tuple(calls),
        statements=_statements(graph.layers, count(), memory),
        resets=resets,
        arena=Plan(tuple(layout.offsets.values()), layout.regions[0]),
        second_arena_bytes=sum(layout.regions[1:]),
        state_bytes=state_bytes_of(graph),
        weights=bytes(memory.weights.packed),
        lifetimes=tuple(layout.buffers.values()),
        isa=layout.isa,
    )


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


class _Memory:
    """Gives each value its address: in an arena, the state or the weights."""

    def __init__(self, layout: Layout) -> None:
        self.weights = Weights()
        self._state_bytes = 0
        self._owners, (first, *second) = owners(layout.graph), layout.regions
        self._addresses = {
            value: Address("ARENA2", offset - first) if second and offset >= first else Address("ARENA", offset)
            for value, offset in layout.offsets.items()
        }

    def address(self, value: Value) -> Address:
        owner = self._owners.get(value, value)
        return self._addresses[owner] if owner.data is None else self.constant(owner.data)

    def pointer(self, pointer: Pointer) -> Address:
        start, moves = self.address(pointer.value), (("turn", pointer.stride),) if pointer.stride else ()
        return Address(start.area, start.offset + pointer.offset, start.strides + moves)

    def constant(self, array: Array) -> Address:
        return Address("WEIGHTS", self.weights.offset_of(array))

    def add_state(self, state: State) -> Reset:
        address = self._addresses[state.value] = Address("STATE", self._state_bytes)
        self._state_bytes += align(state.value.bytes)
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


class _Names:
    """Numbers the routines of each name in the order of their first use."""

    def __init__(self) -> None:
        self._named: dict[Routine, Routine] = {}
        self._counts: Counter[str] = Counter()

    def of(self, routine: Routine) -> Routine:
        if routine not in self._named:
            self._counts[routine.name] += 1
            self._named[routine] = replace(routine, name=f"{routine.name}_{self._counts[routine.name]}")
        return self._named[routine]
