"""Divide the outer loops of the C convolutions and dense layers, and of NEON's adds and lookups, among threads.

Those loops run over the output, and each sum is finished within one iteration. So threads do not change the result.
A banded kernel's iterations share their scratch space, so an ISA for Linux must not have `micro_kernels`.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import tvm
import tvm_ffi
from tvm import tirx

from build_rules.backends.tvm.parallel.machine import LEAST_SHARED_WORK
from build_rules.compiler.graph import Add, Conv, Lookup
from build_rules.compiler.kernels.loops import nodes_in
from build_rules.compiler.kernels.lower import Routine, buffer_bytes
from build_rules.compiler.macs import multiply_accumulates
from build_rules.compiler.plan.program import Call, Program

_LANES = 4
_PRODUCTS_FOR_AN_ELEMENT = 8  # Of an add or a lookup: they take about as long.
_MOST_STACK_BYTES = 128 << 10  # Each thread keeps the kernel's scratch buffers on its own stack.
_CACHE_LINE = 64


@dataclass(frozen=True)
class Shared:
    """`part` runs a span of the kernel's iterations. Its last parameter holds the first one, and how many."""

    name: str
    part: Routine
    iterations: int
    grain: int  # A thread takes a multiple of this many iterations.


def share(program: Program) -> tuple[Program, list[Shared]]:
    """The calls keep their names. templates/sharing.c.j2 defines each as a function that starts the threads."""
    users = {call.routine: call for call in program.calls}
    shared = {routine: found for routine, call in users.items() if (found := _shared(call))}
    calls = (
        replace(call, arguments=call.arguments[: len(call.routine.function.params)]) if call.routine in shared else call
        for call in program.calls
    )
    routines = (shared[routine].part if routine in shared else routine for routine in program.routines)
    return replace(program, calls=tuple(calls), routines=tuple(routines)), list(shared.values())


def _shared(call: Call) -> Shared | None:
    routine, operator = call.routine, call.layer.operator
    calls_micro_kernel = any(function.writes for function in routine.c_functions)
    work = multiply_accumulates(call.layer)
    if calls_micro_kernel and isinstance(operator, Add | Lookup):
        work = _PRODUCTS_FOR_AN_ELEMENT * call.layer.outputs[0].elements
    if work < LEAST_SHARED_WORK * _LANES or routine.shared:
        return None
    if sum(map(buffer_bytes, routine.scratch)) > _MOST_STACK_BYTES:
        return None
    *views, nest = getattr(routine.function.body, "seq", [routine.function.body])
    # A buffer or a stage outside the loops would be common to all their iterations.
    if not all(isinstance(view, tirx.DeclBuffer) for view in views):
        return None
    loops = []
    while isinstance(nest, tirx.For) and isinstance(nest.extent, tirx.IntImm):
        loops.append(nest)
        nest = nest.body
    iterations = math.prod(int(loop.extent) for loop in loops)
    # One iteration of a plain depthwise kernel is a channel. Cores that write adjacent bytes contend for a cache line.
    interleaved = isinstance(operator, Conv) and routine.name.startswith("depthwise") and not operator.channels_first
    grain = _CACHE_LINE if interleaved and not calls_micro_kernel else 1
    if iterations <= grain or _reads_what_it_writes(nest, views):
        return None

    span = tirx.decl_buffer((2,), "int32", "span")
    body = tirx.SeqStmt([*views, _one_loop(loops, span)])
    function = tirx.PrimFunc([*routine.function.params, span], body, attrs=routine.function.attrs)
    part = Routine(f"{routine.name}_part", function, scratch=(), c_functions=routine.c_functions)
    return Shared(routine.name, part, iterations, grain)


def _reads_what_it_writes(body: Any, views: Sequence[Any]) -> bool:
    """Whether one iteration could depend on another, as it would if a sum were kept in the output."""
    read = [load.source for load in nodes_in(body, tvm.ir.TensorLoad)]
    written = [store.buffer for store in nodes_in(body, tirx.BufferStore)]
    return any(all(any(map(view.buffer.same_as, used)) for used in (read, written)) for view in views)


def _one_loop(loops: Sequence[Any], span: Any) -> Any:
    iteration, counters, inner = tvm.ir.Var("iteration", "int32"), [], 1
    for loop in reversed(loops):
        count = tirx.truncmod(tirx.truncdiv(iteration, inner), loop.extent)
        counters.append((loop.loop_var, loop.min + count))
        inner *= int(loop.extent)

    def counter(variable: Any) -> Any:
        return next((value for old, value in counters if old.same_as(variable)), variable)

    body = tvm_ffi.structural_map(loops[-1].body, [(tvm.ir.Var, counter)])
    return tirx.For(iteration, span[0], span[1], tirx.ForKind.SERIAL, body)
