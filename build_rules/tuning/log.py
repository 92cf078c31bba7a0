"""The tuning log, `targets/T.tuning.json`. Users commit it, so its format must not change: see docs/tuning.md."""

import hashlib
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from build_rules.base.errors import EdgeError
from build_rules.base.json_file import json_bytes
from build_rules.base.text import read_text

SCHEMA = 1

Schedule = Mapping[str, int]
Unit = Literal["estimated cycles", "instructions", "cycles", "nanoseconds"]


class Costs(Struct, frozen=True):
    default: int
    tuned: int


class Entry(Struct, frozen=True):
    schedule: Schedule
    default_schedule: Schedule  # What it was measured against: see `review` in kernels.py.
    cost: Costs | None  # The cost of the kernel alone. None if its default could not be measured.


class Log(Struct, frozen=True, kw_only=True):
    schema: int = SCHEMA
    board: str
    unit: Unit
    models: dict[str, Costs]
    kernels: dict[str, Entry]
    checksum: str = ""

    @property
    def is_edited(self) -> bool:
        return self.checksum != _checksum(self)


class NewerLogError(EdgeError):
    """A newer doit-edge wrote the log. It is not damaged, and must not be overwritten."""


class _Versioned(Struct):
    schema: int


def encode(log: Log) -> bytes:
    return json_bytes(replace(log, checksum=_checksum(log)))


def read_log(path: Path, task: str) -> Log:
    """`task` is the task that writes the log, which error messages name."""
    text, where = read_text(path), path.as_posix()
    tune_again = f"run `doit {task}`; or delete it, to build with the default schedules"
    if conflict := re.search(r"^<{7} ", text, re.MULTILINE):
        line = text.count("\n", 0, conflict.start()) + 1
        what, fix = "the tuning log has a merge conflict", f"take one side whole; or {tune_again}"
        raise EdgeError(what, where=f"{where}:{line}", fix=fix)
    try:
        schema = msgspec.json.decode(text, type=_Versioned).schema
        if schema > SCHEMA:
            what = f"the tuning log has schema {schema}, and this doit-edge reads only schema {SCHEMA}"
            raise NewerLogError(what, where=where, fix="upgrade doit-edge; or delete the log, and tune again")
        if schema < 1:
            raise ValueError(f"there is no schema {schema}")
        return msgspec.json.decode(text, type=Log)
    except (ValueError, RecursionError) as error:
        fix = f"restore it from version control; or {tune_again}"
        raise EdgeError("the tuning log is damaged", where=where, details=[str(error)], fix=fix) from None


def _checksum(log: Log) -> str:
    """Hash the parsed values, so that other line endings or a JSON formatter do not change the checksum."""
    return hashlib.sha256(msgspec.json.encode(replace(log, checksum=""), order="sorted")).hexdigest()[:16]
