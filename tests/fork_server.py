"""A server that runs doit in forked processes, which saves each run the time to start Python and to import doit.

Started with the word `warm`, it first imports TVM, onnxruntime and the other heavy libraries. Each worker, and each
esptool, is then a fork too. It is still a process of its own, with the pipes and the environment that doit gives it.

The server takes one JSON request a line. A request can ask for a fault at the Nth change to the disk. It can also ask
that actions run in doit's own process: a build then takes milliseconds, and a fault can strike the actions' writes too.
"""

import atexit
import contextlib
import errno
import functools
import gc
import importlib
import io
import json
import os
import runpy
import signal
import subprocess
import sys
import tempfile
import traceback

from doit import cmd_run, plugin
from doit.doit_cmd import DoitMain

import build_rules.deliver.release.lock
import build_rules.engine.doit_command
import build_rules.engine.doit_records
import build_rules.engine.remote.cache
import build_rules.rules.all
from build_rules.engine import files, pool, resolve, worker
from build_rules.engine.files import Digests
from build_rules.platforms import catalog
from build_rules.tools.programs import Program

KILLED = 137
_CHANGES = {"os.mkdir", "os.rename", "os.remove", "os.rmdir", "os.utime"}
_HEAVY = """
    ai_edge_litert.interpreter tflite_micro.python.tflite_micro.runtime onnxruntime esptool PIL.Image
    tvm.relax.frontend.onnx tvm.relax.frontend.tflite
    build_rules.backends.tvm.codegen build_rules.backends.nncase.build build_rules.backends.nncase.emit.codegen
    build_rules.compiler.frontends.onnx.translate build_rules.compiler.frontends.tflite.plain
    build_rules.model.int8.action
    build_rules.platforms.runnable build_rules.platforms.espressif.c3.emulator build_rules.platforms.devices.flash
    build_rules.verify.check build_rules.verify.infer build_rules.verify.self_test
"""
_SECONDS = 900
_SEARCH_PATH = list(sys.path)
_PLUGIN = os.path.join(build_rules.__path__[0], "")
_OLD_STREAMS = []  # Libraries may still hold them.


class ForkingPopen(subprocess.Popen):
    """Runs `python -P -m MODULE` in the forked child, in place of the `exec`."""

    def __init__(self, arguments, **options):
        if list(arguments[:3]) == [sys.executable, "-P", "-m"]:
            words = list(map(os.fspath, arguments[3:]))
            options["preexec_fn"] = functools.partial(run_module, words, dict(options.get("env") or os.environ))
        super().__init__(arguments, **options)


def run_module(words, env):
    code = 1
    try:
        gc.freeze()  # An object that is collected now would close a descriptor whose number is in use again.
        os.closerange(3, os.sysconf("SC_OPEN_MAX"))
        become(env)
        for name, module in list(sys.modules.items()):
            file = getattr(module, "__dict__", {}).get("__file__")
            if name not in _PRELOADED and file and not file.startswith((sys.prefix, sys.base_prefix, _PLUGIN)):
                del sys.modules[name]  # dodo.py, and what it has imported.
        sys.modules.pop(words[0] if words[0].startswith("build_rules") else "", None)
        sys.argv, sys.path[:] = words, _SEARCH_PATH
        runpy.run_module(words[0], run_name="__main__", alter_sys=True)
        code = 0
    except SystemExit as error:
        code = error.code or 0
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(code)


def become(env):
    """Take on what a new process would have found at its start."""
    os.environ.clear()
    os.environ.update(env)
    tempfile.tempdir = None
    _OLD_STREAMS.extend([sys.stdin, sys.stdout, sys.stderr])
    sys.stdin = io.TextIOWrapper(io.FileIO(0, closefd=False), "utf-8")
    sys.stdout, sys.stderr = (
        io.TextIOWrapper(io.FileIO(number, "w", closefd=False), "utf-8", "backslashreplace", write_through=True)
        for number in (1, 2)
    )
    cmd_run.opt_outfile["default"] = sys.stdout  # With any other stream, the engine never takes its shortcut.


def run_here(self, job, prepared, log):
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
                become(env)
                signal.alarm(_SECONDS)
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


def hash_programs_once():
    """Each new project would otherwise read the system's compilers and emulators again."""
    tools = [each.gcc for each in catalog.TOOLCHAINS.values() if isinstance(each, catalog.Toolchain)]
    tools += [tool for each in catalog.EMULATORS.values() for tool in each.tools if isinstance(tool, Program)]
    known, sha256 = Digests(), files.sha256
    for tool in dict.fromkeys(tools):
        if not tool.missing():
            tool.identity(known)
    files.sha256 = lambda path: known.files[path][1] if path in known.files else sha256(path)


if __name__ == "__main__":
    sys.dont_write_bytecode = True
    digest = resolve.plugin_digest(Digests())
    resolve.plugin_digest = lambda digests: digest
    plugin.entry_points = functools.cache(plugin.entry_points)
    for kind in ("COMMAND", "LOADER", "BACKEND", "REPORTER"):
        plugin.entry_points(group=f"doit.{kind}")
    gc.disable()
    if sys.argv[1:] == ["warm"]:
        for name in _HEAVY.split():
            importlib.import_module(name)
        hash_programs_once()
        subprocess.Popen = ForkingPopen
    _PRELOADED = set(sys.modules)
    gc.freeze()
    gc.set_threshold(50_000, 20, 100)  # As in tests/__init__.py.
    gc.enable()
    for line in sys.stdin:
        print(json.dumps(build(**json.loads(line))), flush=True)
