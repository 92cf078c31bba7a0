"""Share a loop's turns among threads."""

from collections.abc import Sequence
from typing import Any

from build_rules.backends.tvm.parallel.machine import Machine
from build_rules.compiler.kernels.kernel import Schedule

# Waking the other cores costs about as much as this many vector operations.
LEAST_SHARED_WORK = 16_384


def spread(schedule: Schedule, loops: Sequence[Any], machine: Machine, work: int) -> None:
    """Run independent, perfectly nested loops in parallel. `work` counts the vector operations of all their turns."""
    if machine.is_gpu:
        schedule.bind(schedule.fuse(*loops), "blockIdx.x")  # The emitter gathers the turns into work-groups.
    elif loops and work >= LEAST_SHARED_WORK:
        schedule.parallel(schedule.fuse(*loops))
