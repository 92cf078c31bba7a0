"""The error type for users. It says where the fault is, what it is and how to fix it."""

import errno
import os
import re
from collections.abc import Iterable, Mapping

_ADVICE = {
    errno.ENOSPC: "free some space, or point DOIT_EDGE_CACHE at another disk",
    errno.EACCES: "check its owner and permissions",
    errno.EROFS: "build in a writable folder, with DOIT_EDGE_CACHE pointing at one too",
}


class EdgeError(Exception):
    """A fault that the user can fix. It is printed with no traceback.

    A `skippable` fault, such as a tool that is not installed, does not mean that any result is wrong. A task that only
    `wants` the failed task goes on without it.
    """

    def __init__(
        self, what: str, *, where: str = "", details: Iterable[str] = (), fix: str = "", skippable: bool = False
    ) -> None:
        super().__init__(what)
        self.skippable = skippable
        self.what = what
        self.where = where
        self.details = tuple(details)
        self.fix = fix

    def __str__(self) -> str:
        head = f"{self.where}: {self.what}" if self.where else self.what
        return "\n  ".join([head, *self.details, *([f"fix: {self.fix}"] if self.fix else [])])


class ToolError(EdgeError):
    """An external program failed. The step's log has its full output."""


def either(fixes: Iterable[str]) -> str:
    """Join fixes, any one of which will do, as the `fix` of an EdgeError."""
    return "\n   or: ".join(fixes)


def fix_for(output: str, advice: Mapping[str, str]) -> str:
    """Return the fix of the first pattern in `advice` that a program's output matches, or an empty string."""
    return next((fix for pattern, fix in advice.items() if re.search(pattern, output)), "")


def broken_link(path: str | os.PathLike[str], where: str = "") -> EdgeError | None:
    """Return an error if the path, or a folder above it, is a symbolic link whose target does not exist."""
    path = os.fspath(path)
    while not os.path.lexists(path) and path != os.path.dirname(path):
        path = os.path.dirname(path)
    if not os.path.islink(path) or os.path.exists(path):
        return None
    what = f"{path} is a link to {os.readlink(path)}, which does not exist"
    return EdgeError(what, where=where, fix="restore that, or replace the link")


def as_edge_error(error: EdgeError | OSError) -> EdgeError:
    """Turn an OSError into an EdgeError that names the file and gives advice."""
    if isinstance(error, EdgeError):
        return error
    if isinstance(error.filename, str) and (broken := broken_link(error.filename)):
        return broken
    what = error.strerror or str(error)
    return EdgeError(f"{error.filename}: {what}" if error.filename else what, fix=_ADVICE.get(error.errno or 0, ""))


def unknown(kind: str, word: str, choices: Iterable[str]) -> str:
    """Return the message for a name that is not in `choices`. It suggests the nearest one, or lists them if few."""
    import difflib  # Only a failing run pays for this import.

    by_lower = {choice.lower(): choice for choice in choices}
    complaint = f'unknown {kind} "{word}"'
    if near := difflib.get_close_matches(word.lower(), by_lower, n=1):
        return f'{complaint}; did you mean "{by_lower[near[0]]}"?'
    if 0 < len(by_lower) <= 16:
        return f"{complaint}; choose from {', '.join(sorted(by_lower.values()))}"
    return complaint
