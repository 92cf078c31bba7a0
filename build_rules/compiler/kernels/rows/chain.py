"""The order of a chain's parts, and the line buffers that hold the rows between them.

A chain runs in a loop, whose iterations the generated C calls turns. In each turn, every layer makes its next few rows.
A layer runs far enough ahead of its readers that they find every row they need, so no row is made twice. A line buffer
holds a turn's new rows after those that are still needed from earlier turns. When a turn ends, the rows that are still
needed slide to its start. So a part always finds its rows together, and is an ordinary kernel.
"""

from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from build_rules.compiler.graph import Layer, Slide, Value
from build_rules.compiler.kernels.rows.reach import ByRows, Reach
from build_rules.compiler.kernels.tiling import tiles

# The input of a part that makes only padding. An address in the arena might equal that of its output.
_NO_ROWS = Value("", "uint8", (0,), data=np.zeros(0, np.uint8))


@dataclass(frozen=True)
class Pointer:
    """An offset in a tensor, or in the line buffer of a tensor that is inside the chain."""

    value: Value
    offset: int = 0
    stride: int = 0  # How far it moves from one turn of a Run to the next.


@dataclass(frozen=True)
class Part:
    layer: Layer
    member: int | None  # The index of the chain's layer that this is a part of. None for a Slide.
    pointers: tuple[Pointer, ...]  # Of its inputs and outputs.


@dataclass(frozen=True)
class Run:
    """Consecutive turns that call the same kernels."""

    turns: int
    parts: tuple[Part, ...]


@dataclass(eq=False)
class Member:
    """A layer of a chain. After turn t it has made `t * band * rate + lead` rows, or as near to that as it can."""

    work: ByRows
    sources: tuple[Value, ...]  # The tensors that own the bytes of its inputs.
    rate: int = 0
    lead: int = 0
    readers: list[tuple[int, Reach]] = field(default_factory=list)  # The later members that read its rows.
    carried: int = 0  # How many of its rows are still needed when a turn ends.

    @property
    def result(self) -> Value:
        return self.work.layer.outputs[0]

    @property
    def row_bytes(self) -> int:
        return self.result.bytes // self.work.rows

    def made(self, turn: int, band: int) -> int:
        return min(max(turn * band * self.rate + self.lead, 0), self.work.rows)

    def rows_in(self, turn: int, band: int) -> range:
        return range(self.made(turn - 1, band), self.made(turn, band))


@dataclass(frozen=True)
class Pipeline:
    members: tuple[Member, ...]
    outputs: Set[Value]  # The results that are stored whole.

    @classmethod
    def of(cls, works: Sequence[ByRows], owner: Mapping[Value, Value], outputs: Set[Value]) -> Self | None:
        """None if a layer needs all of an earlier one's result, or if two read the same rows at different rates."""
        members = tuple(Member(work, tuple(owner.get(x, x) for x, _ in work.inputs)) for work in works)
        makers, shortest = {member.result: member for member in members}, min(work.rows for work in works)
        for at, member in reversed(list(enumerate(members))):
            readers = [(members[index], reach) for index, reach in member.readers]
            rates = {reader.rate * reach.stride for reader, reach in readers} or {round(member.work.rows / shortest)}
            if len(rates) > 1 or (readers and member.work.totals):
                return None
            (member.rate,) = rates
            if readers:
                member.lead = max(reach.start(reader.lead - 1) + reach.size for reader, reach in readers)
                member.carried = max(member.lead - min(reach.start(reader.lead) for reader, reach in readers), 0)
            for source, (_, reach) in zip(member.sources, member.work.inputs, strict=True):
                if maker := makers.get(source):
                    if not reach or reach.rows != maker.work.rows:
                        return None
                    maker.readers.append((at, reach))
        return cls(members, outputs | {member.result for member in members if member.work.totals})

    def turns(self, band: int) -> range:
        first = min(-member.lead // (band * member.rate) + 1 for member in self.members)
        return range(first, 1 + max(tiles(x.work.rows - x.lead, band * x.rate) for x in self.members))

    def buffers(self, band: int) -> Iterator[tuple[Value, int, range | None]]:
        """Each line buffer with its bytes. One that is empty between turns also has the members that need it."""
        for at, member in enumerate(self.members):
            if totals := member.work.totals:
                yield totals, totals.bytes, None
            elif member.result not in self.outputs:
                size = min(band * member.rate + member.carried, member.work.rows) * member.row_bytes
                last = max((index for index, _ in member.readers), default=at)
                yield member.result, size, None if member.carried else range(at, last + 1)

    def gap(self, source: Value, result: Value, band: int) -> int | None:
        """How far above an output an input must lie, for only its used rows to be overwritten. None if it cannot."""
        at, writer = next((at, member) for at, member in enumerate(self.members) if member.result is result)
        readers = [
            (index, member, reach)
            for index, member in enumerate(self.members)
            for owner, (_, reach) in zip(member.sources, member.work.inputs, strict=True)
            if owner is source
        ]
        if writer.work.totals or not all(reach for _, _, reach in readers):
            return None
        gap = 0
        for turn in self.turns(band):
            for index, reader, reach in readers:
                done = reader.made(turn if index < at else turn - 1, band)
                if reach and done < reader.work.rows:
                    needed_from = max(reach.start(done), 0) * (source.bytes // reach.rows)
                    gap = max(gap, writer.made(turn, band) * writer.row_bytes - needed_from)
        return gap

    def runs(self, band: int) -> list[Run]:
        runs: list[Run] = []
        layers: dict[object, Layer] = {}  # Interchangeable parts are one object.
        for turn in self.turns(band):
            parts = tuple(self._turn(turn, band, layers))
            if runs and (longer := _extended(runs[-1], parts)):
                runs[-1] = longer
            elif parts:
                runs.append(Run(1, parts))
        return runs

    def _turn(self, turn: int, band: int, layers: dict[object, Layer]) -> Iterator[Part]:
        inner = [member for member in self.members if member.result not in self.outputs]
        oldest = {member.result: self._oldest(member, turn, band) for member in inner}

        def pointer(value: Value, height: int, rows: range) -> Pointer:
            offset = (rows.start - oldest.get(value, 0)) * (value.bytes // height)
            return Pointer(value, offset) if rows else Pointer(_NO_ROWS)

        for at, member in enumerate(self.members):
            if rows := member.rows_in(turn, band):
                work, reaches = member.work, [reach for _, reach in member.work.inputs]
                reads = zip(member.sources, reaches, strict=True)
                pointers = [pointer(x, reach.rows, reach.of(rows)) if reach else Pointer(x) for x, reach in reads]
                key: object = (
                    at,
                    len(rows),
                    *((len(x.of(rows)), x.padding(rows)) if x.of(rows) else () for x in reaches if x),
                )
                if work.totals:
                    key = key, rows.start == 0, rows.stop == work.rows
                    pointers += [Pointer(member.result), Pointer(work.totals)]
                else:
                    pointers.append(pointer(member.result, work.rows, rows))
                if key not in layers:
                    layers[key] = work.part(rows)
                yield Part(layers[key], at, tuple(pointers))
        for member in inner:
            start = self._oldest(member, turn + 1, band)
            dropped, kept = start - oldest[member.result], member.made(turn, band) - start
            if dropped and kept:
                source = Pointer(member.result, dropped * member.row_bytes)
                yield sliding(source, Pointer(member.result), kept * member.row_bytes)

    def _oldest(self, member: Member, turn: int, band: int) -> int:
        """The row that lies at the start of the member's line buffer during a turn."""
        rows = [member.made(turn - 1, band)]
        for index, reach in member.readers:
            if (done := self.members[index].made(turn - 1, band)) < self.members[index].work.rows:
                rows.append(max(reach.start(done), 0))
        return min(rows)


def sliding(source: Pointer, target: Pointer, size: int) -> Part:
    rows = Value("", "uint8", (size,))
    return Part(Layer("slide", Slide(target.offset - source.offset), (rows,), (rows,)), None, (source, target))


def _extended(run: Run, parts: tuple[Part, ...]) -> Run | None:
    """The run with one more turn, if that calls the same kernels, and every address moves as far as before."""
    if list(map(_kernel_of, parts)) != list(map(_kernel_of, run.parts)):
        return None
    moving = []
    for first, later in zip(run.parts, parts, strict=True):
        pairs = list(zip(first.pointers, later.pointers, strict=True))
        if run.turns > 1 and any(a.offset + run.turns * a.stride != b.offset for a, b in pairs):
            return None
        moving.append(
            replace(first, pointers=tuple(replace(a, stride=(b.offset - a.offset) // run.turns) for a, b in pairs))
        )
    return Run(run.turns + 1, tuple(moving))


def _kernel_of(part: Part) -> object:
    return (part.layer.operator, part.layer.inputs[0].bytes) if part.member is None else part.layer
