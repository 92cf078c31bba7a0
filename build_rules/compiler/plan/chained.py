"""The ways in which consecutive layers of a graph can run as a chain."""

from functools import cache

from build_rules.compiler.kernels.conv import every_banded, scratch_bytes
from build_rules.compiler.kernels.cycles import flash_cycles, layer_cycles
from build_rules.compiler.kernels.rows.chain import Pipeline
from build_rules.compiler.kernels.rows.parts import by_rows
from build_rules.compiler.kernels.rows.reach import ByRows
from build_rules.compiler.kernels.tiling import tiles
from build_rules.compiler.lifetimes import align
from build_rules.compiler.macs import weight_bytes
from build_rules.compiler.plan.alone import Alone
from build_rules.compiler.plan.chain_work import ChainShape, Choice, chain_work
from build_rules.compiler.plan.ways import Way

MOST_LAYERS = 16
_BANDS = (1, 2, 3, 4, 6, 8, 12, 16)  # The rows to try for a turn. More save less than 1% of the time.
_CYCLES_FOR_A_CALL = 60
_CYCLES_TO_SLIDE_A_BYTE = 0.75
# A price on RAM keeps a chain from taking all the free RAM for a small gain. Its plan then lasts while an app grows.
_CYCLES_FOR_A_BYTE_OF_RAM = 2


class Chained:
    def __init__(self, alone: Alone) -> None:
        self._alone, self._isa = alone, alone.builder.isa
        self._by_rows, self._choices = cache(self._find_by_rows), cache(self._find_choices)
        self._pipeline, self._shapes = cache(self._find_pipeline), cache(self._find_shapes)
        self._known: dict[range, tuple[int, Way | None]] = {}  # The answer for the last limit that was asked.

    def can_join(self, at: int) -> bool:
        return self._by_rows(at) is not None

    def fastest(self, calls: range, limit: int) -> Way | None:
        """The fastest way within `limit` bytes, for calls that can each join a chain."""
        asked, way = self._known.get(calls, (-1, None))
        if limit > asked or (way and way.peak > limit):
            way = min(self.ways(calls, limit), key=lambda way: way.cycles, default=None)
            self._known[calls] = limit, way
        return way

    def ways(self, calls: range, limit: int) -> list[Way]:
        ways: list[Way] = []
        if pipeline := self._pipeline(calls):
            shortest = min(member.work.rows for member in pipeline.members)
            for band in (band for band in _BANDS if band < shortest):
                found = [
                    way for shape in self._shapes(calls, band) if (way := self._way(calls, pipeline, shape, limit))
                ]
                if not found:
                    break
                ways += found
        return ways

    def _way(self, calls: range, pipeline: Pipeline, shape: ChainShape, limit: int) -> Way | None:
        band, choices = shape.band, list[Choice]()
        if shape.lasting + max(shape.passing) > limit:
            return None
        cycles = _CYCLES_TO_SLIDE_A_BYTE * (shape.overlay[0].bytes if shape.gap else 0)
        for at, member, passing in zip(calls, pipeline.members, shape.passing, strict=True):
            rows, free = min(band * member.rate, member.work.rows), limit - shape.lasting - passing
            if not (choice := next((each for each in self._choices(at, rows) if each.scratch <= free), None)):
                return None
            choices.append(choice)
            slides = member.carried * member.row_bytes * _CYCLES_TO_SLIDE_A_BYTE
            cycles += member.work.rows / rows * (choice.cycles + _CYCLES_FOR_A_CALL + slides)
        weights = sum(weight_bytes(member.work.layer) for member in pipeline.members)
        reads = 1 if weights <= self._isa.cached_bytes else tiles(min(x.work.rows for x in pipeline.members), band)
        # A chain is never taken for its speed, so that the plan with room for everything stays the fastest.
        unchained = sum(self._alone.defaults[at].cycles for at in calls)
        peak = shape.lasting + max(x + choice.scratch for x, choice in zip(shape.passing, choices, strict=True))
        cycles = max(cycles + reads * flash_cycles(weights, self._isa), unchained)
        cycles += _CYCLES_FOR_A_BYTE_OF_RAM * (shape.lasting + max(shape.passing))
        return Way(calls, peak, cycles, cache(lambda: chain_work(self._alone, pipeline, shape, choices)))

    def _find_by_rows(self, at: int) -> ByRows | None:
        layer, around = self._alone.calls[at]
        return None if around else by_rows(layer)

    def _find_pipeline(self, calls: range) -> Pipeline | None:
        works = [work for at in calls if (work := self._by_rows(at))]
        results = [work.layer.outputs[0] for work in works]
        kept = {value for value in results if self._alone.lives[value].last >= calls.stop}
        return Pipeline.of(works, self._alone.owner, kept | {results[-1]})

    def _find_shapes(self, calls: range, band: int) -> list[ChainShape]:
        pipeline, lives = self._pipeline(calls), self._alone.lives
        assert pipeline
        results = [member.result for member in pipeline.members]
        outputs = [value for value in results if value in pipeline.outputs]
        lasting = self._alone.live_bytes[calls.start] - align(results[0].bytes) + sum(align(x.bytes) for x in outputs)
        passing = [0] * len(calls)
        for _, size, users in pipeline.buffers(band):
            lasting += 0 if users else align(size)
            for at in users or ():
                passing[at] += align(size)

        sources = (value for member in pipeline.members for value in member.sources if value not in results)
        used_up = [value for value in sources if value in lives and lives[value].last < calls.stop]
        apart = ChainShape(band, (), 0, lasting, tuple(passing))
        if not used_up:
            return [apart]
        source, result = (max(values, key=lambda value: value.bytes) for values in (used_up, outputs))
        if (gap := pipeline.gap(source, result, band)) is None or align(gap) >= result.bytes:
            return [apart]
        saving = min(align(result.bytes) - align(gap), align(source.bytes))
        overlaid = ChainShape(band, (source, result), align(gap), lasting - saving, tuple(passing))
        return [apart, overlaid] if gap else [overlaid]

    def _find_choices(self, at: int, rows: int) -> list[Choice]:
        """For a part of this many rows. The fastest is first, and each needs less scratch space than those before."""
        work, tiling = self._by_rows(at), self._alone.tilings[at]
        assert work
        once = flash_cycles(weight_bytes(work.layer), self._isa)
        choices: list[Choice] = []
        if tiling and self._alone.may_use(at, banded=True):
            first = (work.rows - rows) // 2
            part = work.part(range(first, first + rows))
            for micro in (option.micro for option in every_banded(part, self._isa, self._alone.prefer, tiling)):
                if not choices or scratch_bytes(part, micro) < choices[-1].scratch:
                    scratch = scratch_bytes(part, micro)
                    cycles = layer_cycles(part, self._isa, micro.tiling) - once
                    cycles += _CYCLES_FOR_A_BYTE_OF_RAM * scratch * rows / work.rows
                    choices = [
                        *(each for each in choices if each.cycles < cycles),
                        Choice(micro.tiling, cycles, scratch),
                    ]
        if choices:
            return choices
        scratch = sum(map(align, self._alone.built(at, tiling).scratch)) if tiling else 0
        return [Choice(tiling, (self._alone.defaults[at].cycles - once) * rows / work.rows, scratch)]
