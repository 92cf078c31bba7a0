"""A bench measures schedules on one kind of board. This is its interface, and the code that benches share."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

import msgspec

from build_rules.base.errors import EdgeError
from build_rules.base.outline import OutlinedCode, read_code
from build_rules.model.accuracy import compare
from build_rules.model.accuracy.expected import Expected
from build_rules.model.samples.values import columns_of
from build_rules.platforms.devices.device import Inference
from build_rules.project.model import Model
from build_rules.tuning.journal import Outcome, Trial
from build_rules.tuning.log import Schedule, Unit
from build_rules.verify import served

_SAMPLES = 3


class RejectedError(EdgeError):
    """The schedules caused this failure. The board, its cable and the tools did not."""


@dataclass(frozen=True)
class ModelCost:
    """The cost and the memory of one inference of a whole model."""

    cost: int
    arena_bytes: int = 0
    code_bytes: int = 0


class Bench(Protocol):
    @property
    def unit(self) -> Unit: ...

    @property
    def margin(self) -> float:
        """The fraction of a cost that a gain must exceed. A smaller gain may be noise."""

    def check(self) -> str:
        """Fail unless the target builds untuned. Return a text that changes when old measurements no longer hold."""

    def measure(self, trials: Sequence[Trial], known: Mapping[Trial, Outcome]) -> Iterator[tuple[Trial, Outcome]]:
        """Each kernel's default must be its first trial. The caller adds each outcome to `known` at once."""

    def run_models(self, schedules: Mapping[str, Schedule]) -> dict[str, ModelCost]:
        """Build the target with these schedules, and run each model. Raise RejectedError if the schedules fail."""


def code_of(model: Model, codegen: Path) -> OutlinedCode:
    return read_code(codegen / f"{model.prefix}.json")


def checked_runs(device: served.Running, index: int, model: Model, code: OutlinedCode, least: int) -> list[Inference]:
    """Run a model at least `least` times on its first test samples, and compare it with the reference."""
    everything = Expected.load(model.expected)
    names = everything.about.names[:_SAMPLES]
    expected = replace(
        everything,
        about=msgspec.structs.replace(everything.about, names=names),
        outputs=[column[: len(names)] for column in everything.outputs],
    )
    runs = [
        served.run(device, index, code, [column[iteration % len(names)] for column in everything.inputs], metered=True)
        for iteration in range(max(least, len(names)))
    ]
    outputs = columns_of(arrays for arrays, _ in runs[: len(names)])
    if wrong := next(compare.mismatches(outputs, expected), ""):
        raise RejectedError(f"{model.name} differs from {everything.about.reference}: {wrong}")
    return [inference for _, inference in runs]
