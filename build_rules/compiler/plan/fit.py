"""Choose the fastest plan that fits the room, or the smallest plan.

A plan is one way to run each stretch of the model's calls. For a limit on the bytes in use, dynamic programming finds
the fastest. Its buffers may not pack tightly, so the limit is then lowered until they fit. The sequence of plans does
not depend on where it starts, so a plan stays the choice for as long as it fits.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import takewhile

from build_rules.compiler.graph import Graph
from build_rules.compiler.isa import isa_named
from build_rules.compiler.passes.channels_last import channels_last
from build_rules.compiler.passes.table import run_passes
from build_rules.compiler.plan.alone import Alone
from build_rules.compiler.plan.arena import align
from build_rules.compiler.plan.built import Builder
from build_rules.compiler.plan.chained import MOST_LAYERS, Chained
from build_rules.compiler.plan.layout import Layout, lay_out, state_bytes_of
from build_rules.compiler.plan.schedules import Schedule
from build_rules.compiler.plan.ways import Way
from build_rules.project.schema import Preference

_NEAR_THE_PEAK = 0.99
_WORTH_A_SECOND_REGION = 1.02  # A plan for the first region alone is taken, unless it is slower than this.


@dataclass(frozen=True)
class Footprint:
    regions: tuple[int, ...]  # The bytes of the arena, and of the second arena if there is one.
    peak_layers: tuple[str, ...]
    cycles: float  # A rough estimate, for comparing two plans of one model.


def footprint(
    graph: Graph,
    isa_name: str,
    prefer: Preference = "speed",
    schedules: Mapping[str, Schedule] = {},
    room: Sequence[int] = (),
) -> Footprint:
    layout = fitted(graph, isa_name, prefer, schedules, room)
    highest = _peak(layout.ways)
    at_peak = tuple(way.work().layer.name for way in layout.ways if way.peak >= _NEAR_THE_PEAK * highest)
    return Footprint(layout.regions, at_peak, layout.cycles)


def fitted(
    graph: Graph, isa_name: str, prefer: Preference, schedules: Mapping[str, Schedule], room: Sequence[int]
) -> Layout:
    """`room` has the free bytes of one or two regions, or is empty for no limit. If no plan fits, take the smallest."""
    builder = Builder(isa_named(isa_name))
    graph = run_passes(graph, builder.isa, prefer)
    alone = Alone(graph, builder, prefer, schedules)
    fastest = lay_out(graph, alone.defaults, room)
    if prefer != "ram" and fastest.fits(room):
        return fastest
    planners = [_Planner(alone)]
    if turned := channels_last(graph):
        planners.append(_Planner(Alone(turned, builder, prefer, schedules)))

    def within(regions: Sequence[int]) -> Layout | None:
        layouts = filter(None, (planner.fastest(regions) for planner in planners))
        return min(layouts, key=lambda layout: layout.cycles, default=None)

    @cache
    def smallest() -> Layout:
        layouts = (fastest, *(planner.smallest(room) for planner in planners))
        return min(layouts, key=lambda layout: (sum(layout.regions), layout.cycles))

    if prefer == "ram" and smallest().fits(room):
        return smallest()
    if len(room) > 1 and (found := within(room[:1])) and found.cycles <= _WORTH_A_SECOND_REGION * fastest.cycles:
        return found
    return within(room) or smallest()


class _Planner:
    def __init__(self, alone: Alone) -> None:
        self._alone, self._chained, self._state = alone, Chained(alone), state_bytes_of(alone.graph)

    def fastest(self, room: Sequence[int]) -> Layout | None:
        layouts = (lay_out(self._alone.graph, ways, room) for ways in self._plans(sum(room) - self._state, max(room)))
        return next((layout for layout in layouts if layout.fits(room)), None)

    def smallest(self, room: Sequence[int]) -> Layout:
        ways, too_little = self._alone.defaults, 0
        while too_little + 1 < _peak(ways):
            limit = (too_little + _peak(ways)) // 2
            if found := self._plan(limit, limit):
                ways = found
            else:
                too_little = limit
        # A plan with a higher peak may pack better.
        (size,) = lay_out(self._alone.graph, ways, ()).regions
        for other in self._plans(size - self._state, size):
            if (packed := lay_out(self._alone.graph, other, ()).regions[0]) < size:
                ways, size = other, packed
        return lay_out(self._alone.graph, ways, room)

    def _plans(self, limit: int, largest: int) -> Iterator[list[Way]]:
        while ways := self._plan(limit, largest):
            yield ways
            limit = _peak(ways) - 1

    def _plan(self, limit: int, largest: int) -> list[Way]:
        """The fastest ways with at most `limit` bytes in use and no tensor above `largest`. Empty if there are none."""
        alone, count = self._alone, len(self._alone.calls)
        too_large = [life for life in alone.lives.values() if align(life.size) > largest]
        if any(align(value.bytes) > largest for value in alone.graph.inputs):
            return []
        best: dict[int, tuple[float, list[Way]]] = {0: (0, [])}
        for start in (start for start in range(count) if start in best):
            cycles, earlier = best[start]
            for way in self._ways_from(start, limit, min(limit, largest)):
                stop = way.calls.stop
                if not any(x.first < stop <= x.last for x in too_large) and (
                    stop not in best or cycles + way.cycles < best[stop][0]
                ):
                    best[stop] = cycles + way.cycles, [*earlier, way]
        return best[count][1] if count in best else []

    def _ways_from(self, start: int, limit: int, roomy: int) -> Iterator[Way]:
        """Layers whose defaults need at most `roomy` bytes join a chain only for another's sake."""
        if way := self._alone.fastest(start, limit):
            yield way
        reachable = range(start, min(start + MOST_LAYERS, len(self._alone.calls)))
        crowded = next((at for at in reachable if self._alone.defaults[at].peak > roomy), None)
        for last in takewhile(self._chained.can_join, reachable) if crowded is not None else ():
            if last >= (crowded or 0) and (way := self._chained.fastest(range(start, last + 1), limit)):
                yield way


def _peak(ways: Sequence[Way]) -> int:
    return max((way.peak for way in ways), default=0)
