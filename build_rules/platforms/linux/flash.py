"""The `flash` and `monitor` tasks of a Linux target."""

import os
import threading
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from build_rules.base.errors import EdgeError
from build_rules.platforms.devices.console import Lines
from build_rules.platforms.devices.link import Say
from build_rules.platforms.linux.client import PATIENCE, stopped
from build_rules.platforms.linux.device import can_run, launcher_at
from build_rules.platforms.linux.launcher import Launcher
from build_rules.platforms.linux.manifest import APP, BUILTIN, read_manifest
from build_rules.platforms.linux.site import find_site
from build_rules.tools import process

_NOT_FOUND = 127  # The exit status when the shell cannot find a program, or the loader a library.
_LINES_KEPT = 50


def flash(*, bundle: Path, virtual: Path, port: str | None, say: Say, sysroot: str = "") -> None:
    """Copy a bundle to a board or folder, run its self-test there, and then make it the current one."""
    manifest, site = read_manifest(bundle), find_site(port, Path(virtual))
    site.receive(bundle, manifest, say)
    if can_run(site, manifest):
        with launcher_at(site, site.path_of(manifest), manifest, sysroot) as launcher:
            _self_test(launcher, say)
    else:
        say(f"the self-test was not run, since this machine cannot run it; on the board, run current/{BUILTIN}")
    site.switch(manifest)
    say(f"{site}/current is now build {manifest.build_id}; its program is {manifest.program}")


def _self_test(launcher: Launcher, say: Say) -> None:
    say(f"running the self-test {launcher.place}")
    status, printed = _run(launcher.command([BUILTIN]), say, process.NOTHING, PATIENCE)
    if status == 0:
        return
    kept = "`current` is left as it was"
    if failures := [line for line in printed if "self-test FAILED" in line]:
        fix = "run the target's verify task, with this port and without"
        raise EdgeError(f"the bundle failed its self-test; {kept}", details=failures, fix=fix)
    error = stopped(status, printed, launcher.place)
    raise EdgeError(f"{error.what}; {kept}", details=error.details, fix=error.fix)


def monitor(*, own_app: bool, virtual: Path, port: str | None, say: Say, sysroot: str = "") -> None:
    """Run the program that was last flashed, with the user's keyboard as its input."""
    site = find_site(port, Path(virtual))
    current, program = f"{site.folder}/current", APP if own_app else BUILTIN
    unflashed = EdgeError(f"there is no current/{program}", where=str(site), fix="run the target's flash task first")
    say(f"running {site}/current/{program}; Ctrl-C ends")
    with suppress(KeyboardInterrupt):
        if site.login:
            # Without a terminal on the board, the program would keep running after ssh ends.
            status, printed = _run(site.command([f"{current}/{program}"], terminal=os.isatty(0)), say, None)
            if status == _NOT_FOUND and not any("shared libraries" in line for line in printed):
                raise unflashed
            place = f"on {site.login}"
        elif not Path(current, program).is_file():
            raise unflashed
        else:
            with launcher_at(site, current, read_manifest(Path(current)), sysroot) as launcher:
                (status, printed), place = _run(launcher.command([program]), say, None), launcher.place
        if status != 0:
            error = stopped(status, printed, place)
            raise EdgeError(error.what, fix=error.fix or (site.advice(printed) if status == 255 else ""))


def _run(command: Sequence[str], say: Say, stdin: int | None, seconds: float | None = None) -> tuple[int, list[str]]:
    """Run a command, and show its output as it comes. Return its exit status and its last lines."""
    lines, printed = Lines(), list[str]()
    with process.start(command, stdin=stdin, tethered=True) as program:
        assert program.stdout
        watchdog = threading.Timer(seconds or threading.TIMEOUT_MAX, program.kill)
        watchdog.start()
        try:
            while True:
                data = os.read(program.stdout.fileno(), 65536)
                for line in lines.feed(data) if data else lines.flush():
                    say(line)
                    printed = [*printed[-_LINES_KEPT:], line]
                if not data:
                    return program.wait(), printed
        finally:
            watchdog.cancel()
            program.kill()
