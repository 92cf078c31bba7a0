"""Compiles the code of plans to learn its size, which on some chips takes RAM from the arenas."""

import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from build_rules.backends.tvm.plans import Plans, Shares, fits, share
from build_rules.backends.tvm.settings import Compiler
from build_rules.base.signature import c_prefix
from build_rules.compiler.plan.layout import Layout
from build_rules.platforms.memory.room import PAGE, Room
from build_rules.platforms.toolchain.compile import compile_model
from build_rules.platforms.toolchain.elf_file import code_bytes, undefined

# Allowances for what only a link adds: the gaps between functions, and each library function that is new.
_PADDING, _LIBRARY_FUNCTION = 256, 1024


class CodeSizes:
    """`objects` has the code that the room was measured with."""

    def __init__(self, compiler: Compiler, headers: Sequence[Path], objects: Sequence[Path]) -> None:
        self._compiler, self._headers = compiler, headers
        self._before = sum(map(code_bytes, objects))
        self._linked = {"memset"}.union(*map(undefined, objects))  # The start-up code calls memset.
        self._known: dict[tuple[Plans, tuple[int, ...]], int] = {}

    def growth(self, shares: Shares) -> int:
        """Return the most by which the firmware's code can grow with these plans. It may be negative."""
        return sum(self._code_bytes(*each) for each in shares.items()) + _PADDING - self._before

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

    def without_chains(self, models: Sequence[Plans], room: Room) -> Shares:
        """Return the plans that have no chains, if they have less code and may fit. Only a link can tell if they do."""
        originals = {replace(model, chains=False): model for model in models}
        shares, (first, *others) = share(list(originals), room.sizes), room.sizes
        growth = self.growth(shares) - _PADDING
        if room.holds_code:
            # The room is rounded down, so link any plans that may take less than the draft's.
            first = max(first, sum(model.fastest.regions[0] for model in models)) - growth // PAGE * PAGE
        if growth >= 0 or not fits(shares, (first, *others)):
            return {}
        return {originals[model]: plan for model, plan in shares.items()}

    def _code_bytes(self, model: Plans, plan: Layout) -> int:
        if (model, plan.regions) not in self._known:
            compiler = self._compiler
            with tempfile.TemporaryDirectory(dir=".") as name:
                folder = Path(Path(name).name)
                model.write(plan, folder)
                compile_model(
                    files=[folder / f"{c_prefix(model.model.name)}.c", *self._headers],
                    objects=folder,
                    toolchain=compiler.toolchain,
                    flags=compiler.flags,
                    model_flags=compiler.model_flags,
                )
                library = _LIBRARY_FUNCTION * len(undefined(folder) - self._linked)
                self._known[model, plan.regions] = code_bytes(folder) + library
        return self._known[model, plan.regions]
