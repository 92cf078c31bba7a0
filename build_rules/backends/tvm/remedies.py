"""Finds the changes that would make a target's models fit, by planning the models with each change."""

import bisect
import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from msgspec.structs import replace

from build_rules.backends.tvm.code_size import CodeSizes
from build_rules.backends.tvm.models import load_each
from build_rules.backends.tvm.other_boards import boards_that_would_do
from build_rules.backends.tvm.plans import Plans, Shares, fits, plans_of, share
from build_rules.backends.tvm.settings import Choices, Compiler
from build_rules.backends.tvm.variants import smaller_models, with_int8
from build_rules.base.outline import read_code
from build_rules.base.signature import c_prefix
from build_rules.compiler.plan.program import program_of
from build_rules.platforms.memory.advice import HEAP, MODEST_STACK, STACK, Overflow, rounded_down
from build_rules.platforms.memory.room import PAGE, Room, arena_bytes, region_of, room_in
from build_rules.platforms.memory.verdict import limit_of, symbol_sizes


class Remedies:
    """The tvm backend's part of the advice on an overflow: see `Planner` in platforms/memory/advice.py."""

    def __init__(
        self,
        models: Mapping[str, Path],
        codegen: Path,
        boards: Mapping[str, Path],
        headers: Sequence[Path],
        objects: Sequence[Path],
        compiler: Compiler,
        choices: Choices,
    ) -> None:
        self._models = plans_of(load_each(models), compiler, codegen)
        self._prefixes = list(map(c_prefix, models))
        self._weight_bytes = sum(read_code(codegen / f"{prefix}.json").weight_bytes for prefix in self._prefixes)
        self._code, self._boards, self._choices = CodeSizes(compiler, headers, objects), boards, choices

    def details(self, full: Overflow) -> list[str]:
        if not self._holds_arenas(full):
            return []
        room = " and ".join(f"{size:,}" for size in self._room(full).sizes)
        return [*(model.peak() for model in self._models), f"the rest of the firmware leaves {room} bytes for arenas"]

    def settings(self, full: Overflow) -> Iterator[str]:
        choices = self._choices
        if not self._holds_arenas(full):
            return
        room = self._room(full)
        if choices.max_arena is not None or not choices.regions:
            yield from filter(None, [self._setting_to_fit(self._models, room)])
        elif choices.regions != choices.usual_regions:
            usual = room_in(full.analysis, choices.usual_regions, self._prefixes, full.budget)
            yield from ["remove `arena`"] * self._code.share(self._models, usual)[1]
        elif len(room.sizes) > 1:
            yield from self._smaller_reserves(full, room)

    def changes(self, full: Overflow) -> Iterator[str]:
        analysis, choices = full.analysis, self._choices
        if self._holds_arenas(full):
            yield from self._for_arenas(full)
        elif not choices.regions:
            return
        elif any(region_of(analysis, f"{prefix}_weights") == full.region.name for prefix in self._prefixes):
            # The constants that follow the weights start on a page of their own.
            saved = full.excess + PAGE
            yield from self._with_int8(full, lambda shares: _weight_bytes(shares) + saved <= self._weight_bytes)
        elif any(region_of(analysis, f"{prefix}_run") == full.region.name for prefix in self._prefixes):

            def has_less_code(shares: Shares) -> bool:
                return self._code.growth(shares) + full.excess <= 0

            if (smaller := self._for_size()) and self._would_do(smaller, full, has_less_code):
                yield f'set prefer = "size" in {choices.file}'
            yield from self._with_int8(full, has_less_code)

    def _for_arenas(self, full: Overflow) -> Iterator[str]:
        room, choices = self._room(full), self._choices

        def also(models: Sequence[Plans]) -> str | None:
            setting = self._setting_to_fit(models, room)
            return setting and f", and {setting} under [memory]"

        if room.holds_code and (smaller := self._for_size()) and (more := also(smaller)) is not None:
            yield f'set prefer = "size" in {choices.file}{more}'
        yield from smaller_models(self._models, sum(room.sizes), choices.file, also)
        wanted = sum(each.within(*filter(None, [choices.max_arena])).regions[0] for each in self._models)
        is_all = full.excess <= arena_bytes(full.analysis, full.region, self._prefixes)
        if choices.psram and is_all and wanted <= choices.psram_bytes:
            yield f"if the module has PSRAM, {choices.psram}"
        if choices.regions and full.region.overflow and is_all:
            for board in boards_that_would_do(self._models, full.analysis, self._boards, choices):
                yield f"set {board}"

    def _holds_arenas(self, full: Overflow) -> bool:
        return arena_bytes(full.analysis, full.region, self._prefixes) > 0

    def _room(self, full: Overflow) -> Room:
        room = room_in(full.analysis, self._choices.regions or [full.region.name], self._prefixes, full.budget)
        return room if self._choices.regions else replace(room, holds_code=False)  # We cannot run an SDK's compiler.

    def _setting_to_fit(self, models: Sequence[Plans], room: Room) -> str | None:
        """Return the change under [memory] with which these models fit: "" if they need none, None if none will do."""
        shares, found = self._code.share(models, room)
        if not found:
            return None
        if self._choices.regions:
            return "" if self._choices.max_arena is None else "remove `max_arena`"
        # With an SDK, only `max_arena` can tell the compiler of the room. It is one figure for all the models.
        for limit in (max(plan.regions[0] for plan in shares.values()), max(m.smallest.regions[0] for m in models)):
            if fits({model: model.within(limit) for model in models}, room.sizes):
                return f"set max_arena = {limit}"
        return None

    def _smaller_reserves(self, full: Overflow, room: Room) -> Iterator[str]:
        """With two regions, what the heap or the stack gives up in either may let the tensors be divided."""
        for at, name in enumerate(self._choices.regions):
            (region,) = (each for each in full.analysis.regions if each.name == name)
            for key, symbol, least in (("heap", HEAP, 0), ("stack", STACK, MODEST_STACK)):
                # If the rest alone overflows the region, that much must go before the arenas gain any.
                rest = region.used - arena_bytes(full.analysis, region, self._prefixes)
                size = symbol_sizes(region).get(symbol, 0) - max(rest - limit_of(region, full.budget), 0)
                kept = range(least, size, PAGE)

                def overflows(left: int, at: int = at, size: int = size) -> bool:
                    sizes = [each + (size - left) * (index == at) for index, each in enumerate(room.sizes)]
                    return not fits(share(self._models, sizes), sizes)

                if kept and not overflows(least):
                    yield f"set {key} to {rounded_down(kept[bisect.bisect(kept, False, key=overflows) - 1])} or less"

    def _for_size(self) -> list[Plans]:
        return [
            dataclasses.replace(each, prefer="size", schedules={}) for each in self._models if each.prefer != "size"
        ]

    def _with_int8(self, full: Overflow, is_enough: Callable[[Shares], bool]) -> Iterator[str]:
        if (found := with_int8(self._models, self._choices.file)) and self._would_do(found[1], full, is_enough):
            yield found[0]

    def _would_do(self, models: Sequence[Plans], full: Overflow, is_enough: Callable[[Shares], bool]) -> bool:
        """Whether the plans that these models would get fit the RAM, and mend an overflow of another region."""
        room, limit = self._room(full), self._choices.max_arena
        shares = share(models, room.sizes) if limit is None else {model: model.within(limit) for model in models}
        return fits(shares, room.sizes) and is_enough(shares)


def _weight_bytes(shares: Shares) -> int:
    return sum(len(program_of(plan).weights) for plan in shares.values())
