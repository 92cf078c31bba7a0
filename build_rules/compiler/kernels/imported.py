"""A schedule for any kernel that TVM has defined. Its aim is to keep whole temporary tensors out of the arena."""

from contextlib import suppress
from typing import Any

from tvm import s_tir, tirx

from build_rules.compiler.graph import Imported, Layer
from build_rules.compiler.kernels.kernel import Kernel, Schedule


def imported(operator: Imported, layer: Layer, isa: str) -> Kernel:
    schedule = s_tir.Schedule(operator.function, error_render_level="none")
    # TVM checks each step, and refuses one that would change the result. The kernel is then merely less tidy.
    for step in (_inline, _finish_in_place, _hoist_start):
        for block in _blocks(schedule):
            with suppress(s_tir.ScheduleError):
                step(schedule, block)
    return Kernel(operator.name, schedule.mod["main"])


def _blocks(schedule: Schedule) -> list[Any]:
    if not isinstance(schedule.mod["main"].body, s_tir.SBlockRealize):
        return []
    return list(schedule.get_child_blocks(schedule.get_sblock("root")))


def _inline(schedule: Schedule, block: Any) -> None:
    """Compute a stage where it is used, unless two stages use it."""
    if len(schedule.get_consumers(block)) == 1:
        schedule.compute_inline(block)


def _finish_in_place(schedule: Schedule, block: Any) -> None:
    """Use each result of a reduction as soon as it is complete."""
    consumers = schedule.get_consumers(block)
    kept, reduced = _loops(schedule, block)
    if kept and reduced and len(consumers) == 1 and not _loops(schedule, consumers[0])[1]:
        schedule.reverse_compute_at(consumers[0], kept[-1], preserve_unit_loops=True)


def _hoist_start(schedule: Schedule, block: Any) -> None:
    """Set a reduction's first value before its loop, instead of testing for the first turn."""
    if reduced := _loops(schedule, block)[1]:
        schedule.decompose_reduction(block, reduced[0])


def _loops(schedule: Schedule, block: Any) -> tuple[list[Any], list[Any]]:
    """A block's outer loops, and the inner ones over which it reduces."""
    loops = list(schedule.get_loops(block))
    kept = len(loops) - sum(axis.iter_type == tirx.IterVar.CommReduce for axis in schedule.get(block).iter_vars)
    return loops[:kept], loops[kept:]
