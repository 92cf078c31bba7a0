"""Place every buffer in one arena, so that no two that are in use together overlap."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

ALIGNMENT = 16


@dataclass(frozen=True)
class Lifetime:
    """A buffer's size, and the first and last call that need it."""

    size: int
    first: int
    last: int
    name: str | None = None  # Of its tensor. A kernel's scratch space has none.

    def meets(self, other: "Lifetime") -> bool:
        return self.first <= other.last and other.first <= self.last


@dataclass(frozen=True)
class Plan:
    offsets: tuple[int, ...]
    size: int


# The best packing is NP-hard, and no one order suits both chains and residual blocks. So each of these is tried.
_ORDERS: tuple[Callable[[Lifetime], int], ...] = (
    lambda buffer: -buffer.size,
    lambda buffer: buffer.first,
    lambda buffer: -buffer.last,
    lambda buffer: -buffer.size * (buffer.last - buffer.first + 1),
)


def align(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


def plan_arena(buffers: Sequence[Lifetime]) -> Plan:
    return min((_first_fit(buffers, order) for order in _ORDERS), key=lambda plan: plan.size)


def _first_fit(buffers: Sequence[Lifetime], order: Callable[[Lifetime], int]) -> Plan:
    spans: dict[int, tuple[int, int]] = {}
    for index, buffer in sorted(enumerate(buffers), key=lambda item: order(item[1])):
        offset = 0
        for start, end in sorted(span for other, span in spans.items() if buffer.meets(buffers[other])):
            if offset + buffer.size <= start:
                break
            offset = max(offset, end)
        spans[index] = (offset, offset + align(buffer.size))
    size = max((end for _, end in spans.values()), default=0)
    return Plan(tuple(spans[index][0] for index in range(len(buffers))), max(size, ALIGNMENT))
