"""Progress bars on a pseudo-terminal, and plain lines anywhere else."""

import contextlib
import io
import os
import pty
import re
import signal

import pytest

from build_rules.base import progress
from build_rules.engine import console
from tests.waiting import wait_for

STEPS = """
Step("left", "actions:count", {}, {"result": "build/left"}, {"stop": 3}),
Step("right", "actions:count", {}, {"result": "build/right"}, {"stop": 7}),
"""
ACTIONS = """
from build_rules.base.progress import track


def count(result, stop):
    for at in track(range(9), "samples"):
        time.sleep(120 * (at == stop))
"""
HIDE_CURSOR, SHOW_CURSOR, ERASE_LINE = "\x1b[?25l", "\x1b[?25h", "\x1b[2K"


@pytest.mark.slow
def test_parallel_workers_each_have_a_bar_and_ctrl_c_erases_them(toy):
    terminal, end = pty.openpty()
    options = {"stdout": end, "env": {"TERM": "xterm", "COLUMNS": "80"}}
    interruptible = {"preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}
    with toy.declare(STEPS, ACTIONS).start("-n", 2, "left", "right", **options, **interruptible) as build:
        os.close(end)
        seen = b""
        while not (re.search(rb"left .* samples 3/9", seen) and re.search(rb"right .* samples 7/9", seen)):
            seen += os.read(terminal, 4096)
        build.send_signal(signal.SIGINT)
        with contextlib.suppress(OSError):  # On Linux, that is how a terminal ends.
            while block := os.read(terminal, 4096):
                seen += block
    os.close(terminal)
    assert build.returncode == 130
    text = seen.decode()
    rows = re.split(r"[\r\n]", re.sub(r"\x1b\[[?\d;]*[a-zA-Z]", "", text))
    assert max(map(len, rows)) + len("^C") < 80, "the terminal's echo of Ctrl-C would wrap"
    assert text.rfind(SHOW_CURSOR) > text.rfind(HIDE_CURSOR)
    assert text.rpartition(ERASE_LINE)[2] == "interrupted; the finished steps are kept\r\n"


def test_a_pipe_gets_a_plain_line_after_a_silence(monkeypatch):
    for name in ("_DRAW_EVERY_SECONDS", "_BAR_AFTER_SECONDS", "_SILENT_SECONDS"):
        monkeypatch.setattr(console, name, 0.01)
    monkeypatch.setenv("FORCE_COLOR", "1")
    with contextlib.closing(console.Console()) as printer:
        printer.out = io.StringIO()
        with printer.progress("verify:t"), progress.working("recordings", 2000), progress.working("runs"):
            wait_for(lambda: ", runs" in printer.out.getvalue())
    assert re.fullmatch(r"(   verify:t is at \d+ s; recordings 0/2,000(, runs)?\n)+", printer.out.getvalue())
