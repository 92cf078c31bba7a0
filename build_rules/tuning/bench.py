"""What the search asks of a kind of board, and the part of the answer that all kinds share."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

import msgspec
import numpy as np

from build_rules.base.errors import EdgeError
from build_rules.base.outline import OutlinedCode
from build_rules.model.accuracy import compare
from build_rules.model.accuracy.expected import Expected
from build_rules.platforms.devices.device import Inference
from build_rules.project.model import Model
from build_rules.tuning.journal import Outcome, Trial
from build_rules.tuning.log import Schedule, Unit
from build_rules.verify import served

_SAMPLES = 3


class RejectedError(EdgeError):
    """The schedules are at fault, and not the board, its cable or a tool."""


@dataclass(frozen=True)
class Whole:
    """What one inference of a model takes."""

    cost: int
    arena_bytes: int = 0
    code_bytes: int = 0


class Bench(Protocol):
    @property
    def unit(self) -> Unit: ...

    @property
    def margin(self) -> float:
        """The share of a cost that a gain must exceed, so as not to be noise."""

    def check(self) -> str:
        """Fail unless the target builds untuned. Return a text that changes with all that measurements depend on."""

    def measure(self, trials: Sequence[Trial], known: Mapping[Trial, Outcome]) -> Iterator[tuple[Trial, Outcome]]:
        """A kernel's default comes before its other trials. The caller adds each outcome to `known` at once."""

    def confirm(self, schedules: Mapping[str, Schedule]) -> dict[str, Whole]:
        """Build the target with these schedules, and run each model. Raise a RejectedError if they will not do."""


def code_of(model: Model, codegen: Path) -> OutlinedCode:
    return served.read_code(codegen / f"{model.prefix}.json")


def checked_runs(device: served.Running, index: int, model: Model, code: OutlinedCode, least: int) -> list[Inference]:
    """Run a model on its first test samples, at least so many times, and compare it with the reference."""
    whole = Expected.load(model.expected)
    names = whole.about.names[:_SAMPLES]
    expected = replace(
        whole,
        about=msgspec.structs.replace(whole.about, names=names),
        outputs=[column[: len(names)] for column in whole.outputs],
    )
    runs = [
        served.run(device, index, code, [column[turn % len(names)] for column in whole.inputs])
        for turn in range(max(least, len(names)))
    ]
    outputs = [np.stack(column) for column in zip(*(arrays for arrays, _ in runs[: len(names)]), strict=True)]
    if wrong := next(compare.mismatches(outputs, expected), ""):
        raise RejectedError(f"{model.name} differs from {whole.about.reference}: {wrong}")
    return [inference for _, inference in runs]
