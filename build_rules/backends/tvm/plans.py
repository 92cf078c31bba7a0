"""Chooses a plan for each of a target's models, so that together they fit the room that they have."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from build_rules.backends.tvm.generated import read_schedules
from build_rules.backends.tvm.models import Model
from build_rules.backends.tvm.settings import Compiler
from build_rules.base.outline import OutlinedCode
from build_rules.compiler.c.files import write_c
from build_rules.compiler.plan.describe import describe
from build_rules.compiler.plan.fit import Fitter
from build_rules.compiler.plan.layout import Layout
from build_rules.compiler.plan.program import program_of
from build_rules.compiler.plan.schedules import Schedule
from build_rules.project.schema import Preference

# An export has no second region, so one region is worth a plan that is this much slower.
_PRICE_OF_ONE_REGION = 1.1
_LAYERS_SHOWN = 3


@dataclass(eq=False)
class Plans:
    """The plans of one model that take at most `limit` bytes in all. Each is worked out when it is first asked for."""

    model: Model
    isa: str
    prefer: Preference
    schedules: Mapping[str, Schedule] = field(default_factory=dict)
    limit: int | None = None
    chains: bool = True

    @cached_property
    def _fitter(self) -> Fitter:
        return Fitter(self.model.graph, self.isa, self.prefer, self.schedules, chains=self.chains)

    def within(self, *room: int) -> Layout:
        """Return the fastest plan that fits these regions, or else the smallest."""
        if (limit := self.limit) is None:
            return self._fitter.within(*room)
        if len(room) < 2 or room[0] >= limit:
            return self._fitter.within(min([*room[:1], limit]))
        # The planner bounds each region and not their sum, so try the whole of both, and then the whole of each.
        first, second = room[0], min(room[1], limit)
        for cut in ((first, second), (first, min(second, limit - first)), (min(first, limit - second), second)):
            if fits({self: (plan := self._fitter.within(*cut))}, room):
                return plan
        return self.smallest

    @property
    def fastest(self) -> Layout:
        return self.within()

    @property
    def smallest(self) -> Layout:
        return self.within(0)

    def write(self, plan: Layout, folder: Path) -> OutlinedCode:
        program = program_of(plan)
        code = describe(self.model.name, self.model.graph, program)
        write_c(code, program, folder, self.model.processing_in_c(code))
        return code

    def concession(self, plan: Layout, reason: str) -> list[str]:
        """Return a line that says what this plan gives up, or none if it is the fastest."""
        if plan.regions == self.fastest.regions:
            return []
        (whole,), slower = self.fastest.regions, plan.cycles / max(self.fastest.cycles, 1) - 1
        cost = f"an estimated {slower:.1%} more time" if slower >= 0.001 else "about the same time"
        return [f"{self.model.name}: {reason}, its arena of {whole:,} bytes is now {_shown(plan)}, for {cost}"]

    def peak(self) -> str:
        names = self.smallest.peak_layers
        shown = ", ".join(names[:_LAYERS_SHOWN])
        more = f" and {len(names) - _LAYERS_SHOWN} more" if len(names) > _LAYERS_SHOWN else ""
        layers = f", with its peak at {shown}{more}" if names else ""
        return f"the least arena possible for {self.model.name} is {self.smallest.regions[0]:,} bytes{layers}"


Shares = dict[Plans, Layout]


def plans_of(models: Iterable[Model], compiler: Compiler, generated: Path) -> list[Plans]:
    """Plan models again, with the schedules that the code in `generated` was given."""
    schedules = read_schedules(generated)
    return [Plans(model, compiler.isa, compiler.prefer, schedules, compiler.limit) for model in models]


def share(models: Sequence[Plans], room: Sequence[int]) -> Shares:
    """Return the plans that fit the room, or the smallest if none do.

    The models choose in a fixed order, so any smaller room that still holds these plans gives the same ones.
    """
    by_size = sorted(models, key=lambda each: each.fastest.regions) if len(models) > 1 else models
    # In one region the small models choose first, so that a large one cannot slow them all for little gain.
    single = _in_turn(by_size, room[:1])
    if not any(room[1:]) or sum(total(single)) > sum(room) or not fits(split := _in_turn(by_size[::-1], room), room):
        return single
    is_enough = fits(single, room) and _cycles(single) <= _PRICE_OF_ONE_REGION * _cycles(split)
    return single if is_enough else split


def _in_turn(models: Sequence[Plans], room: Sequence[int]) -> Shares:
    """Each model takes the fastest plan that leaves room for the smallest plans of those after it."""
    shares: Shares = {}
    for at, model in enumerate(models):
        first, *others = (size - used for size, used in zip(room, total(shares), strict=False))
        reserved = sum(later.smallest.regions[0] for later in models[at + 1 :])
        shares[model] = model.within(*(max(size, 0) for size in (first - reserved, *others)))
    return shares


def total(shares: Shares) -> tuple[int, int]:
    return sum(plan.regions[0] for plan in shares.values()), sum(sum(plan.regions[1:]) for plan in shares.values())


def fits(shares: Shares, room: Sequence[int]) -> bool:
    if any(model.limit is not None and sum(plan.regions) > model.limit for model, plan in shares.items()):
        return False
    return all(used <= size for used, size in zip(total(shares), (*room, 0), strict=False))


def _cycles(shares: Shares) -> float:
    return sum(plan.cycles for plan in shares.values())


def _shown(plan: Layout) -> str:
    return " + ".join(f"{size:,}" for size in plan.regions) + " in two regions" * (len(plan.regions) > 1)
