"""Reads the environment variables that configure the store, the remote cache and Dask."""

import os
import re
from pathlib import Path

from build_rules.base.errors import EdgeError, unknown

STORE = "DOIT_EDGE_CACHE"
REMOTE = "DOIT_EDGE_REMOTE_CACHE"
REMOTE_MODE = "DOIT_EDGE_REMOTE_CACHE_MODE"
REMOTE_TOKEN = "DOIT_EDGE_REMOTE_CACHE_TOKEN"
REMOTE_TIMEOUT = "DOIT_EDGE_REMOTE_TIMEOUT"
DASK = "DOIT_EDGE_DASK"
STEP_TIME_LIMIT = "DOIT_EDGE_STEP_TIME_LIMIT"


def without_caches(empty_folder: Path) -> dict[str, str]:
    """Return the variables that make a build run every step itself: an empty store, no remote cache and no Dask."""
    return {STORE: str(empty_folder), REMOTE: "", DASK: ""}


def text(variable: str) -> str:
    return os.environ.get(variable, "").strip()


def seconds(variable: str, default: float) -> float:
    if not (given := text(variable)):
        return default
    if not re.fullmatch(r"[0-9]+(\.[0-9]+)?", given) or not float(given):
        raise EdgeError(f'"{given}" is not a number of seconds', where=variable)
    return float(given)


def remote_timeout() -> float:
    return seconds(REMOTE_TIMEOUT, 10)


def remote_is_writable() -> bool:
    modes = ("read-write", "read-only")
    if (mode := text(REMOTE_MODE).lower() or modes[0]) not in modes:
        raise EdgeError(unknown("mode", mode, modes), where=REMOTE_MODE)
    return mode == modes[0]
