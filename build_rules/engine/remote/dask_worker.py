"""Runs on a Dask worker: checks that its tools match the build's, and then runs the step as a local build does."""

import contextlib
import pickle
import tempfile
from collections.abc import Sequence
from pathlib import Path

import distributed
import msgspec
from msgspec import Struct

from build_rules.base.errors import EdgeError
from build_rules.engine import settings
from build_rules.engine.files import Digests
from build_rules.engine.job import Job
from build_rules.engine.pool import Pool
from build_rules.engine.remote.cache import RemoteCache
from build_rules.engine.resolve import plugin_digest, tool_identities
from build_rules.engine.store import Damaged, Store, cache_folder
from build_rules.engine.worker import Failure
from build_rules.tools import programs
from build_rules.tools.identity import Tool, prepare_all

_LOG_BYTES = 1 << 20
_digests = Digests()


class Order(Struct, frozen=True):
    job: Job
    tools: bytes  # Pickled.
    cache: str  # The remote cache's address, without credentials. The worker's own setting overrides it.


class Answer(Struct, frozen=True):
    """A worker's reply. If it has neither a refusal nor a failure, the result is in the remote cache."""

    worker: str
    refusal: str = ""
    failure: Failure | None = None
    log: bytes = b""


def serve(plugin: str, order: bytes) -> bytes:
    """Run one order. Never change this signature or Answer's first two fields: other versions need them to refuse."""
    worker = str(distributed.get_worker().address)
    try:
        if plugin != plugin_digest(_digests):
            raise EdgeError("it has another version of doit-edge")
        answer = _run(worker, msgspec.json.decode(order, type=Order))
    except (EdgeError, OSError) as error:
        answer = Answer(worker, refusal=error.what if isinstance(error, EdgeError) else str(error))
    except Damaged:
        answer = Answer(worker, refusal="its store is damaged")
    return msgspec.json.encode(answer)


def _run(worker: str, order: Order) -> Answer:
    job, tools = order.job, _same_tools(order)
    store = Store(cache_folder())
    trouble: list[str] = []
    cache = RemoteCache(settings.text(settings.REMOTE) or order.cache, store, trouble.append)
    if not cache.writable:
        raise EdgeError("its remote cache is read-only")
    with tempfile.TemporaryDirectory() as folder, contextlib.closing(Pool(store)) as pool:
        log = Path(folder, "log")
        log.touch()
        if not cache.download({file.digest for file in job.files.values()}):
            raise EdgeError("".join(trouble) or f"its remote cache, {cache.address.shown}, lacks the inputs")
        prepared = prepare_all(tools, log, print)
        reply = pool.run(job, prepared, log, _stop_if_unwanted)
        if reply.entry and not cache.share(job, reply.entry):
            raise EdgeError("".join(trouble) or "its store is damaged")
        with open(log, "rb") as stream:
            stream.seek(max(0, log.stat().st_size - _LOG_BYTES))
            return Answer(worker, failure=reply.failure, log=stream.read())


def _same_tools(order: Order) -> Sequence[Tool]:
    try:
        tools: Sequence[Tool] = pickle.loads(order.tools)
    except (ImportError, AttributeError) as error:
        raise EdgeError(f"it cannot load the step's tools: {error}") from None
    programs._installed.cache_clear()  # Packages may have been upgraded since this worker started.
    here = tool_identities(tools, _digests)
    for name, wanted in order.job.tools.items():
        if here.get(name) != wanted:
            raise EdgeError(f'its {name} is "{here.get(name)}", not "{wanted}"')
    return tools


def _stop_if_unwanted() -> None:
    """Raise an error if the build has ended. Dask cannot stop a thread, so the task must check for itself."""
    worker = distributed.get_worker()
    task = worker.state.tasks.get(worker.get_current_task())
    if task is None or task.state == "cancelled" or worker.status == distributed.Status.closing:
        raise EdgeError("the build has ended")
