"""Runs steps on Dask workers. Files travel through the remote cache. A step that no worker takes runs locally."""

import concurrent.futures
import contextlib
import logging
import os
import pickle
import queue
import re
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import distributed
import msgspec

from build_rules.base.errors import EdgeError
from build_rules.engine import settings
from build_rules.engine.job import Job
from build_rules.engine.remote.cache import RemoteCache
from build_rules.engine.remote.dask_worker import Answer, Order, serve
from build_rules.engine.worker import Reply
from build_rules.tools.identity import Tool

_LOOK_EVERY_SECONDS = 0.2


class _Lost(Exception):
    """This build can no longer use the cluster."""


class _Client(distributed.Client):  # type: ignore[misc]
    def __del__(self) -> None:
        """Dask would close a half-connected client as Python exits, wait for that in vain and print a traceback."""


class Cluster:
    def __init__(self, address: str, cache: RemoteCache, warn: Callable[[str], None]) -> None:
        if not re.fullmatch(r"((tcp|tls)://)?[^\s/@]+:[0-9]{1,5}/?", address):
            raise EdgeError("this is not a scheduler's address", where=settings.DASK, fix="write it as tcp://HOST:8786")
        self._address = address.rstrip("/")
        self._cache = cache
        self._warn = warn
        self._timeout = settings.remote_timeout()
        self._guard = threading.Lock()
        self._warnings: set[str] = set()
        self._client: distributed.Client | None = None
        self._lost = ""  # Why this build can no longer use the cluster.
        self._closed = False
        # Dask would log tracebacks for faults that this class reports in one line.
        for logger in ("distributed", "distributed.client"):
            logging.getLogger(logger).setLevel(logging.CRITICAL + 1)

    def run(self, job: Job, tools: Sequence[Tool], log: Path) -> tuple[str, Reply] | tuple[None, None]:
        """Run a job, and return the worker's address and reply. Inputs come from the store, and outputs go there."""
        answer = None
        try:
            order = msgspec.json.encode(Order(job, pickle.dumps(list(tools)), self._cache.address.shown))
        except (pickle.PicklingError, AttributeError, TypeError):
            return None, None  # A user's own tool class may not pickle, and then no worker can check it.
        try:
            if not self._lost and self._cache.upload({file.digest for file in job.files.values()}):
                answer = self._offer(job, order)
        except (_Lost, OSError, concurrent.futures.CancelledError) as error:
            if self._closed:
                raise KeyboardInterrupt from None
            self._lost = self._lost or (str(error) if isinstance(error, _Lost) else "it does not answer")
            self._warn_once(f"the Dask scheduler {self._address} is left out of this build: {self._lost}")
        if answer and (answer.failure or (entry := self._cache.fetch(job))):
            log.write_bytes(answer.log)
            return answer.worker, Reply(failure=answer.failure) if answer.failure else Reply(entry)
        return None, None

    def close(self) -> None:
        self._closed = True
        if self._client:
            with contextlib.suppress(OSError):
                self._client.close(timeout=self._timeout)

    def _connected(self) -> distributed.Client:
        with self._guard:
            if self._lost or self._closed:
                raise _Lost
            self._client = self._client or self._connect()
            return self._client

    def _connect(self) -> distributed.Client:
        """Connect on a thread that can be abandoned: Dask's own timeout does not cover the peer's first message."""
        outcome: queue.SimpleQueue[distributed.Client | Exception] = queue.SimpleQueue()

        def connect() -> None:
            try:
                outcome.put(_Client(self._address, timeout=self._timeout, set_as_default=False))
            except Exception as error:
                outcome.put(error)

        threading.Thread(target=connect, daemon=True).start()
        try:
            client = outcome.get(timeout=self._timeout)
        except queue.Empty:
            client = TimeoutError()
        if isinstance(client, Exception):
            # Dask reads any peer's first bytes as a length, so another protocol ends in errors such as MemoryError.
            cause = "it does not answer" if isinstance(client, OSError) else "it does not speak Dask's protocol"
            self._lost = f"{cause}; check that it runs, and that this is its port and not its dashboard's"
            raise _Lost(self._lost)
        return client

    def _workers(self) -> set[str]:
        client = self._connected()
        if client.status != "running":
            raise _Lost("it has gone")
        return set(client.sync(client.scheduler.ncores_running, callback_timeout=self._timeout))

    def _offer(self, job: Job, order: bytes) -> Answer | None:
        """Offer a job until a worker takes it, or all have refused."""
        refusers: set[str] = set()
        while not refusers or (willing := self._workers() - refusers):
            allowed = sorted(willing) if refusers else None
            key = f"{job.action.rpartition(':')[2]}-{os.urandom(16).hex()}"
            future = self._connected().submit(serve, job.plugin, order, key=key, workers=allowed)
            try:
                if not self._await(future, allowed):
                    continue
                if error := future.exception(self._timeout):
                    # Dask gives up on a task after a few workers have died while running it.
                    raise _Lost(f"{type(error).__name__}: {error}".partition("\n")[0])
                answer = msgspec.json.decode(future.result(self._timeout), type=Answer)
            finally:
                future.release()
            if not answer.refusal:
                return answer
            refusers.add(answer.worker)
            self._warn_once(f"the Dask worker {answer.worker} refuses: {answer.refusal}")
        return None

    def _await(self, future: distributed.Future, allowed: list[str] | None) -> bool:
        """Wait for a task. Dask moves it if its worker is lost. Return False if no allowed worker is left."""
        done = threading.Event()
        future.add_done_callback(lambda _: done.set())
        last_worker_seen = time.monotonic()
        while not done.wait(_LOOK_EVERY_SECONDS):
            workers = self._workers()
            if allowed and workers.isdisjoint(allowed):
                return False
            if workers:
                last_worker_seen = time.monotonic()
            elif time.monotonic() - last_worker_seen > self._timeout:
                raise _Lost(f"it has had no worker for {self._timeout:g} s")
        return True

    def _warn_once(self, text: str) -> None:
        if text not in self._warnings:
            self._warnings.add(text)
            self._warn(text)
