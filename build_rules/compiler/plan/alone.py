"""The ways in which each layer of a graph can run by itself."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache, cached_property

from build_rules.compiler.graph import Graph, Value
from build_rules.compiler.kernels.conv import every_banded, scratch_bytes, works_in_place
from build_rules.compiler.kernels.cycles import layer_cycles
from build_rules.compiler.kernels.rows.chain import Pointer
from build_rules.compiler.kernels.table import tilings_for
from build_rules.compiler.kernels.tiling import Tiling
from build_rules.compiler.lifetimes import align, calls_of, iterations, lifetimes, live_bytes
from build_rules.compiler.plan.built import Builder, Built
from build_rules.compiler.plan.schedules import Schedule, chosen
from build_rules.compiler.plan.ways import KernelCall, Turns, Way, Work
from build_rules.compiler.walk import owners
from build_rules.project.schema import Preference


class Alone:
    """A call is named by its index in `calls`. Without `in_place`, no layer writes over its input."""

    def __init__(
        self,
        graph: Graph,
        builder: Builder,
        prefer: Preference,
        schedules: Mapping[str, Schedule],
        *,
        in_place: bool = True,
    ) -> None:
        self.graph, self.builder, self.prefer = graph, builder, prefer
        self._in_place = in_place and builder.isa.saves_ram
        self.calls, self.owner, self.lives = calls_of(graph), owners(graph), lifetimes(graph)
        self.tilings = [chosen(layer, builder.isa, prefer, schedules) for layer, _ in self.calls]
        self.live_bytes = live_bytes(self.lives.values(), len(self.calls))
        self._banded, self._plain = cache(self._other_banded), cache(self._unbanded)

    @cached_property
    def defaults(self) -> list[Way]:
        return [self._measured(at, tiling) for at, tiling in enumerate(self.tilings)]

    def built(self, at: int, tiling: Tiling | None) -> Built:
        layer, around = self.calls[at]
        return self.builder.build(layer, tiling, may_overwrite=self._in_place and not around)

    def work(self, at: int, tiling: Tiling | None) -> Work:
        built, layer = self.built(at, tiling), self.calls[at][0]
        scratch = tuple(Value("", "uint8", (size,)) for size in built.scratch)
        call = KernelCall(built, tuple(map(Pointer, (*layer.inputs, *layer.outputs, *scratch))))
        return Work(layer, (Turns(1, (call,)),), scratch, self._overlay(at, built.kernel.overwrites))

    def fastest(self, at: int, limit: int) -> Way | None:
        """The fastest way within `limit` bytes. The default, which may be a tuned schedule, counts as the fastest."""
        return next((way for way in self._ways(at) if way.peak <= limit), None)

    def may_use(self, at: int, *, banded: bool) -> bool:
        """Floats round differently with and without bands. All plans must give the same bytes, so they keep one."""
        tiling = self.tilings[at]
        return tiling is not None and (self.calls[at][0].inputs[0].dtype != "float32" or bool(tiling.band) == banded)

    def _ways(self, at: int) -> Iterator[Way]:
        yield self.defaults[at]
        yield from self._banded(at) if self.may_use(at, banded=True) else ()
        yield from self._plain(at) if self.may_use(at, banded=False) else ()

    def _measured(self, at: int, tiling: Tiling | None, least: float = 0) -> Way:
        built = self.built(at, tiling)
        return self._way(at, tiling, sum(map(align, built.scratch)), built.kernel.overwrites, least)

    def _way(self, at: int, tiling: Tiling | None, scratch: int, overwrites: Sequence[int], least: float = 0) -> Way:
        (layer, around), overlay = self.calls[at], self._overlay(at, overwrites)
        cycles = max(layer_cycles(layer, self.builder.isa, tiling) * iterations(around), least)
        peak = self.live_bytes[at] + scratch - min((align(value.bytes) for value in overlay), default=0)
        return Way(range(at, at + 1), peak, cycles, cache(lambda: self.work(at, tiling)))

    def _other_banded(self, at: int) -> list[Way]:
        """The banded schedules that need less RAM than the default, and than every faster one."""
        (layer, around), isa, ways = self.calls[at], self.builder.isa, [self.defaults[at]]
        may_overwrite = self._in_place and not around
        residuals = [index for index in self.built(at, self.tilings[at]).kernel.overwrites if index]
        least = {False: 2**63, True: 2**63}  # The least scratch space so far, by whether it works in place.
        for micro in (option.micro for option in every_banded(layer, isa, self.prefer)):
            in_place = may_overwrite and works_in_place(layer, micro)
            if (scratch := scratch_bytes(layer, micro)) < least[in_place]:
                least[in_place] = scratch
                way = self._way(at, micro.tiling, scratch, [0] * in_place + residuals, ways[-1].cycles + 1)
                if way.peak < ways[-1].peak:
                    ways.append(way)
        return ways[1:]

    def _unbanded(self, at: int) -> list[Way]:
        """The schedule without bands. It is several times slower, but needs almost no scratch space."""
        tilings = [each for each in tilings_for(self.calls[at][0], self.builder.isa, self.prefer) if not each.band]
        if not tilings or tilings[0] == self.tilings[at]:
            return []
        return [self._measured(at, tilings[0], [self.defaults[at], *self._banded(at)][-1].cycles + 1)]

    def _overlay(self, at: int, overwrites: Sequence[int]) -> tuple[Value, ...]:
        """An input that the kernel may overwrite and that nothing else reads, and then the output."""
        layer, lives = self.calls[at][0], self.lives
        sources, result = [self.owner.get(value, value) for value in layer.inputs], layer.outputs[0]
        for source in (sources[index] for index in reversed(overwrites)):
            if sources.count(source) == 1 and source in lives and result in lives and lives[source].last == at:
                return source, result
        return ()
