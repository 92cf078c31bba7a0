"""Writes the files that tell the user about a run: `build/last-run.json` and the logs."""

import re
import urllib.parse
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from build_rules.base.json_file import json_bytes
from build_rules.engine.state import write_whole

_LAST_RUN = Path("build", "last-run.json")

Outcome = Literal["ran", "restored", "current", "failed", "skipped"]


class Record(Struct, frozen=True):
    """A row of `build/last-run.json`."""

    task: str
    outcome: Outcome
    reason: str
    seconds: float


class _LastRun(Struct):
    steps: list[Record]


def folded(records: Mapping[str, Record], owner_of: Callable[[str], str]) -> Iterable[Record]:
    """Count each part's time, and its failure, as its task's. A part that alone had work to do keeps its row."""
    rows = dict(records)
    for name, record in records.items():
        if (task := owner_of(name)) == name or record.outcome == "skipped":
            continue
        if record.outcome == "failed":
            rows[task] = replace(rows.pop(name), task=task)
        elif (row := rows.get(task)) and (row.outcome != "current" or record.outcome == "current"):
            rows[task] = replace(row, seconds=round(row.seconds + rows.pop(name).seconds, 3))
    return rows.values()


def write_last_run(records: Iterable[Record]) -> None:
    write_whole(_LAST_RUN, json_bytes({"schema": 1, "steps": list(records)}))


def read_last_run() -> list[Record]:
    """Return the rows of the last run, or none if the file is missing or damaged."""
    try:
        return msgspec.json.decode(_LAST_RUN.read_bytes(), type=_LastRun).steps
    except (OSError, ValueError):
        return []


def empty_log(name: str) -> Path:
    stem = re.sub(r"[^\w.-]", lambda match: urllib.parse.quote(match[0], safe=""), name.replace(":", "-"))
    log = Path("build", "logs", f"{stem}.log")
    log.parent.mkdir(parents=True, exist_ok=True)
    log.write_bytes(b"")
    return log
