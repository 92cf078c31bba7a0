"""The RAM that a model takes, when it is planned for the room that it has."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from build_rules.compiler.graph import Graph
from build_rules.compiler.plan.program import build_program
from build_rules.compiler.plan.schedules import Schedule
from build_rules.project.schema import Preference


@dataclass(frozen=True)
class Footprint:
    regions: tuple[int, ...]  # The bytes of the arena, and of the second arena if there is one.
    peak_layers: tuple[str, ...]


def footprint(
    graph: Graph,
    isa_name: str,
    prefer: Preference = "speed",
    schedules: Mapping[str, Schedule] = {},
    room: Sequence[int] = (),
) -> Footprint:
    program = build_program(graph, isa_name, prefer, schedules, room)
    live = [sum(x.size for x in program.lifetimes if x.first <= at <= x.last) for at in range(len(program.calls))]
    peak = tuple(call.layer.name for call, size in zip(program.calls, live, strict=True) if size == max(live))
    return Footprint((program.arena.size, *filter(None, [program.second_arena_bytes])), peak)
