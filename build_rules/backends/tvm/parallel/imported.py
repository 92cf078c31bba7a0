"""A schedule for any kernel that TVM has defined: compute each result in memory order, on all threads."""

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import tvm_ffi
from tvm import s_tir, tirx

from build_rules.backends.tvm.parallel.exponential import inline_exponentials
from build_rules.backends.tvm.parallel.machine import Machine
from build_rules.compiler.kernels.kernel import Schedule
from build_rules.compiler.kernels.loops import mentions, stages_of, store_channels_last

_LEAST_TASKS = 48  # Outer loops are fused until they have this many iterations. The inner loops stay simple.


def is_regular(function: Any) -> bool:
    """Whether each stage is a nest of loops around a formula, with no control flow of its own."""
    if not isinstance(function.body, s_tir.SBlockRealize):
        return False
    body = function.body.block.body
    for stage in body.seq if isinstance(body, tirx.SeqStmt) else [body]:
        loops = 0
        while isinstance(stage, tirx.For):
            stage, loops = stage.body, loops + 1
        if not isinstance(stage, s_tir.SBlockRealize) or stage.block.match_buffers:
            return False
        axes = stage.block.iter_vars
        if not axes or loops not in (0, len(axes)) or any(axis.iter_type == tirx.IterVar.Opaque for axis in axes):
            return False
    return True


def imported(function: Any, moved: Sequence[bool], machine: Machine) -> Any:
    """`moved` says which parameters are stored with their channels last. An irregular kernel keeps its own loops."""
    schedule = s_tir.Schedule(function, error_render_level="none")
    if not is_regular(function):
        return function.with_body(tvm_ffi.structural_map(function.body, [(tirx.AttrStmt, _without_marker)]))
    # TVM refuses a transformation that would change the result. The kernel is then only slower.
    for block in stages_of(schedule):
        with suppress(s_tir.ScheduleError):
            if len(schedule.get_consumers(block)) == 1:
                schedule.compute_inline(block)
    if any(moved):
        _move_channels(schedule, moved)
    for block in stages_of(schedule):
        _walk_in_order(schedule, block, machine)
    return schedule.mod["main"] if machine.is_gpu else inline_exponentials(schedule.mod["main"])


def _without_marker(attribute: Any) -> Any:
    """TVM wraps its hand-made kernels in a pragma that means nothing, and then warns that it does not know it."""
    return attribute.body if attribute.attr_key == "pragma_scope" else attribute


def _move_channels(schedule: Schedule, moved: Sequence[bool]) -> None:
    """Store the `moved` parameters, and the kernel's temporary images, with their channels last."""
    function = schedule.mod["main"]
    pending = [buffer for buffer, is_moved in zip(function.params, moved, strict=True) if is_moved]
    pending += [buffer for buffer in function.body.block.alloc_buffers if len(buffer.shape) == 4]
    for buffer in pending:
        store_channels_last(schedule, buffer)


def _walk_in_order(schedule: Schedule, block: Any, machine: Machine) -> None:
    stage, loops = schedule.get(block), list(schedule.get_loops(block))
    axes = list(zip(stage.iter_vars, loops, strict=False))
    stored = [span.min for span in stage.writes[0].region]

    def rank(axis: Any) -> int:
        return next((at for at, index in enumerate(stored) if mentions(index, axis.var)), -1)

    def iterations(loops: Sequence[Any]) -> int:
        return math.prod(int(schedule.get(loop).extent) for loop in loops)

    spatial = sorted((pair for pair in axes if pair[0].iter_type == tirx.IterVar.DataPar), key=lambda p: rank(p[0]))
    reduced = [loop for axis, loop in axes if axis.iter_type != tirx.IterVar.DataPar]
    outer, inner = [loop for _, loop in spatial], []
    if spatial and not machine.is_gpu:
        # LLVM vectorises the innermost loop. A reduction goes outside it, if its operands lie along that loop.
        last = spatial[-1][0].var
        if not reduced or any(read.region and mentions(read.region[-1].min, last) for read in stage.reads):
            inner.append(outer.pop())
    work = iterations(loops) * 4 // machine.lanes
    if loops:
        schedule.reorder(*outer, *reduced, *inner)
    if machine.is_gpu:
        outer = outer or [schedule.add_unit_loop(reduced[0] if reduced else block)]
    else:
        while iterations(outer[:-1]) >= _LEAST_TASKS:
            outer.pop()
    if machine.is_gpu or iterations(outer) > 1:
        machine.spread(schedule, outer, work)
    if reduced and stage.init is not None:
        schedule.decompose_reduction(block, reduced[0])
