"""Starts worker processes, and reuses them within one run so that their imports are paid for once."""

import contextlib
import math
import os
import queue
import site
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path

import msgspec

from build_rules.base import progress
from build_rules.engine import settings
from build_rules.engine.job import Job
from build_rules.engine.store import Store
from build_rules.engine.worker import Failure, Reply, Request
from build_rules.tools import process

# The only variables that a worker inherits. They let it find programs and start Python, and set the tools' time limit.
_INHERITED = (
    "PATH",
    "LD_LIBRARY_PATH",
    "DYLD_LIBRARY_PATH",
    "PYTHONHOME",
    "SYSTEMROOT",
    "PATHEXT",
    "DOIT_EDGE_TIME_LIMIT",
)
_FIXED = {
    "LC_ALL": "C.UTF-8",
    "TZ": "UTC",
    "SOURCE_DATE_EPOCH": "315532800",  # 1980, the earliest time that a zip file can hold.
    "PYTHONHASHSEED": "0",
    "PYTHONUTF8": "1",
    "PYTHONUNBUFFERED": "1",
}
_MESSAGE = msgspec.json.Decoder(Reply | list[progress.Count])


class Pool:
    """The workers of one run. Until it is closed, its lease keeps `cache gc` from removing the files that they use."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._limit = settings.seconds(settings.STEP_TIME_LIMIT, math.inf)
        self._guard = threading.Lock()
        self._closed = False
        self._ending = contextlib.ExitStack()
        self._scratch = self._ending.enter_context(store.lease())
        self._idle: list[_Worker] = []

    def run(
        self, job: Job, prepared: dict[str, list[str]], log: Path, tick: Callable[[], None] = lambda: None
    ) -> Reply:
        """Run a job, calling `tick` a few times a second meanwhile. Its counts of progress become this thread's."""
        with self._guard:
            self._check_open()
            if not self._idle:
                self._idle.append(_Worker(self._scratch, log))
                self._ending.callback(self._idle[0].end)
            worker = self._idle.pop()
        encoded = {name: list(map(os.fsencode, words)) for name, words in prepared.items()}
        request = Request(job, bytes(self._store.folder), bytes(log.absolute()), encoded)
        counts = progress.current_watcher().counts
        own = counts[:]

        def on_progress(theirs: list[progress.Count]) -> None:
            counts[:] = own + theirs
            tick()

        try:
            reply = worker.ask(request, on_progress, self._limit)
        finally:
            counts[:] = own
        self._check_open()
        # Do not reuse a worker that has imported a user's modules, or whose action has crashed.
        if job.action_file or (reply.failure and reply.failure.see_log):
            worker.end()
        else:
            with self._guard:
                self._idle.append(worker)
        return reply

    def close(self) -> None:
        with self._guard:
            self._closed = True
            self._ending.close()

    def _check_open(self) -> None:
        if self._closed:
            raise KeyboardInterrupt  # Ctrl-C reaches only the main thread, which has closed this pool.


class _Worker:
    def __init__(self, scratch: Path, log: Path) -> None:
        with open(log, "ab") as early_errors:
            self._process = process.start(
                [sys.executable, "-P", "-m", "build_rules.engine.worker"],
                stdin=process.PIPE,
                stderr=early_errors,
                env=_environment(scratch),
                own_group=True,
            )
        self._replies: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._ended = False
        threading.Thread(target=self._listen, daemon=True).start()

    def _listen(self) -> None:
        assert self._process.stdout
        with self._process.stdout as lines:
            for line in lines:
                self._replies.put(line)

    def ask(self, request: Request, on_progress: Callable[[list[progress.Count]], None], limit: float) -> Reply:
        assert self._process.stdin
        deadline = time.monotonic() + limit
        with contextlib.suppress(BrokenPipeError):
            self._process.stdin.write(msgspec.json.encode(request) + b"\n")
            self._process.stdin.flush()
        message: Reply | list[progress.Count] = []
        while (code := self._process.poll()) is None:
            with contextlib.suppress(queue.Empty):
                message = _MESSAGE.decode(self._replies.get(timeout=0.2))
            if isinstance(message, Reply):
                return message
            on_progress(message)
            if time.monotonic() > deadline:
                fix = f"if it needs longer, set {settings.STEP_TIME_LIMIT} to more seconds"
                what = f"it did not finish within {limit:g} s, and was stopped"
                return Reply(failure=Failure(what, fix=fix, see_log=True))
        how = f"was killed by signal {-code}" if code < 0 else f"exited with code {code}"
        fix = "the system may be out of memory: run fewer steps at once" if code == -9 else ""
        return Reply(failure=Failure(f"the action's process {how}", fix=fix, see_log=True))

    def end(self) -> None:
        if not self._ended:
            self._ended = True
            process.end_group(self._process.pid)
            self._process.wait()
            assert self._process.stdin
            with contextlib.suppress(OSError):
                self._process.stdin.close()


def _environment(scratch: Path) -> dict[str, str]:
    search = [os.path.abspath(entry) for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep) if entry]
    # This process may have found the plugin in dodo.py's folder, which a worker does not search.
    if (beside_package := str(Path(__file__).parents[2])) not in [*site.getsitepackages(), site.getusersitepackages()]:
        search.insert(0, beside_package)
    return (
        {name: os.environ[name] for name in _INHERITED if name in os.environ}
        | dict.fromkeys(("HOME", "USERPROFILE", "TMPDIR", "TEMP"), str(scratch))
        | {"PYTHONPATH": os.pathsep.join(search), "PYTHONUSERBASE": site.getuserbase()}
        | _FIXED
    )
