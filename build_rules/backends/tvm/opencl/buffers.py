"""Give each tensor a buffer on the GPU. There is no arena: OpenCL leaves the use of overlapping parts undefined."""

from collections.abc import Mapping
from dataclasses import dataclass

from build_rules.backends.tvm.parallel.plan import Plan
from build_rules.backends.tvm.parallel.storage import aligned, pack_constants
from build_rules.compiler.graph import Value
from build_rules.compiler.lifetimes import Lifetime


@dataclass(frozen=True)
class Buffer:
    bytes: int
    weights: int | None = None  # For a constant, where its bytes start among the weights.


@dataclass(frozen=True)
class Buffers:
    all: list[Buffer]
    index: dict[Value, int]
    weights: bytes


def assign_buffers(plan: Plan, lives: Mapping[Value, Lifetime]) -> Buffers:
    """Tensors that are never needed at the same time share a buffer. The largest go first, so no buffer has to grow."""
    buffers: list[Buffer] = []
    index: dict[Value, int] = {}
    for value, life in sorted(lives.items(), key=lambda item: -item[1].size):
        taken = {at for other, at in index.items() if life.meets(lives[other])}
        index[value] = next(at for at in range(len(buffers) + 1) if at not in taken)
        if index[value] == len(buffers):
            buffers.append(Buffer(life.size))

    offsets, weights = pack_constants(plan)
    holding: dict[int, int] = {}
    for value, offset in offsets.items():
        if offset not in holding:
            holding[offset] = len(buffers)
            buffers.append(Buffer(aligned(value.bytes), offset))
        index[value] = holding[offset]
    return Buffers(buffers, index, weights)
