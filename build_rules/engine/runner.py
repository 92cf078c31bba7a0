"""Gets a job's result into the store: from the remote cache, from a Dask worker, or from a worker here."""

import functools
import hashlib
import importlib.util
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from build_rules.base.errors import EdgeError
from build_rules.engine import settings
from build_rules.engine.console import Console
from build_rules.engine.job import Entry, Job
from build_rules.engine.resolve import Resolved
from build_rules.engine.store import Store, cache_folder
from build_rules.tools.identity import Tool, prepare_all

if TYPE_CHECKING:  # A build with nothing to do must not pay for these imports.
    from build_rules.engine.pool import Pool
    from build_rules.engine.remote.cache import RemoteCache
    from build_rules.engine.remote.cluster import Cluster


class Runner:
    """Lasts as long as the project lock is held. Several threads may use it."""

    def __init__(self, console: Console) -> None:
        self._console = console
        self._guard = threading.RLock()
        self._closed = False
        self._pool: Pool | None = None
        self._cache: RemoteCache | None = None
        self._cluster: Cluster | None = None

    @functools.cached_property
    def store(self) -> Store:
        return Store(cache_folder())

    @functools.cached_property
    def remote_id(self) -> str:
        """Identifies the remote cache that results are uploaded to, without its credentials. It is "" if none."""
        if not (address := settings.text(settings.REMOTE)) or not settings.remote_is_writable():
            return ""
        return hashlib.sha256(address.rpartition("@")[2].encode()).hexdigest()[:12]

    def fetch(self, job: Job) -> Entry | None:
        cache = self._remote_cache()
        return cache.fetch(job) if cache else None

    def share(self, job: Job, entry: Entry) -> str:
        """Upload a result to the remote cache. Return `remote_id` if the cache now has it, else ""."""
        cache = self._remote_cache()
        return self.remote_id if cache and cache.share(job, entry) else ""

    def run(self, name: str, resolved: Resolved, tools: Sequence[Tool], log: Path) -> Entry:
        job, cluster, pool = resolved.job, self._dask(), self._workers()
        resolved.add_inputs_to(self.store)
        if cluster:
            with self._console.progress(name, log):
                worker, reply = cluster.run(job, tools, log)
            if reply:
                self._console.say(f"   {name} ran on {worker}")
                return reply.entry_or_raise()
        prepared = prepare_all(tools, log, self._console.complain)
        with self._console.progress(name, log):
            return pool.run(job, prepared, log).entry_or_raise()

    def close(self) -> None:
        with self._guard:
            self._closed = True
            if self._pool:
                self._pool.close()
            if self._cluster:
                self._cluster.close()

    def _warn(self, text: str) -> None:
        self._console.complain(f"warning: {text}")

    def _workers(self) -> "Pool":
        from build_rules.engine.pool import Pool

        with self._guard:
            if self._closed:
                raise KeyboardInterrupt  # Ctrl-C reaches only the main thread, which has closed this runner.
            self._pool = self._pool or Pool(self.store)
            return self._pool

    def _remote_cache(self) -> "RemoteCache | None":
        with self._guard:
            if not self._cache and (address := settings.text(settings.REMOTE)):
                from build_rules.engine.remote.cache import RemoteCache

                self._cache = RemoteCache(address, self.store, self._warn)
            return self._cache

    def _dask(self) -> "Cluster | None":
        with self._guard:
            if not self._cluster and (address := settings.text(settings.DASK)):
                if not (self.remote_id and (cache := self._remote_cache())):
                    fix = f"set {settings.REMOTE} to a cache that this machine and the workers can write to"
                    raise EdgeError("a step's files reach Dask through the remote cache", where=settings.DASK, fix=fix)
                if not importlib.util.find_spec("distributed"):
                    fix = "in your clone of doit-edge, run: pip install -e '.[dask]'"
                    raise EdgeError("Dask is not installed", where=settings.DASK, fix=fix)
                from build_rules.engine.remote.cluster import Cluster

                self._cluster = Cluster(address, cache, self._warn)
            return self._cluster
