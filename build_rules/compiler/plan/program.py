"""Turn a graph into a list of kernel calls, with the address of every argument. c/ then prints that as C."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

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
class Address:
    """An offset in one of a model's three areas of memory. The generated C has a macro for each area."""

    area: Literal["ARENA", "STATE", "WEIGHTS"]
    offset: int
    stride: int = 0  # The bytes by which it advances in each iteration of a Scan.

    def __str__(self) -> str:
        return f"{self.area}({self.offset}{f' + step * {self.stride}' if self.stride else ''})"


@dataclass(frozen=True)
class Call:
    layer: Layer
    routine: Routine
    arguments: tuple[Address, ...]
    scan: Layer | None  # Consecutive calls with the same Scan form the body of its loop.
    weight_bytes: int

    @property
    def iterations(self) -> int:
        return self.scan.inputs[0].shape[0] if self.scan else 1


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

    buffers = _overwriting(graph, lifetimes(graph, scratch), [kernel for _, _, kernel, _ in built])
    arena = plan_arena(list(buffers.values()))
    memory = _Memory(graph, dict(zip(buffers, arena.offsets, strict=True)))
    resets = tuple(map(memory.add_state, graph.state))
    calls: list[Call] = []
    for now, (layer, scan, kernel, routine) in enumerate(built):
        if scan:
            memory.enter_loop(scan)
        arguments = (
            *map(memory.address, layer.inputs),
            *map(memory.constant, kernel.tables),
            *map(memory.address, (*layer.outputs, *scratch[now])),
        )
        constants = (*kernel.tables, *(value.data for value in layer.inputs if value.data is not None))
        calls.append(Call(layer, routine, arguments, scan, sum(table.nbytes for table in constants)))

    inputs, outputs = (tuple(map(memory.address, values)) for values in (graph.inputs, graph.outputs))
    used = tuple(dict.fromkeys(call.routine for call in calls))
    arena, weights = replace(arena, size=arena.size + memory.state_bytes), bytes(memory.weights.packed)
    lives = tuple(buffers.values())
    return Program(inputs, outputs, used, tuple(calls), resets, arena, memory.state_bytes, weights, lives, isa)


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

    def __init__(self, graph: Graph, in_arena: Mapping[Value, int]) -> None:
        self.weights = Weights()
        self.state_bytes = 0
        self._owners = owners(graph)
        self._addresses = {value: Address("ARENA", offset) for value, offset in in_arena.items()}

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

    def enter_loop(self, layer: Layer) -> None:
        """Give a Scan's item and result their addresses, which advance through its input and output."""
        scan, (source,), (result,) = layer.operator, layer.inputs, layer.outputs
        assert isinstance(scan, Scan)
        for whole, part in ((source, scan.item), (result, scan.result)):
            self._addresses[part] = replace(self.address(whole), stride=part.bytes)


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
