"""Give the tensors and the scratch space of a plan their offsets, in one or two regions of RAM."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from build_rules.compiler.graph import Chain, Graph, Value
from build_rules.compiler.passes.chains import with_chains
from build_rules.compiler.plan.arena import ALIGNMENT, Lifetime, align, plan_arena
from build_rules.compiler.plan.lifetimes import lifetimes
from build_rules.compiler.plan.ways import Way


@dataclass(frozen=True)
class Layout:
    graph: Graph  # With its chains.
    ways: Sequence[Way]  # One for each of its calls.
    buffers: dict[Value, Lifetime]
    offsets: dict[Value, int]  # Those in the second arena count on from the end of the first.
    regions: tuple[int, ...]  # The bytes of the arena, and of the second arena if there is one.
    state_bytes: int  # At the end of the first arena, and counted in its size.

    @property
    def cycles(self) -> float:
        return sum(way.cycles for way in self.ways)

    def fits(self, room: Sequence[int]) -> bool:
        return all(size <= free for size, free in zip(self.regions, room, strict=False))


def state_bytes_of(graph: Graph) -> int:
    return sum(align(each.value.bytes) for each in graph.state)


def lay_out(graph: Graph, ways: Sequence[Way], room: Sequence[int]) -> Layout:
    """A second region of `room` is used only if the first is too small. The result may still not fit."""
    works, peak = tuple(way.work() for way in ways), max((way.peak for way in ways), default=0)
    if chains := [work.layer for work in works if isinstance(work.layer.operator, Chain)]:
        graph = with_chains(graph, chains)
    buffers = lifetimes(graph, {at: work.workspace for at, work in enumerate(works)})
    index = {value: at for at, value in enumerate(buffers)}
    for way in ways:
        for earlier, later in pairwise(way.work().overlay):
            is_needed = way.peak + min(earlier.bytes, later.bytes) > peak
            buffers[later] = replace(buffers[later], over=index[earlier], must_overwrite=is_needed)

    lives, state = list(buffers.values()), state_bytes_of(graph)
    plan = plan_arena(lives)
    # With at least its estimated peak, a plan is found again when it is given just the room that it takes.
    offsets, regions = plan.offsets, [max(plan.size, align(peak)) + state]
    if len(room) > 1 and regions[0] > room[0]:
        barrier = max(room[0] - state, ALIGNMENT) // ALIGNMENT * ALIGNMENT
        plan = plan_arena(lives, barrier)
        ends = (at + align(life.size) for at, life in zip(plan.offsets, lives, strict=True) if at < barrier)
        first = max((ALIGNMENT, *ends)) + state
        offsets = tuple(at if at < barrier else at - barrier + first for at in plan.offsets)
        regions = [first, max(plan.size - barrier, align(peak) + state - first, ALIGNMENT)]
    return Layout(graph, ways, buffers, dict(zip(buffers, offsets, strict=True)), tuple(regions), state)
