"""The worker process. It reads one JSON request a line from standard input, and replies on standard output.

Until the reply, it writes a list of the action's counts of progress whenever they change.
"""

import contextlib
import gc
import os
import queue
import threading
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import msgspec
from msgspec import Struct

from build_rules.base import progress
from build_rules.base.errors import EdgeError, ToolError, as_edge_error
from build_rules.engine import scratch
from build_rules.engine.job import Entry, Job
from build_rules.engine.store import Damaged, Store
from build_rules.tools import identity, process

_DEFAULT_GC_THRESHOLD = gc.get_threshold()[0]
_REPORT_EVERY_SECONDS = 0.2


class Request(Struct, frozen=True):
    """Paths are bytes, because the worker's locale is UTF-8 and the build's may not be."""

    job: Job
    store: bytes
    log: bytes
    prepared: dict[str, list[bytes]]


class Failure(Struct, frozen=True):
    """An EdgeError in a form that can be sent between processes."""

    what: str
    where: str = ""
    details: tuple[str, ...] = ()
    fix: str = ""
    see_log: bool = False
    skippable: bool = False


class Reply(Struct, frozen=True):
    entry: Entry | None = None
    failure: Failure | None = None

    def entry_or_raise(self) -> Entry:
        """Return the entry, or raise the failure. A reply with neither means that the store had lost an input."""
        if failure := self.failure:
            kind = ToolError if failure.see_log else EdgeError
            raise kind(
                failure.what, where=failure.where, details=failure.details, fix=failure.fix, skippable=failure.skippable
            )
        if not self.entry:
            raise Damaged
        return self.entry


def main() -> None:
    # Move the pipes to new file descriptors, so that an action's own input and output cannot disturb them.
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.umask(0o022)
    lines: queue.SimpleQueue[bytes] = queue.SimpleQueue()

    def listen() -> None:
        for line in requests:
            lines.put(line)
        # The build has ended or was killed: leave no compiler or emulator running.
        process.end_group(os.getpid())

    threading.Thread(target=listen, daemon=True).start()
    while True:
        request = msgspec.json.decode(lines.get(), type=Request)
        with open(request.log, "ab") as log:
            os.dup2(log.fileno(), 1)
            os.dup2(log.fileno(), 2)
        with _reporting_progress(replies):
            reply = _serve(request)
        _send(replies, msgspec.json.encode(reply))


@contextlib.contextmanager
def _reporting_progress(replies: BinaryIO) -> Iterator[None]:
    watcher, finished = progress.Watcher(), threading.Event()

    def report() -> None:
        sent = b"[]"
        while not finished.wait(_REPORT_EVERY_SECONDS):
            if (counts := msgspec.json.encode(watcher.counts[:])) != sent:
                _send(replies, sent := counts)

    reporter = threading.Thread(target=report, daemon=True)
    reporter.start()
    with progress.watched_by(watcher):
        yield
    finished.set()
    reporter.join()


def _send(replies: BinaryIO, message: bytes) -> None:
    replies.write(message + b"\n")
    replies.flush()


def _serve(request: Request) -> Reply:
    # Importing TVM or ONNX makes many long-lived objects, which Python would otherwise scan again and again. A user's
    # action keeps the default, because it may rely on the collector to free large arrays.
    gc.set_threshold(_DEFAULT_GC_THRESHOLD if request.job.action_file else 100_000)
    identity.prepared.clear()
    identity.prepared.update({name: list(map(os.fsdecode, words)) for name, words in request.prepared.items()})
    try:
        return Reply(entry=scratch.run(request.job, Store(Path(os.fsdecode(request.store)))))
    except Damaged:
        return Reply()
    except EdgeError as error:
        with contextlib.suppress(OSError):  # The disk of the log may be full.
            print(error)
        see_log = isinstance(error, ToolError)
        return Reply(failure=Failure(error.what, error.where, error.details, error.fix, see_log, error.skippable))
    except BaseException as error:
        with contextlib.suppress(OSError):
            traceback.print_exc()
        return Reply(failure=_describe(error, request.job))


def _describe(error: BaseException, job: Job) -> Failure:
    what, fix = f"{type(error).__name__}: {error}", ""
    if isinstance(error, SystemExit):
        what, fix = f"the action called sys.exit({error.code!r})", "return from the action, or raise an exception"
    elif isinstance(error, FileNotFoundError | ModuleNotFoundError) and job.action_file:
        fix = "an action sees only installed packages and its own inputs: if this is a file or folder of yours, "
        fix += "add it to `inputs`"
    elif isinstance(error, OSError) and error.strerror:
        advice = as_edge_error(error)
        what, fix = advice.what, advice.fix
    frames = traceback.extract_tb(error.__traceback__)
    lines = [frame.lineno for frame in frames if job.action_file and frame.filename.endswith(job.action_file)]
    return Failure(what, details=tuple(f"at {job.action_file}:{line}" for line in lines[-1:]), fix=fix, see_log=True)


if __name__ == "__main__":
    main()
