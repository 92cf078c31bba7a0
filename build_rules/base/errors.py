"""The one error type, which says where, what and how to fix it."""

import errno
import os
from collections.abc import Iterable

_ADVICE = {
    errno.ENOSPC: "free some space, or point DOIT_EDGE_CACHE at another disk",
    errno.EACCES: "check its owner and permissions",
    errno.EROFS: "build in a writable folder, with DOIT_EDGE_CACHE pointing at one too",
}


class EdgeError(Exception):
    """A fault that the user can mend. It is shown as it stands, with no traceback.

    A `skippable` fault says nothing against the results, as when a tool is not installed. A task that only `wants` the
    failed one goes on without it.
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
    """An outside program failed, and the step's log has the whole story."""


def broken_link(path: str | os.PathLike[str], where: str = "") -> EdgeError | None:
    """The complaint, if a path or a folder above it is a link that leads nowhere."""
    path = os.fspath(path)
    while not os.path.lexists(path) and path != os.path.dirname(path):
        path = os.path.dirname(path)
    if not os.path.islink(path) or os.path.exists(path):
        return None
    what = f"{path} is a link to {os.readlink(path)}, which does not exist"
    return EdgeError(what, where=where, fix="restore that, or replace the link")


def as_edge_error(error: EdgeError | OSError) -> EdgeError:
    """A fault of the operating system gets its file and its advice."""
    if isinstance(error, EdgeError):
        return error
    if isinstance(error.filename, str) and (broken := broken_link(error.filename)):
        return broken
    what = error.strerror or str(error)
    return EdgeError(f"{error.filename}: {what}" if error.filename else what, fix=_ADVICE.get(error.errno or 0, ""))


def unknown(kind: str, word: str, choices: Iterable[str]) -> str:
    """Word the complaint about a name that is not among `choices`, with the nearest one or else all of them."""
    import difflib  # Only a failing run pays for this import.

    by_lower = {choice.lower(): choice for choice in choices}
    complaint = f'unknown {kind} "{word}"'
    if near := difflib.get_close_matches(word.lower(), by_lower, n=1):
        return f'{complaint}; did you mean "{by_lower[near[0]]}"?'
    if 0 < len(by_lower) <= 16:
        return f"{complaint}; choose from {', '.join(sorted(by_lower.values()))}"
    return complaint
