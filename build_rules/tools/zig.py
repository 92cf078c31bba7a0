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
    """The tool that a step names in order to call `run`."""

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
    """Where an environment has this package. Asking its Python would cost more than most compilations."""
    venv = python.parents[1]
    return next(venv.glob(f"Lib/site-packages/{package}" if os.name == "nt" else f"lib/*/site-packages/{package}"))


def run(arguments: process.Arguments) -> tuple[int, str]:
    """Run `zig ARGUMENTS`, and return its exit code and all that it printed.

    What Zig builds for itself goes to a lasting cache, whose entries it locks. That has debug information, which names
    the tools folder: link with `-s`, or with `-Wl,--strip-debug`, to keep it out of an output.
    """
    import tempfile

    program, cache = identity.prepared.get(ZIG.name) or ZIG.prepare(Path(os.devnull), print)
    # Only what it takes to start a program: Zig and Clang heed many variables, such as CPATH and ZIG_LIB_DIR.
    env = {name: os.environ[name] for name in ("SYSTEMROOT", "TMPDIR", "TEMP") if name in os.environ}
    env |= {"LC_ALL": "C", "NO_COLOR": "1", "SOURCE_DATE_EPOCH": "0", "ZIG_GLOBAL_CACHE_DIR": cache}
    # Zig would also keep each object that it compiles for us. That is the store's job.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as objects:
        return process.run([program, *arguments], env=env | {"ZIG_LOCAL_CACHE_DIR": objects}, timeout=_SECONDS)
