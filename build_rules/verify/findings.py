"""What each check of a model is given, and what it gives back."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from build_rules.base.errors import EdgeError
from build_rules.base.outline import OutlinedCode
from build_rules.base.signature import Signature
from build_rules.model.accuracy.expected import Expected
from build_rules.model.convert.reference import read_signature
from build_rules.model.samples.dataset import Reader
from build_rules.model.samples.values import Array
from build_rules.platforms.devices.device import Inference
from build_rules.project.model import Preprocessing
from build_rules.project.schema import Gates
from build_rules.verify import served


@dataclass(frozen=True)
class ModelUnderTest:
    """The firmware must give the `expected` answers. The gates compare it with `source`."""

    device: served.Running
    index: int
    code: OutlinedCode
    expected: Expected
    source: Expected
    deployed: Path
    exported: Path
    is_interpreted: bool
    declared: Preprocessing
    data: Path | None  # The test data, or else the calibration data, if a check reads it again.
    gates: Gates
    labels: tuple[str, ...]

    @cached_property
    def original(self) -> Signature:
        """The model before the build quantised it."""
        return read_signature(self.exported)

    @cached_property
    def reader(self) -> Reader:
        """Its warnings can be ignored: the step that recorded `expected` has given them already."""
        return Reader(self.code.inputs, self.declared, self.original.inputs, self.original.operators)

    def run_sample(self, at: int, *, metered: bool) -> tuple[list[Array], Inference]:
        inputs = [column[at] for column in self.expected.inputs]
        return served.run(self.device, self.index, self.code, inputs, metered=metered)

    def gates_fault(self, details: Sequence[str], fix: str) -> EdgeError:
        what = f"{self.code.name} misses its [verify] gates"
        return EdgeError(what, where=self.declared.file, details=details, fix=fix)


@dataclass(frozen=True)
class Findings:
    row: Mapping[str, Any] = field(default_factory=dict)  # For `models.M` in verify.json.
    lines: Sequence[str] = ()
    warnings: Sequence[str] = ()
    faults: Sequence[EdgeError] = ()
    cost: Inference | None = None  # What each inference takes beside the model's run function.

    @classmethod
    def joined(cls, parts: Sequence["Findings"]) -> "Findings":
        return cls(
            {key: value for part in parts for key, value in part.row.items()},
            [line for part in parts for line in part.lines],
            [warning for part in parts for warning in part.warnings],
            [fault for part in parts for fault in part.faults],
        )
