"""Choose the fastest plan that fits the room, or the smallest plan.

A plan is one way to run each stretch of the model's calls. For a limit on the bytes in use, dynamic programming finds
the fastest. Its buffers may not pack tightly, so the limit is then lowered until they fit. The sequence of plans does
not depend on where it starts, so a plan stays the choice for as long as it fits.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import takewhile

from build_rules.compiler.graph import Graph
from build_rules.compiler.isa import isa_named
from build_rules.compiler.lifetimes import align
from build_rules.compiler.passes.channels_last import with_channels_last
from build_rules.compiler.passes.table import run_passes
from build_rules.compiler.plan.alone import Alone
from build_rules.compiler.plan.built import Builder
from build_rules.compiler.plan.chained import MOST_LAYERS, Chained
from build_rules.compiler.plan.layout import Layout, lay_out, state_bytes_of
from build_rules.compiler.plan.schedules import Schedule
from build_rules.compiler.plan.ways import Way, peak_of
from build_rules.project.schema import Preference


class Fitter:
    """Plans one model for any room. It keeps the kernels and the estimates, so a further room costs little."""

    def __init__(
        self,
        graph: Graph,
        isa_name: str,
        prefer: Preference = "speed",
        schedules: Mapping[str, Schedule] = {},
        *,
        chains: bool = True,
    ) -> None:
        builder, self._chains = Builder(isa_named(isa_name)), chains
        self._alone = Alone(run_passes(graph, builder.isa, prefer), builder, prefer, schedules)
        self._schedules, self._known = schedules, dict[tuple[int, ...], Layout]()

    def within(self, *room: int) -> Layout:
        """The fastest plan for the free bytes of one or two regions, or for no limit. If none fits, the smallest."""
        if room not in self._known:
            first = self._smallest if self._alone.prefer == "ram" else self._default
            layout = lay_out(*first, room)
            if not layout.fits(room):
                fitting = filter(None, (planner.fastest(room) for planner in self.planners))
                layout = min(fitting, key=lambda each: each.cycles, default=None) or lay_out(*self._smallest, room)
            self._known[room] = layout
        return self._known[room]

    @cached_property
    def planners(self) -> list["Planner"]:
        """The last has the graph in which the most layers can form chains."""
        alone, moved = self._alone, with_channels_last(self._alone.graph) if self._chains else None
        others = [Alone(moved, alone.builder, alone.prefer, self._schedules)] if moved else []
        return [Planner(each, chains=self._chains) for each in (alone, *others)]

    @property
    def _default(self) -> tuple[Alone, list[Way]]:
        return self._alone, self._alone.defaults

    @cached_property
    def _smallest(self) -> tuple[Alone, list[Way]]:
        def rank(plan: tuple[Alone, list[Way]]) -> tuple[tuple[int, ...], float]:
            layout = lay_out(*plan, ())
            return layout.regions, layout.cycles

        best = min(self._default, *((planner.alone, planner.smallest()) for planner in self.planners), key=rank)
        # Layers that work in place tie their tensors to one offset, which can leave gaps that nothing fits.
        alone, (size,) = self._alone, lay_out(*best, ()).regions
        if max(alone.live_bytes) + state_bytes_of(alone.graph) < size:
            apart = Alone(alone.graph, alone.builder, alone.prefer, self._schedules, in_place=False)
            return min(best, (apart, Planner(apart, chains=False).smallest()), key=rank)
        return best


class Planner:
    """Searches the plans of one graph."""

    def __init__(self, alone: Alone, *, chains: bool) -> None:
        self.alone, self.chained, self._state = alone, Chained(alone), state_bytes_of(alone.graph)
        self._longest = MOST_LAYERS if chains else 0

    def fastest(self, room: Sequence[int]) -> Layout | None:
        layouts = (lay_out(self.alone, ways, room) for ways in self._plans(sum(room) - self._state, max(room)))
        return next((layout for layout in layouts if layout.fits(room)), None)

    def smallest(self) -> list[Way]:
        ways, too_little = self.alone.defaults, 0
        while too_little + 1 < peak_of(ways):
            limit = (too_little + peak_of(ways)) // 2
            if found := self._plan(limit, limit):
                ways = found
            else:
                too_little = limit
        # A plan with a higher peak may pack better.
        (size,) = lay_out(self.alone, ways, ()).regions
        for other in self._plans(size - self._state, size):
            if (packed := lay_out(self.alone, other, ()).regions[0]) < size:
                ways, size = other, packed
        return ways

    def _plans(self, limit: int, largest: int) -> Iterator[list[Way]]:
        while ways := self._plan(limit, largest):
            yield ways
            limit = peak_of(ways) - 1

    def _plan(self, limit: int, largest: int) -> list[Way]:
        """The fastest ways with at most `limit` bytes in use and no tensor above `largest`. Empty if there are none."""
        alone, count = self.alone, len(self.alone.calls)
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
        """The ways that start at a call. A chain must include a layer whose default needs over `roomy` bytes."""
        if way := self.alone.fastest(start, limit):
            yield way
        reachable = range(start, min(start + self._longest, len(self.alone.calls)))
        crowded = next((at for at in reachable if self.alone.defaults[at].peak > roomy), None)
        for last in takewhile(self.chained.can_join, reachable) if crowded is not None else ():
            if last >= (crowded or 0) and (way := self.chained.fastest(range(start, last + 1), limit)):
                yield way
