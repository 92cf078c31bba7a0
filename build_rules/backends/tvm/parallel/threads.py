"""Divide a loop's iterations among threads."""

from collections.abc import Sequence
from typing import Any

from build_rules.backends.tvm.parallel.machine import Machine
from build_rules.compiler.kernels.kernel import Schedule

# Waking the other cores costs about as much as this many vector operations.
LEAST_SHARED_WORK = 16_384


def spread(schedule: Schedule, loops: Sequence[Any], machine: Machine, work: int) -> None:
    """Run independent, perfectly nested loops in parallel. `work` is the total number of vector operations in them."""
    if machine.is_gpu:
        schedule.bind(schedule.fuse(*loops), "blockIdx.x")  # The host code forms the work-groups.
    elif loops and work >= LEAST_SHARED_WORK:
        schedule.parallel(schedule.fuse(*loops))
