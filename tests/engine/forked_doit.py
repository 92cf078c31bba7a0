"""A server that runs doit in forked processes, which saves each run the time to start Python and to import doit.

It takes one JSON request a line. A request can ask for a fault at the Nth change to the disk. It can also ask that
actions run in doit's own process: a build then takes milliseconds, and a fault can strike the actions' writes too.
"""

import atexit
import contextlib
import errno
import functools
import gc
import json
import os
import sys
import tempfile
import traceback

from doit import plugin
from doit.doit_cmd import DoitMain

import build_rules.deliver.release.lock
import build_rules.engine.doit_command
import build_rules.engine.doit_records
import build_rules.engine.remote.cache
import build_rules.rules.all  # noqa: F401
from build_rules.engine import pool, resolve, worker
from build_rules.engine.files import Digests

KILLED = 137
_CHANGES = {"os.mkdir", "os.rename", "os.remove", "os.rmdir", "os.utime"}


def run_here(self, job, prepared, log, tick):
    path, actions = list(sys.path), sys.modules.pop("actions", None)
    tempfile.tempdir = str(self._scratch)
    with open(os.devnull, "w") as null, contextlib.redirect_stdout(null), contextlib.redirect_stderr(null):
        reply = worker._serve(worker.Request(job, bytes(self._store.folder), bytes(log), {}))
    sys.path = path
    sys.modules.pop("actions", None)
    sys.modules.update({"actions": actions} if actions else {})
    return reply


def inject(fault, at, struck):
    """A disk stays full or read-only from then on."""
    count = 0

    def hook(event, arguments):
        nonlocal count
        writes = event == "open" and isinstance(arguments[0], str | os.PathLike) and arguments[2] & os.O_CREAT
        if not (writes or event in _CHANGES) or arguments[0] == os.devnull:
            return
        count += 1
        if count == at:
            os.write(struck, b"!")
            if fault == "kill":
                os._exit(KILLED)
            if fault == "ctrl-c":
                raise KeyboardInterrupt
        takes_room = writes or (event == "os.mkdir" and not os.path.isdir(arguments[0]))
        if count >= at and (fault == "read-only" or (fault == "full" and takes_room)):
            code = errno.ENOSPC if fault == "full" else errno.EROFS
            raise OSError(code, os.strerror(code), os.fspath(arguments[0]))

    sys.addaudithook(hook)


def build(folder, env, words, workers=True, fault="", at=0):
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as struck:
        if not (child := os.fork()):
            code = 99
            try:
                os.dup2(output.fileno(), 1)
                os.dup2(output.fileno(), 2)
                os.chdir(folder)
                os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
                os.environ.clear()
                os.environ.update(env)
                if not workers:
                    pool.Pool.run = run_here
                if fault:
                    inject(fault, at, struck.fileno())
                code = DoitMain().run(words)
                atexit._run_exitfuncs()
            except BaseException:
                traceback.print_exc()
            finally:
                sys.stdout.flush()
                os._exit(code or 0)
        code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        output.seek(0)
        return {"code": code, "output": output.read().decode(), "struck": bool(os.fstat(struck.fileno()).st_size)}


if __name__ == "__main__":
    sys.dont_write_bytecode = True
    digest = resolve.plugin_digest(Digests())
    resolve.plugin_digest = lambda digests: digest
    plugin.entry_points = functools.cache(plugin.entry_points)
    for kind in ("COMMAND", "LOADER", "BACKEND", "REPORTER"):
        plugin.entry_points(group=f"doit.{kind}")
    gc.disable()
    for line in sys.stdin:
        print(json.dumps(build(**json.loads(line))), flush=True)
