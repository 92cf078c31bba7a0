"""Zig as a C compiler: Clang and LLD for many targets, in a wheel that pip installs on every system."""

import os
from collections.abc import Callable
from pathlib import Path

from msgspec import Struct

from build_rules.tools import identity, process
from build_rules.tools.environments import LOCKS, Environment

ENVIRONMENT = Environment("zig", LOCKS / "zig.txt", "400 MB")

# The first link for a target compiles that target's start-up files and run-time routines.
_SECONDS = 1800


class Zig(Struct, frozen=True):
    """The tool that a step must list in order to call `run`."""

    name: str = "zig"

    def identity(self, memory: identity.Memory) -> str:
        return ENVIRONMENT.identity(memory)

    def prepare(self, log: Path, say: Callable[[str], None]) -> list[str]:
        """Install Zig unless it is there, and return its program and the folder of its cache."""
        (python,) = ENVIRONMENT.prepare(log, say)
        program = package_folder(Path(python), "ziglang") / ("zig.exe" if os.name == "nt" else "zig")
        return [str(program), str(Path(python).parents[1] / "zig-cache")]


ZIG = Zig()


def package_folder(python: Path, package: str) -> Path:
    """Return a package's folder in an environment. Asking its Python would take longer than most compilations."""
    venv = python.parents[1]
    return next(venv.glob(f"Lib/site-packages/{package}" if os.name == "nt" else f"lib/*/site-packages/{package}"))


def run(arguments: process.Arguments) -> tuple[int, str]:
    """Run `zig ARGUMENTS`, and return its exit code and all that it printed.

    Zig keeps the run-time libraries that it builds in a permanent cache, and locks the entries itself. Their debug
    information names the tools folder. Link with `-s` or `-Wl,--strip-debug` to keep that path out of an output.
    """
    import tempfile

    program, cache = identity.prepared.get(ZIG.name) or ZIG.prepare(Path(os.devnull), print)
    # Pass only the variables needed to start a program. Zig and Clang obey many others, such as CPATH and ZIG_LIB_DIR.
    env = {name: os.environ[name] for name in ("SYSTEMROOT", "TMPDIR", "TEMP") if name in os.environ}
    env |= {"LC_ALL": "C", "NO_COLOR": "1", "SOURCE_DATE_EPOCH": "0", "ZIG_GLOBAL_CACHE_DIR": cache}
    # Use a temporary local cache. Otherwise Zig would keep every object file, which the store already does.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as objects:
        return process.run([program, *arguments], env=env | {"ZIG_LOCAL_CACHE_DIR": objects}, timeout=_SECONDS)
