"""The schedule for any kernel that TVM has defined. It keeps temporary tensors out of the arena where it can."""

from contextlib import suppress
from typing import Any

from tvm import s_tir, tirx

from build_rules.compiler.graph import Imported, Layer
from build_rules.compiler.isa import Isa
from build_rules.compiler.kernels.kernel import Kernel, Schedule
from build_rules.compiler.kernels.loops import stages_of


def imported(operator: Imported, layer: Layer, isa: Isa) -> Kernel:
    schedule = s_tir.Schedule(operator.function, error_render_level="none")
    # If TVM refuses a transformation, the kernel is still correct. It only needs more scratch space or more time.
    for transform in (_inline, _finish_in_place, _hoist_start):
        for block in _blocks(schedule):
            with suppress(s_tir.ScheduleError):
                transform(schedule, block)
    return Kernel(operator.name, schedule.mod["main"])


def _blocks(schedule: Schedule) -> list[Any]:
    body = schedule.mod["main"].body
    if not isinstance(body, s_tir.SBlockRealize) or body.block.name_hint != "root":  # A hand-made kernel.
        return []
    return stages_of(schedule)


def _inline(schedule: Schedule, block: Any) -> None:
    """Compute a stage where it is used, unless two stages use it."""
    if len(schedule.get_consumers(block)) == 1:
        schedule.compute_inline(block)


def _finish_in_place(schedule: Schedule, block: Any) -> None:
    """Use each result of a reduction as soon as it is complete."""
    consumers = schedule.get_consumers(block)
    kept, reduced = _loops(schedule, block)
    if not (kept and reduced and len(consumers) == 1) or _loops(schedule, consumers[0])[1]:
        return
    if _reads_one_result_each(schedule.get(consumers[0]), schedule.get(block)):
        schedule.reverse_compute_at(consumers[0], kept[-1], preserve_unit_loops=True)


def _reads_one_result_each(consumer: Any, reduction: Any) -> bool:
    """Whether each element of the consumer reads one result, along axes that are as long in both stages.

    TVM does not check this. It runs a moved stage only at the indices that the reduction covers, so a stage that pads
    or concatenates the results would leave the rest of its output unwritten.
    """
    lengths = {axis.var.__chandle__(): int(axis.dom.extent) for axis in consumer.iter_vars}
    results = [write.source for write in reduction.writes]
    found = set()
    for read in (read for read in consumer.reads if any(map(read.source.same_as, results))):
        axes = []
        for span, length in zip(read.region, map(int, read.source.shape), strict=True):
            if length == 1 and isinstance(span.min, tirx.IntImm):  # The consumer broadcasts along this axis.
                continue
            axes.append(span.min.__chandle__())
            reads_one = isinstance(span.extent, tirx.IntImm) and int(span.extent) == 1
            if not reads_one or lengths.get(axes[-1]) != length or axes.count(axes[-1]) > 1:
                return False
        found.add(tuple(axes))
    return len(found) == 1


def _hoist_start(schedule: Schedule, block: Any) -> None:
    """Set a reduction's first value before its loop, instead of testing for the first iteration."""
    if reduced := _loops(schedule, block)[1]:
        schedule.decompose_reduction(block, reduced[0])


def _loops(schedule: Schedule, block: Any) -> tuple[list[Any], list[Any]]:
    """Return a block's outer loops, and the inner loops over which it reduces."""
    loops = list(schedule.get_loops(block))
    kept = len(loops) - sum(axis.iter_type == tirx.IterVar.CommReduce for axis in schedule.get(block).iter_vars)
    return loops[:kept], loops[kept:]
