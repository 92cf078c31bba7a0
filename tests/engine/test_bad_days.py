"""Real processes on a bad day. `test_any_history.py` has full and read-only disks at each write."""

import os
import resource
import shutil
import signal
import sys

import pytest

from build_rules.base.errors import EdgeError
from build_rules.tools import process
from tests.waiting import is_running, wait_for

pytestmark = pytest.mark.slow

HANG = """
def hang(result, counter):
    import subprocess
    child = subprocess.Popen(["sleep", "600"])
    note(counter, f"{os.getpid()} {child.pid}")
    child.wait()
"""
HANGING = 'Step("NAME", "actions:hang", {}, {"result": "build/NAME"}, {"counter": COUNTER}),'


def test_a_step_that_hangs_is_stopped_with_all_that_it_started(toy):
    toy.declare(HANGING.replace("NAME", "hang"), HANG)
    output = toy.fails("hang", env={"DOIT_EDGE_STEP_TIME_LIMIT": "2"})
    assert "hang: it did not finish within 2 s, and was stopped\n  log: build/logs/hang.log\n  fix: " in output
    pids = toy.runs()
    wait_for(lambda: not any(map(is_running, pids)))


def test_a_program_that_hangs_is_stopped_with_its_children(tmp_path):
    with pytest.raises(EdgeError, match="sh did not finish within 1 s"):
        process.run(["sh", "-c", 'sleep 600 & echo $$ $! > "$0"; wait', tmp_path / "pids"], timeout=1)
    wait_for(lambda: not any(map(is_running, (tmp_path / "pids").read_text().split())))


def test_ctrl_c_among_parallel_steps_says_so_and_blames_no_step(toy):
    toy.declare(HANGING.replace("NAME", "left") + HANGING.replace("NAME", "right"), HANG)
    with toy.start("-n", 2, "left", "right") as build:
        wait_for(lambda: len(toy.counter.read_text().split()) == 4)
        build.send_signal(signal.SIGINT)
        lines = [line for line in build.communicate()[0].splitlines() if not line.startswith((".  ", "   "))]
    assert (build.returncode, lines) == (130, ["interrupted; the finished steps are kept"])
    pids = toy.runs()
    wait_for(lambda: not any(map(is_running, pids)))


def test_a_write_that_fails_half_way_leaves_nothing_in_the_store(built):
    built.write("in.txt", "x" * 3_000_000)
    output = built.fails("reverse", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (2 << 20, 2 << 20)))
    assert f"shout: cannot write to the store in {built.cache}: File too large\n  fix: point DOIT_EDGE_CACHE" in output
    assert not list((built.cache / "incoming").iterdir())
    built.doit("reverse")
    assert (built / "build/back.txt").read_text() == "X" * 3_000_000


@pytest.mark.skipif(sys.platform != "linux", reason="root gives up its rights with setpriv")
def test_a_read_only_store_gives_what_it_has_and_explains_the_rest(built, monkeypatch, tmp_path):
    if os.getuid() == 0:
        python = tmp_path / "python"
        python.write_text(f'#!/bin/sh\nexec setpriv --bounding-set=-dac_override "{sys.executable}" "$@"\n')
        python.chmod(0o755)
        monkeypatch.setattr(sys, "executable", str(python))
        monkeypatch.setattr(built, "forks", False)  # A forked doit would keep root's rights.
    paths = [built.cache, *built.cache.rglob("*")]
    for path in paths:
        path.chmod(0o555)
    shutil.rmtree(built / "build")
    built.doit("reverse")
    assert built.tasks_that("restored") == {"shout", "reverse"}
    built.write("in.txt", "new")
    assert f"shout: cannot write to the store in {built.cache}" in built.fails("reverse")
    for path in paths:
        path.chmod(0o755)


@pytest.mark.parametrize(
    "file", ["build/.edge/lock", "../project-cache/leases/0", "build/last-run.json", ".doit.db.sqlite3"]
)
def test_a_damaged_lock_or_report_is_made_anew(built, without_workers, file):
    (built / file).write_bytes(b"rot" * 999)
    built.write("in.txt", "new")
    built.doit("reverse")
    assert (built / "build/back.txt").read_text() == "WEN"


def test_an_output_folder_is_known_again_after_the_state_is_lost_but_a_repository_in_it_is_kept(toy):
    step = 'Step("fill", "actions:fill", {"source": "in.txt"}, {"result": "made/"})'
    toy.declare(step, 'def fill(source, result):\n    (result / "copy").write_text(source.read_text())')
    toy.doit("fill")
    shutil.rmtree(toy / "build")
    toy.doit("fill")
    toy.write("made/.git/HEAD", "precious")
    toy.write("in.txt", "new")
    assert "made holds .git" in toy.fails("fill")
    assert (toy / "made/.git/HEAD").read_text() == "precious"


def test_a_project_and_a_store_whose_paths_the_locale_cannot_spell_build(toy, tmp_path):
    toy.folder, toy.cache = toy.folder.rename(tmp_path / "项目"), tmp_path / "缓存"
    toy.doit("shout", env={"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"})
    assert (toy / "build/loud.txt").read_text() == "ABC"
