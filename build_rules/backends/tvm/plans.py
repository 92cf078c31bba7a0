"""Chooses a plan for each of a target's models, so that together they fit the room that they have."""

import tempfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from build_rules.backends.tvm.models import Model
from build_rules.backends.tvm.settings import Compiler
from build_rules.base.outline import OutlinedCode
from build_rules.base.signature import c_prefix
from build_rules.compiler.c.files import write_c
from build_rules.compiler.plan.describe import describe
from build_rules.compiler.plan.fit import Footprint, footprint
from build_rules.compiler.plan.program import build_program
from build_rules.compiler.plan.schedules import Schedule
from build_rules.platforms.memory.room import Room
from build_rules.platforms.toolchain.compile import compile_model
from build_rules.platforms.toolchain.elf_file import code_bytes
from build_rules.project.schema import Preference

# An export has no second region, so one region is worth a plan that is this much slower.
_PRICE_OF_ONE_REGION = 1.1
PAGE = 4096  # A linker script may round the code's RAM up to this, as the ESP32-C3's does.
LIBRARY_BYTES = 1024  # For any small functions of the C library, such as memmove, that other code calls.
_LAYERS_SHOWN = 3


class Plans:
    """The plans of one model. Each is worked out when it is first asked for."""

    def __init__(self, model: Model, isa: str, prefer: Preference, schedules: Mapping[str, Schedule] = {}) -> None:
        self.model, self.isa, self.prefer, self.schedules = model, isa, prefer, schedules
        self._known: dict[tuple[int, ...], Footprint] = {}

    def within(self, *room: int) -> Footprint:
        """Return the fastest plan that fits these regions, or else the smallest."""
        if room not in self._known:
            self._known[room] = footprint(self.model.graph, self.isa, self.prefer, self.schedules, room)
            self._known.setdefault(self._known[room].regions, self._known[room])
        return self._known[room]

    @property
    def fastest(self) -> Footprint:
        return self.within()

    @property
    def smallest(self) -> Footprint:
        return self.within(0)

    def write(self, room: Sequence[int], folder: Path) -> OutlinedCode:
        program = build_program(self.model.graph, self.isa, self.prefer, self.schedules, room)
        code = describe(self.model.name, self.model.graph, program)
        write_c(code, program, folder, self.model.preprocessing_in_c(code))
        return code

    def concession(self, plan: Footprint, reason: str) -> list[str]:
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


Shares = dict[Plans, Footprint]


def share(models: Sequence[Plans], room: Sequence[int]) -> Shares:
    """Return the plans that fit the room, or the smallest if none do.

    The models choose in a fixed order, so any smaller room that still holds these plans gives the same ones.
    """
    by_size = sorted(models, key=lambda each: each.fastest.regions) if len(models) > 1 else models
    # In one region the small models choose first, so that a large one cannot slow them all for little gain.
    single = _in_turn(by_size, room[:1])
    if not any(room[1:]) or not fits(split := _in_turn(by_size[::-1], room), room):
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
    return all(used <= size for used, size in zip(total(shares), (*room, 0), strict=False))


class Scales:
    """Weighs the code of plans, by compiling it. `objects` has the code that the room was measured with."""

    def __init__(self, compiler: Compiler, headers: Sequence[Path], objects: Iterable[Path]) -> None:
        self._compiler, self._headers = compiler, headers
        self._before = sum(map(code_bytes, objects))
        self._known: dict[tuple[Plans, tuple[int, ...]], int] = {}

    def growth(self, shares: Shares) -> int:
        """Return the most by which the firmware's code can grow with these plans. It may be negative."""
        return sum(self._code_bytes(*each) for each in shares.items()) + LIBRARY_BYTES - self._before

    def share(self, models: Sequence[Plans], room: Room) -> tuple[Shares, bool]:
        """Return the plans for a room that their code may also take from, and whether they fit."""
        first, *others = room.sizes
        left = first
        while fits(shares := share(models, (left, *others)), (left, *others)):
            after_code = first + -self.growth(shares) // PAGE * PAGE if room.holds_code else first
            if fits(shares, (after_code, *others)):
                return shares, True
            left = max(after_code, 0)
        return shares, False

    def _code_bytes(self, model: Plans, plan: Footprint) -> int:
        if (model, plan.regions) not in self._known:
            compiler = self._compiler
            with tempfile.TemporaryDirectory(dir=".") as name:
                folder = Path(Path(name).name)
                model.write(plan.regions, folder)
                compile_model(
                    files=[folder / f"{c_prefix(model.model.name)}.c", *self._headers],
                    objects=folder,
                    toolchain=compiler.toolchain,
                    flags=compiler.flags,
                    model_flags=compiler.model_flags,
                )
                self._known[model, plan.regions] = code_bytes(folder)
        return self._known[model, plan.regions]


def _cycles(shares: Shares) -> float:
    return sum(plan.cycles for plan in shares.values())


def _shown(plan: Footprint) -> str:
    return " + ".join(f"{size:,}" for size in plan.regions) + " in two regions" * (len(plan.regions) > 1)
