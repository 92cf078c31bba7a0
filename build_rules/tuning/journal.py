"""What has been measured so far. It is kept on disk, so that an interrupted search resumes."""

import contextlib
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec import Struct

from build_rules.engine.state import write_whole


class Trial(NamedTuple):
    """Positions in the list of kernels, and in that kernel's candidates."""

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
    digest: bytes = b""  # Of its output, on a microcontroller.


class _Saved(Struct):
    setting: str
    outcomes: list[tuple[Trial, Outcome]]


class Journal:
    """`setting` stands for all that a measurement depends on. What was saved under another is dropped."""

    def __init__(self, file: Path, setting: str) -> None:
        self._file, self._setting = file, setting
        self.outcomes: dict[Trial, Outcome] = {}
        with contextlib.suppress(FileNotFoundError, ValueError):
            saved = msgspec.json.decode(file.read_bytes(), type=_Saved)
            self.outcomes = dict(saved.outcomes) if saved.setting == setting else {}

    def add(self, trial: Trial, outcome: Outcome) -> None:
        self.outcomes[trial] = outcome
        write_whole(self._file, msgspec.json.encode(_Saved(self._setting, list(self.outcomes.items()))))
