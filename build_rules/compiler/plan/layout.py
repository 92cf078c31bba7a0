"""Give the tensors and the scratch space of a plan their offsets, in one or two regions of RAM."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise

from build_rules.compiler.graph import Chain, Graph, Value
from build_rules.compiler.isa import Isa
from build_rules.compiler.lifetimes import ALIGNMENT, Lifetime, align, lifetimes
from build_rules.compiler.passes.chains import with_chains
from build_rules.compiler.plan.alone import Alone
from build_rules.compiler.plan.arena import plan_arena
from build_rules.compiler.plan.ways import Way, peak_of

_NEAR_THE_PEAK = 0.99


@dataclass(frozen=True)
class Layout:
    """A plan with its offsets. Two of one model are equal if they take the same RAM and time."""

    regions: tuple[int, ...]  # The bytes of the arena, and of the second arena if there is one.
    cycles: float  # A rough estimate.
    isa: Isa = field(compare=False)
    graph: Graph = field(compare=False)  # With its chains.
    ways: Sequence[Way] = field(compare=False)  # One for each of its calls.
    buffers: dict[Value, Lifetime] = field(compare=False)
    offsets: dict[Value, int] = field(compare=False)  # Those in the second arena count on from the end of the first.

    @property
    def peak_layers(self) -> list[str]:
        least = _NEAR_THE_PEAK * peak_of(self.ways)
        return [way.work().layer.name for way in self.ways if way.peak >= least]

    def fits(self, room: Sequence[int]) -> bool:
        return all(size <= free for size, free in zip(self.regions, room, strict=False))


def state_bytes_of(graph: Graph) -> int:
    """The state lies at the end of the first arena, and counts in its size."""
    return sum(align(each.value.bytes) for each in graph.state)


def lay_out(alone: Alone, ways: Sequence[Way], room: Sequence[int]) -> Layout:
    """A second region of `room` is used only if the first is too small. The result may still not fit."""
    graph, works, peak = alone.graph, tuple(way.work() for way in ways), peak_of(ways)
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
    # The size is at least the estimated peak. A search within exactly that size then finds this plan again.
    offsets, regions = plan.offsets, [max(plan.size, align(peak)) + state]
    if len(room) > 1 and regions[0] > room[0]:
        barrier = max(room[0] - state, ALIGNMENT) // ALIGNMENT * ALIGNMENT
        plan = plan_arena(lives, barrier)
        ends = (at + align(life.size) for at, life in zip(plan.offsets, lives, strict=True) if at < barrier)
        first = max((ALIGNMENT, *ends)) + state
        offsets = tuple(at if at < barrier else at - barrier + first for at in plan.offsets)
        regions = [first, max(plan.size - barrier, align(peak) + state - first, ALIGNMENT)]
    cycles = sum(way.cycles for way in ways)
    return Layout(
        tuple(regions), cycles, alone.builder.isa, graph, ways, buffers, dict(zip(buffers, offsets, strict=True))
    )
