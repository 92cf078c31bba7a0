"""`tune:T` for microcontrollers, as a user types it."""

import json
import re
import shutil
import subprocess
import time

import onnx
import pytest
from onnx import numpy_helper

from build_rules.base.errors import EdgeError
from build_rules.project.firmware import SHIPPED
from build_rules.project.load import load_project
from build_rules.rules.all import project_nodes
from build_rules.tuning.command import tune
from tests.platforms.devices.mock_board import MockBoard
from tests.projects import DODO, REPOSITORY
from tests.tuning.conftest import share_tuning_steps

pytestmark = pytest.mark.slow

LOG = "targets/conv2d.tuning.json"

# Candidate 1 crashes, 2 hangs, 3 is the fastest of all by doing nothing, and 4 does not compile.
MISDEEDS = """
    #ifndef __ASSEMBLER__
    #if defined(TRIAL_0_1_ARENA_PLACE)
    int trial_0_1_run(void) { __asm__("ill"); return 0; }
    #define trial_0_1_run honest_1
    #elif defined(TRIAL_0_2_ARENA_PLACE)
    int trial_0_2_run(void) { for (;;) __asm__("waiti 0"); }
    #define trial_0_2_run honest_2
    #elif defined(TRIAL_0_3_ARENA_PLACE)
    int trial_0_3_run(void) { return 0; }
    #define trial_0_3_run honest_3
    #elif defined(TRIAL_0_4_ARENA_PLACE)
    #error "not today"
    #endif
    #endif
    """
# A pty has no RTS line, so a file carries the reset to the mock.
RESET_BY_FILE = """
import pathlib, time
from build_rules.platforms.devices import connection, ports
from build_rules.tuning import on_chip

def restart(link, wiring):
    (flag := pathlib.Path("reset")).touch()
    while flag.exists():
        time.sleep(0.01)

ports.SerialLink.restart = restart
connection.START_SECONDS = 120
on_chip._LEAST_SECONDS = 4  # How long the candidate that hangs is waited for.
"""


def schedules(log):
    kernels = json.loads(log.read_text())["kernels"]
    return {key: (entry["schedule"], entry["default_schedule"]) for key, entry in kernels.items()}


def test_the_example_tunes_to_its_committed_log_which_outlasts_retraining(conv2d):
    conv2d.write(LOG, "{ half a log")
    assert re.search(r"conv2d.tuning.json: the tuning log is damaged", conv2d.fails("codegen:conv2d"))

    share_tuning_steps(conv2d, "conv2d")
    output = conv2d.doit("tune:conv2d", "--port", "virtual")
    assert (conv2d / "build/conv2d/damaged.tuning.json").read_text() == "{ half a log"
    assert output.count("flashing build") == 3, "one flash for all the candidates, and two for the whole model"
    assert schedules(conv2d / LOG) == schedules(REPOSITORY / LOG), "run `./doit tune:conv2d`"
    assert not (conv2d / "build/conv2d/tuning").exists()
    assert not (conv2d / "build/conv2d/virtual-flash.bin").exists()

    model = onnx.load(conv2d / "models/conv2d.onnx")
    (weights,) = model.graph.initializer
    weights.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(weights)[::-1] / 3, weights.name))
    onnx.save(model, conv2d / "models/conv2d.onnx")
    assert "warning" not in conv2d.doit("verify:conv2d")
    costs = conv2d.json(LOG)["models"]["conv2d"]
    verified = conv2d.json("build/conv2d/verify.json")["models"]["conv2d"]
    # The total of `verify` is that of the layers, whose hook differs by a few instructions from the run function.
    assert abs(verified["estimate"]["cycles"] - costs["tuned"]) < 50
    assert verified["instructions"] < costs["tuned"] <= 150_000
    assert costs["tuned"] < costs["default"]

    conv2d.add_target("conv2d", ["conv2d"], 'prefer = "size"')
    assert re.search(r"is out of date\n.*`prefer`.*\n  fix: run `doit tune:conv2d`", conv2d.doit("codegen:conv2d"))


def test_a_schedule_that_would_break_the_budget_is_not_kept(conv2d):
    conv2d.doit("memory:conv2d")
    used = next(each for each in conv2d.json("build/conv2d/memory.json")["regions"] if each["name"] == "dram0_0_seg")
    budget = f'budget = {{ dram0_0_seg = "{used["used"]}" }}'
    conv2d.add_target("conv2d", ["conv2d"], f'[memory]\nmax_arena = "1M"\n{budget}')
    shutil.copy(REPOSITORY / LOG, conv2d / LOG)
    share_tuning_steps(conv2d, "conv2d")
    assert re.search(r"not kept: .*dram0_0_seg", conv2d.doit("tune:conv2d", "--trials", "1"))
    (entry,) = conv2d.json(LOG)["kernels"].values()
    assert entry["schedule"] == entry["default_schedule"]


def test_on_a_board_it_survives_bad_candidates_and_being_killed(conv2d):
    shutil.copytree(SHIPPED / "boards/esp32", conv2d / "firmware/boards/mine")
    described = (conv2d / "firmware/boards/mine/board.toml").read_text()
    described = described.replace('model_flags = "', 'model_flags = "-include firmware/boards/mine/deed.h ')
    conv2d.write("firmware/boards/mine/board.toml", f'model_headers = ["deed.h"]\n{described}')
    conv2d.write("firmware/boards/mine/deed.h", MISDEEDS)
    conv2d.write("targets/conv2d.toml", 'board = "mine"\nmodels = ["conv2d"]\n')
    conv2d.write("dodo.py", DODO + RESET_BY_FILE)

    def tune_on(board, killed_at="never"):
        printed = conv2d / "printed.txt"
        words = ("tune:conv2d", "--port", board.port, "--trials", "5")
        with printed.open("w") as stream, conv2d.start(*words, stdout=stream, stderr=subprocess.STDOUT) as doit:
            try:
                while doit.poll() is None and killed_at not in printed.read_text():
                    if (conv2d / "reset").exists():
                        board.reset()
                        (conv2d / "reset").unlink()
                    time.sleep(0.05)
            finally:
                doit.kill()
        return printed.read_text()

    with MockBoard() as board:
        first = tune_on(board, killed_at="candidate 1 failed")
        assert not (conv2d / LOG).exists(), first
        second = tune_on(board)
    assert "candidate 4 failed: it does not compile" in first
    assert "candidate 1 failed: the firmware crashed" in first
    assert "resuming: 3 of 6 candidates" in second
    assert "candidate 2 failed: the firmware did not answer RUN" in second
    assert "candidate 3 failed: its output is not the default schedule's" in second
    assert "4 candidates failed" in second
    log = conv2d.json(LOG)
    assert log["unit"] == "cycles"
    assert 0 < log["models"]["conv2d"]["tuned"] <= log["models"]["conv2d"]["default"]
    assert "this log was measured on the board" in conv2d.fails("tune:conv2d")


def test_an_int8_model_on_the_other_chip(conv2d):
    conv2d.add_example()
    conv2d.write("targets/c3.toml", 'board = "esp32c3"\nmodels = ["digits"]\n')
    assert "warning" not in conv2d.doit("tune:c3", "--trials", "1")
    log = conv2d.json("targets/c3.tuning.json")
    alone, whole = sum(entry["cost"]["default"] for entry in log["kernels"].values()), log["models"]["digits"]
    assert whole["default"] / 2 < alone < whole["default"], "the kernels are most of the model"
    assert whole["tuned"] <= whole["default"]


def test_refusals(conv2d, monkeypatch):
    conv2d.write("targets/pi.toml", 'board = "phytium-pi"\nmodels = ["conv2d"]\nbackend = "onnxruntime"\n')
    conv2d.write("targets/rk.toml", 'board = "rk3399"\nmodels = ["conv2d"]\n')
    monkeypatch.chdir(conv2d.folder)
    targets = {target.name: target for target in load_project().targets}

    def refusal(name, port=None, trials=None):
        with pytest.raises(EdgeError) as caught:
            tune(target=targets[name], port=port, trials=trials, run=None, say=print)
        return str(caught.value)

    (pi,) = (node for node in project_nodes([]) if node.name == "tune:pi")
    assert 'nothing to tune: backend "onnxruntime"' in pi.refusal
    for port in (None, "virtual"):
        assert re.search(r"times under QEMU.*\n  fix: give --port", refusal("rk", port))
    assert '--trials takes a whole number from 1 up, not "0"' in refusal("conv2d", trials="0")
    share_tuning_steps(conv2d, "conv2d")
    output = conv2d.fails("tune:conv2d", "--port", conv2d / "no-such-port")
    assert ("no-such-port" in output, "compiling" in output) == (True, False)
    conv2d.write(LOG, '{"schema": 2}')
    assert "upgrade doit-edge" in refusal("conv2d")
    assert (conv2d / LOG).read_text() == '{"schema": 2}'
