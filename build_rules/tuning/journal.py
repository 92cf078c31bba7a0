"""The measurements so far. They are saved to disk, so that an interrupted search can resume."""

import contextlib
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec import Struct

from build_rules.engine.state import write_whole


class Trial(NamedTuple):
    """One candidate of one kernel: an index into the list of kernels, and one into that kernel's candidates."""

    kernel: int
    candidate: int

    @property
    def name(self) -> str:
        return f"trial_{self.kernel}_{self.candidate}"


class Outcome(Struct, frozen=True):
    cost: int = 0
    fault: str = ""  # Why the candidate cannot be used, if it cannot.
    arena_bytes: int = 0
    code_bytes: int = 0
    digest: bytes = b""  # A digest of its output. Only a microcontroller gives one.


class _Saved(Struct):
    conditions: str
    outcomes: list[tuple[Trial, Outcome]]


class Journal:
    """`conditions` covers all that a measurement depends on. Measurements under other conditions are dropped."""

    def __init__(self, file: Path, conditions: str) -> None:
        self._file, self._conditions = file, conditions
        self.outcomes: dict[Trial, Outcome] = {}
        with contextlib.suppress(FileNotFoundError, ValueError):
            saved = msgspec.json.decode(file.read_bytes(), type=_Saved)
            self.outcomes = dict(saved.outcomes) if saved.conditions == conditions else {}

    def add(self, trial: Trial, outcome: Outcome) -> None:
        self.outcomes[trial] = outcome
        write_whole(self._file, msgspec.json.encode(_Saved(self._conditions, list(self.outcomes.items()))))
