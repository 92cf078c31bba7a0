"""`verify.json`, as a report reads it."""

import contextlib
from pathlib import Path

import msgspec
from msgspec import Struct

from build_rules.base.detection import BoxCounts, Scene
from build_rules.base.duration import Estimate
from build_rules.base.recording import Recording
from build_rules.deliver.report.confusion import Confusion


class LayerCost(Struct, frozen=True):
    instructions: int | None = None
    cycles: int | None = None
    estimated_microseconds: float | None = None


class Deployed(Struct, frozen=True):
    reference: str
    max_abs_error: float | None


class Triggers(Struct, frozen=True):
    hits: int
    misses: int
    false: int


class Load(Struct, frozen=True):
    load: float | None


class Measured(Struct, frozen=True):
    """One model's results. JSON has no infinity, so an infinite error is null, like one that was not measured."""

    samples: int
    reference: str
    deployed: Deployed
    max_abs_error: float | None = None
    min_cosine: float | None = None
    top1_agreement: float | None = None
    accuracy: float | None = None
    instructions: int | None = None
    instructions_leave_out: str | None = None
    cycles: int | None = None
    microseconds: float | None = None
    estimate: Estimate | None = None
    code_bytes: int | None = None
    stack_bytes: int | None = None
    layers: list[LayerCost] = []
    confusion: Confusion | None = None
    recordings: list[Recording] = []
    triggers: Triggers | None = None
    feed: Load | None = None
    boxes: BoxCounts | None = None
    scenes: list[Scene] = []


class Stack(Struct, frozen=True):
    size: int
    used: int | None  # None after an overflow.


class Verified(Struct, frozen=True):
    ok: bool
    ran_on: str
    firmware: str
    models: dict[str, Measured]
    build_id: str = ""
    extra_ram_bytes: int = 0
    stack: Stack | None = None
    faults: list[str] = []


def read_verified(path: Path) -> Verified:
    return msgspec.json.decode(path.read_bytes(), type=Verified)


def verified_earlier(path: Path, build_id: str) -> Verified | None:
    """Read the findings of a verify with a port, if they are for this build. No step keeps that file current."""
    with contextlib.suppress(OSError, ValueError):
        found = read_verified(path)
        if build_id and found.build_id == build_id:
            return found
    return None
