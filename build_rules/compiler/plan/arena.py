"""Give every buffer an offset in one arena, so that buffers which are in use at the same time do not overlap."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from build_rules.compiler.lifetimes import ALIGNMENT, Lifetime, align


@dataclass(frozen=True)
class Plan:
    offsets: tuple[int, ...]
    size: int


# Finding the best packing is NP-hard, and no single order suits both chains and residual blocks. So all are tried.
_ORDERS: tuple[Callable[[Lifetime], int], ...] = (
    lambda buffer: -buffer.size,
    lambda buffer: buffer.first,
    lambda buffer: -buffer.last,
    lambda buffer: -buffer.size * (buffer.last - buffer.first + 1),
)


def plan_arena(buffers: Sequence[Lifetime], barrier: int | None = None) -> Plan:
    """A buffer shares the offset of the one that it may overwrite, unless sharing makes the arena larger.

    No buffer lies across the offset `barrier`.
    """
    possible = {buffer.over: index for index, buffer in enumerate(buffers) if buffer.over is not None}
    needed = {earlier: index for earlier, index in possible.items() if buffers[index].must_overwrite}
    groupings = dict.fromkeys(_groups(len(buffers), overwriter) for overwriter in ({}, possible, needed))
    neighbours = _neighbours(buffers)
    plans = (_first_fit(buffers, neighbours, groups, order, barrier) for groups in groupings for order in _ORDERS)
    return min(plans, key=lambda plan: plan.size)


def _groups(count: int, overwriter: Mapping[int, int]) -> tuple[tuple[int, ...], ...]:
    """In a group, each buffer overwrites the one before it."""
    groups = [[index] for index in sorted(set(range(count)).difference(overwriter.values()))]
    for group in groups:
        while group[-1] in overwriter:
            group.append(overwriter[group[-1]])
    return tuple(map(tuple, groups))


def _neighbours(buffers: Sequence[Lifetime]) -> list[list[int]]:
    """For each buffer, those that are in use at the same time. One sweep finds them without trying every pair."""
    found: list[list[int]] = [[] for _ in buffers]
    live: list[int] = []
    for index in sorted(range(len(buffers)), key=lambda index: buffers[index].first):
        live = [other for other in live if buffers[other].meets(buffers[index])]
        found[index] += live
        for other in live:
            found[other].append(index)
        live.append(index)
    return found


def _first_fit(
    buffers: Sequence[Lifetime],
    neighbours: Sequence[Sequence[int]],
    groups: Sequence[Sequence[int]],
    order: Callable[[Lifetime], int],
    barrier: int | None,
) -> Plan:
    """Put each group at the lowest free offset."""

    def outline(group: Sequence[int]) -> Lifetime:
        return Lifetime(max(buffers[index].size for index in group), buffers[group[0]].first, buffers[group[-1]].last)

    spans: dict[int, tuple[int, int]] = {}
    for group in sorted(groups, key=lambda group: order(outline(group))):
        barred = [
            (spans[other][0] - buffers[index].size, spans[other][1])
            for index in group
            for other in neighbours[index]
            if other in spans
        ]
        barred += [] if barrier is None else [(barrier - outline(group).size, barrier)]
        offset = 0
        for latest, end in sorted(barred):
            if offset <= latest:
                break
            offset = max(offset, end)
        spans |= {index: (offset, offset + align(buffers[index].size)) for index in group}
    size = max((end for _, end in spans.values()), default=0)
    return Plan(tuple(spans[index][0] for index in range(len(buffers))), max(size, ALIGNMENT))
