"""Builds on a real Dask scheduler with two workers, all on 127.0.0.1 and with no dashboard."""

import contextlib
import os
import shutil
import signal
import socketserver
import sys
import threading

import pytest

from build_rules.engine import settings
from tests.engine.conftest import STEPS
from tests.engine.remote.conftest import clone, free_port, serving
from tests.projects import REPOSITORY
from tests.waiting import is_running, wait_for

pytestmark = pytest.mark.slow

LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
WAITING = """
def wait(source, result, counter, mark):
    import subprocess
    note(counter, "wait")
    print("half way")
    result.write_text("half")
    if not os.path.exists(mark):
        child = subprocess.Popen(["sleep", "600"])
        Path(mark).write_text(f"{os.getppid()} {os.getpid()} {child.pid}")
        child.wait()
    result.write_text(source.read_text() * 2)


def fail(result):
    print("last words")
    1 / 0


def paint(result):
    import subprocess
    result.write_bytes(subprocess.check_output(["painter"]))
"""
MORE = """
Step("wait", "actions:wait", {"source": "build/back.txt"}, {"result": "build/w"}, {"counter": COUNTER, "mark": MARK}),
Step("fail", "actions:fail", {}, {"result": "build/f"}),
Step("paint", "actions:paint", {}, {"result": "build/p"}, tools=["painter"]),
"""


def painter(folder, colour):
    """A PATH with a program whose answer differs from machine to machine."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "painter").write_text(f"#!/bin/sh\necho {colour}\n")
    (folder / "painter").chmod(0o755)
    return f"{folder}:{os.environ['PATH']}"


class Dask:
    def __init__(self, folder, stack):
        self.folder, self.stack, self.port = folder, stack, free_port()
        self.address, self.workers = f"tcp://127.0.0.1:{self.port}", {}
        self.environment = {"PYTHONPATH": str(REPOSITORY), "HOME": str(folder), "TMPDIR": str(folder)}
        self.variables = {settings.DASK: self.address, settings.REMOTE: str(folder / "remote")}
        command = [sys.executable, "-m", "distributed.cli.dask_scheduler", *LOOPBACK, "--port", self.port]
        self.web_port = free_port()  # Its HTTP server runs even without the dashboard's pages.
        command += ["--dashboard-address", f"127.0.0.1:{self.web_port}"]
        self.scheduler = stack.enter_context(serving(command, self.port, env=self.environment, cwd=folder))

    def start_worker(self, colour):
        port, home = free_port(), self.folder / colour
        command = [sys.executable, "-m", "distributed.cli.dask_worker", self.address, *LOOPBACK, "--worker-port", port]
        variables = self.environment | {"PATH": painter(home, colour), settings.STORE: str(home / "store")}
        worker = serving([*command, "--nthreads", 1, "--no-nanny"], port, env=variables, cwd=home)
        self.workers[colour] = self.stack.enter_context(worker)
        self.workers[colour].address = f"tcp://127.0.0.1:{port}"


@contextlib.contextmanager
def dask_in(folder):
    with contextlib.ExitStack() as stack:
        yield Dask(folder, stack)


@pytest.fixture(scope="module")
def scheduler(tmp_path_factory):
    with dask_in(tmp_path_factory.mktemp("dask")) as cluster:
        yield cluster


@pytest.fixture
def dask(scheduler):
    for colour in ("red", "blue"):
        if colour not in scheduler.workers or scheduler.workers[colour].poll() is not None:
            scheduler.start_worker(colour)
    return scheduler


@pytest.fixture
def mark(toy, tmp_path):
    """Where the first run of the step `wait` names its processes, before it waits to be killed."""
    toy.declare(STEPS + MORE, WAITING, f"MARK = {str(tmp_path / 'mark')!r}")
    return tmp_path / "mark"


def pids_in(mark):
    return wait_for(lambda: mark.exists() and [int(word) for word in mark.read_text().split()])


def test_a_build_gives_the_same_bytes_although_a_worker_is_killed_half_way(toy, dask, mark):
    with toy.start("-n", 2, "wait", env=dask.variables) as build:
        pids = pids_in(mark)
        (victim,) = [worker for worker in dask.workers.values() if worker.pid == pids[0]]
        victim.kill()
        victim.wait()
        output = build.communicate()[0]
    assert build.returncode == 0, output
    (survivor,) = [worker for worker in dask.workers.values() if worker is not victim]
    assert f"wait ran on {survivor.address}" in output
    assert output.count(" ran on tcp://") == 3
    assert toy.runs() == ["shout", "reverse", "wait", "wait"]
    assert (toy / "build/logs/wait.log").read_text() == "half way\n"
    wait_for(lambda: not any(map(is_running, pids)))

    local = clone(toy, "local")
    local.doit("wait", env=dask.variables | settings.without_caches(local.cache))
    assert local.runs() == ["shout", "reverse", "wait"]
    for name in ("loud.txt", "back.txt", "w"):
        assert (toy / "build" / name).read_bytes() == (local / "build" / name).read_bytes()


@pytest.mark.parametrize("colour", ["blue", "green"])
def test_a_worker_with_other_tools_refuses(toy, dask, mark, tmp_path, colour):
    output = toy.doit("paint", env=dask.variables | {"PATH": painter(tmp_path / "bin", colour)})
    assert (toy / "build/p").read_text() == f"{colour}\n"
    if colour in dask.workers:
        assert f"paint ran on {dask.workers[colour].address}" in output
    else:
        assert output.count("refuses: its painter is") == 2
        assert "ran on" not in output


def test_a_worker_with_another_doit_edge_refuses(toy, dask, tmp_path):
    copy = tmp_path / "newer"
    shutil.copytree(REPOSITORY / "build_rules", copy / "build_rules")
    (copy / "firmware").symlink_to(REPOSITORY / "firmware")
    (copy / "build_rules/novelty.py").touch()
    output = toy.doit("shout", env=dask.variables | {"PYTHONPATH": str(copy)})
    assert output.count("refuses: it has another version of doit-edge") == 2
    assert "ran on" not in output
    assert toy.runs() == ["shout"]


def test_a_failure_on_a_worker_reads_like_one_here(toy, dask, mark):
    output = toy.fails("fail", env=dask.variables)
    assert "fail ran on tcp://" in output
    assert "fail: ZeroDivisionError: division by zero\n  at actions.py:" in output
    assert "last words" in (toy / "build/logs/fail.log").read_text()


def test_ctrl_c_stops_the_step_on_its_worker(toy, dask, mark):
    with toy.start("wait", env=dask.variables) as build:
        worker, *step = pids_in(mark)
        build.send_signal(signal.SIGINT)
        assert build.communicate()[0].endswith("interrupted; the finished steps are kept\n")
    wait_for(lambda: not any(map(is_running, step)))
    assert is_running(worker)


def test_the_port_of_the_dashboard_costs_one_warning(toy, scheduler):
    builds_here_after_one_warning(toy, scheduler.web_port, "it does not answer; check that it runs, and that this is")


def test_a_suspended_scheduler_costs_one_warning(toy, dask):
    dask.scheduler.send_signal(signal.SIGSTOP)
    try:
        builds_here_after_one_warning(toy, dask.port, "it does not answer")
    finally:
        dask.scheduler.send_signal(signal.SIGCONT)


def test_a_scheduler_that_is_suspended_during_a_step_costs_one_warning(toy, dask, mark):
    with toy.start("wait", env=dask.variables | {settings.REMOTE_TIMEOUT: "3"}) as build:
        _, *step = pids_in(mark)
        dask.scheduler.send_signal(signal.SIGSTOP)
        try:
            output = build.communicate(timeout=60)[0]
        finally:
            dask.scheduler.send_signal(signal.SIGCONT)
            build.kill()
    assert (build.returncode, output.count("warning"), output.count("it does not answer")) == (0, 1, 1), output
    assert "Traceback" not in output, output
    wait_for(lambda: not any(map(is_running, step)))


def test_a_scheduler_that_dies_costs_one_warning(toy, dask, mark):
    """The last test of this cluster."""
    with toy.start("wait", env=dask.variables) as build:
        _, *step = pids_in(mark)
        dask.scheduler.kill()
        output = build.communicate()[0]
    assert build.returncode == 0, output
    assert output.count("warning") == output.count("is left out of this build") == 1
    assert "Traceback" not in output, output
    assert (toy / "build/w").read_text() == "CBACBA"
    wait_for(lambda: not any(map(is_running, step)))


def builds_here_after_one_warning(toy, port, cause):
    variables = {settings.DASK: f"tcp://127.0.0.1:{port}", settings.REMOTE_TIMEOUT: "0.5"}
    # A process of its own, since Dask must not keep it from ending either.
    with toy.start("-n", 2, "reverse", env=variables | {settings.REMOTE: str(toy / "../remote")}) as build:
        try:
            output = build.communicate(timeout=60)[0]
        finally:
            build.kill()
    assert build.returncode == 0, output
    assert "Traceback" not in output, output
    assert output.count("warning") == output.count(cause) == 1
    assert toy.runs() == ["shout", "reverse"]


def test_a_scheduler_that_is_down_costs_one_warning(toy):
    builds_here_after_one_warning(toy, free_port(), "it does not answer")


def test_a_port_that_answers_http_500_costs_one_warning(toy):
    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            self.request.sendall(b"HTTP/1.1 500 Internal Server Error\r\n\r\n")
            while self.request.recv(4096):
                pass

    with socketserver.TCPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        builds_here_after_one_warning(toy, server.server_address[1], "it does not speak Dask's protocol")


def test_dask_without_a_remote_cache_is_explained(toy):
    output = toy.fails("shout", env={settings.DASK: f"tcp://127.0.0.1:{free_port()}"})
    assert "fix: set DOIT_EDGE_REMOTE_CACHE" in output
    assert toy.runs() == []
