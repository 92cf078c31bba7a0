"""The action of `memory:T` for backend `tvm`. Only an overflow imports TVM, to check its advice."""

import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from build_rules.backends.tvm.settings import Choices, Compiler
from build_rules.base.result import Result
from build_rules.platforms.memory import check
from build_rules.platforms.memory.advice import Planner
from build_rules.project.board import Region


def check_firmware(
    *,
    elf: Path,
    report: Path,
    regions: list[Region],
    budget: dict[str, int],
    larger_flash: dict[int, list[Region]],
    file: str,
    compiler: Compiler,
    choices: Choices,
    **files: Any,
) -> Result:
    planner = lazy_planner(compiler, choices, **files)
    return check.check_firmware(elf, report, regions, budget, larger_flash, file, planner)


def lazy_planner(
    compiler: Compiler,
    choices: Choices,
    models: dict[str, Path],
    codegen: Path,
    boards: dict[str, Path],
    headers: Sequence[Path] = (),
    objects: Sequence[Path] = (),
) -> Callable[[], Planner]:
    @functools.cache
    def planner() -> Planner:
        from build_rules.backends.tvm.remedies import Remedies

        return Remedies(models, codegen, boards, headers, objects, compiler, choices)

    return planner
