"""What each check of a model is given, and what it gives back."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from build_rules.base.errors import EdgeError
from build_rules.base.outline import OutlinedCode
from build_rules.model.accuracy.expected import Expected
from build_rules.platforms.devices.device import Inference
from build_rules.project.model import Preprocessing
from build_rules.project.schema import Gates
from build_rules.verify.served import Running


@dataclass(frozen=True)
class ModelUnderTest:
    """The firmware must give the `expected` answers. The gates compare it with `source`."""

    device: Running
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


@dataclass(frozen=True)
class Findings:
    row: Mapping[str, Any] = field(default_factory=dict)  # For `models.M` in verify.json.
    lines: Sequence[str] = ()
    warnings: Sequence[str] = ()
    faults: Sequence[EdgeError] = ()
    cost: Inference | None = None  # What each inference takes beside the model's run function.
