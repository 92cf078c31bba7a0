"""What a schedule needs to know of the processor, and how it divides a loop among the processor's threads."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import tvm
from tvm.target import codegen

from build_rules.base.errors import EdgeError, unknown
from build_rules.compiler.kernels.kernel import Schedule

# Waking the other cores costs about as much as this many vector operations.
LEAST_SHARED_WORK = 16_384


@dataclass(frozen=True)
class Machine:
    lanes: int  # Floats in a vector.
    registers: int  # Vectors that one thread can hold.
    loads_ahead: bool = False  # Whether an iteration loads all its operands first, so that each needs a register.
    least_tiles: int = 1  # With fewer tiles than this, part of the processor is idle.
    is_gpu: bool = False

    def spread(self, schedule: Schedule, loops: Sequence[Any], work: int) -> None:
        """Run independent, perfectly nested loops in parallel. `work` is the number of vector operations in them."""
        if self.is_gpu:
            schedule.bind(schedule.fuse(*loops), "blockIdx.x")  # The host code forms the work-groups.
        elif loops and work >= LEAST_SHARED_WORK:
            schedule.parallel(schedule.fuse(*loops))


# A Midgard core computes on 128-bit registers (Arm's guide "The Midgard Shader Core"). A thread gets 4, 8 or 16, and
# the fewer it takes, the more threads run (Mesa's pan_compute_max_thread_count). The figures below are estimates within
# those limits. They have not been tried on a Mali.
MALI = Machine(lanes=4, registers=10, least_tiles=512, is_gpu=True)


def llvm_target(arch: str, cpu: str) -> Any:
    """`cpu` is LLVM's name, or zig's, which has underscores for the hyphens."""
    triple, name = f"{arch}-linux-gnu", cpu.replace("_", "-")
    if not codegen.llvm_is_valid_cpu(name, triple):
        known = codegen.llvm_get_cpu_archlist(tvm.target.Target({"kind": "llvm", "mtriple": triple}))
        raise EdgeError(unknown(f"{arch} CPU", cpu, map(str, known)), fix="set cpu to a name that LLVM knows")
    return tvm.target.Target({"kind": "llvm", "mtriple": triple, "mcpu": name})


def cpu_machine(target: Any) -> Machine:
    if str(target.attrs["mtriple"]).startswith("aarch64"):
        return Machine(lanes=4, registers=30, loads_ahead=True)  # Given all 32, LLVM spills on the Cortex-A53.
    for feature, machine in (("avx512f", Machine(16, 32)), ("avx", Machine(8, 16))):
        if codegen.target_has_features(feature, target):
            return machine
    return Machine(lanes=4, registers=16)
