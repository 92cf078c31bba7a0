"""Starts processes."""

import contextlib
import os
import signal
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import IO

from build_rules.base.errors import EdgeError

Arguments = Sequence[str | PathLike[str]]
Process = subprocess.Popen[bytes]
TimeoutExpired = subprocess.TimeoutExpired
PIPE, MERGED, NOTHING = subprocess.PIPE, subprocess.STDOUT, subprocess.DEVNULL


def start(
    arguments: Arguments,
    *,
    stdin: int | IO[bytes] | None = NOTHING,
    stdout: int | IO[bytes] | None = PIPE,
    stderr: int | IO[bytes] | None = MERGED,
    env: Mapping[str, str] | None = None,
    own_group: bool = False,
    pass_fds: Sequence[int] = (),
    tethered: bool = False,
) -> Process:
    """Start a program without a shell. The caller must end it.

    On Linux, a `tethered` program is killed when the calling thread ends, even if that is by `kill -9`.
    """
    try:
        return subprocess.Popen(
            arguments,
            stdin=stdin,
            stdout=stdout,
            stderr=stderr,
            env=env,
            start_new_session=own_group,
            pass_fds=pass_fds,
            preexec_fn=_tether() if tethered and sys.platform == "linux" else None,
        )
    except OSError as error:
        raise EdgeError(f"cannot start {arguments[0]}: {error.strerror}", fix="run `doit-edge doctor`") from None


def run(arguments: Arguments, *, timeout: float = 600, env: Mapping[str, str] | None = None) -> tuple[int, str]:
    """Run a program to its end, and return its exit code and all that it printed."""
    with start(arguments, env=env) as process:
        try:
            output, _ = process.communicate(timeout=timeout)
        except subprocess.TimeoutExpired:
            what = f"{Path(arguments[0]).name} did not finish within {timeout:g} s, and was stopped"
            raise EdgeError(what) from None
        finally:
            if process.poll() is None:
                _end_descendants(process.pid)
                process.kill()
    return process.returncode, output.decode(errors="replace")


def end_group(leader: int) -> None:
    """Kill a process that was started with `own_group`, and all that it started."""
    with contextlib.suppress(ProcessLookupError, PermissionError):
        if sys.platform == "win32":
            run(["taskkill", "/F", "/T", "/PID", str(leader)])
        else:
            os.killpg(leader, signal.SIGKILL)


def _end_descendants(parent: int) -> None:
    """On Linux, kill a running program's descendants. A compiler's driver does its work in child processes."""
    children: dict[int, list[int]] = {}
    for status in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError, ValueError, IndexError):
            its_parent = int((status / "stat").read_bytes().rpartition(b")")[2].split()[1])  # See proc_pid_stat(5).
            children.setdefault(its_parent, []).append(int(status.name))
    family = children.pop(parent, [])
    for member in family:
        family += children.pop(member, [])
        with contextlib.suppress(OSError):
            os.kill(member, signal.SIGKILL)


def _tether() -> Callable[[], None]:
    """Return a function to run between fork and exec, which makes the child die with its parent: see prctl(2)."""
    import ctypes

    prctl, set_parent_death_signal, parent = ctypes.CDLL(None).prctl, 1, os.getpid()

    def in_child() -> None:
        prctl(set_parent_death_signal, signal.SIGKILL)
        if os.getppid() != parent:
            os._exit(1)

    return in_child
