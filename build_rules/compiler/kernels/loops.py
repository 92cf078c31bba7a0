"""Functions on TVM's loops and expressions that several kernels use."""

from collections.abc import Callable, Sequence, Sized
from typing import Any

import tvm
import tvm_ffi
from tvm import s_tir, te

from build_rules.compiler.kernels.kernel import Expr, Schedule, Tensor
from build_rules.compiler.kernels.tiling import largest_divisor

Loop = Any

COUNTER_NAME = "counter_name"  # The annotation of a loop that `name_loops` sets.


def compute(shape: Sequence[int], element: Callable[..., Expr], name: str, axes: Sequence[str]) -> Tensor:
    """`te.compute` for a function of `*axes`. Their names become those of the loop counters."""
    return te.compute(tuple(shape), element, name, varargs_names=list(axes))


def counters(axes: Sized) -> list[str]:
    """Names for axes that have no meaning of their own. The emitted code calls them i, j, k and so on."""
    return [f"i{axis}" for axis in range(len(axes))]


def unroll_by(schedule: Schedule, loop: Loop, factor: int) -> Loop:
    """Unroll a loop by a factor, and return the outer loop that remains."""
    outer, inner = schedule.split(loop, [None, factor])
    schedule.unroll(inner)
    return outer


def unrolled(tensors: list[Tensor]) -> Any:
    """A PrimFunc whose last tensor costs about as little as its loop counter, so its loop is unrolled by up to 4."""
    schedule = s_tir.Schedule(te.create_prim_func(tensors))
    loop = schedule.get_loops(schedule.get_sblock(tensors[-1].name))[-1]
    unroll_by(schedule, loop, largest_divisor(int(schedule.get(loop).extent), 4))
    return schedule.mod["main"]


def nodes_in(root: Any, kind: type) -> list[Any]:
    """All the nodes of one kind in an expression or a statement."""
    found: list[Any] = []
    tvm_ffi.structural_walk(root, [(kind, found.append)])
    return found


def mentions(node: Any, variable: Any) -> bool:
    """Whether a variable appears in an expression or a statement."""
    return any(map(variable.same_as, nodes_in(node, tvm.ir.Var)))


def name_loops(schedule: Schedule, **loops: Loop) -> None:
    """Set the name of each loop's counter in the generated C. A named loop can no longer be split."""
    for name, loop in loops.items():
        schedule.annotate(loop, COUNTER_NAME, name)


def stages_of(schedule: Schedule) -> list[Any]:
    return list(schedule.get_child_blocks(schedule.get_sblock("root")))


def store_channels_last(schedule: Schedule, image: Any) -> None:
    """Change a buffer's layout from NCHW to NHWC, in all the stages that use it."""
    for block in stages_of(schedule):
        stage = schedule.get(block)
        if any(image.same_as(region.source) for region in (*stage.reads, *stage.writes)):
            schedule.transform_layout(block, image, lambda n, c, h, w: (n, h, w, c))
            return
