"""`tune:T` for a Linux board, which this machine plays behind a real sshd."""

from collections import Counter

import pytest

from build_rules.base.errors import EdgeError
from build_rules.tuning.journal import Outcome, Trial
from build_rules.tuning.kernels import Kernel
from build_rules.tuning.on_linux import LinuxBench
from tests.platforms.linux import sshd
from tests.platforms.linux.conftest import PC


@pytest.mark.slow
def test_a_float_and_an_int8_model_are_tuned_over_ssh(conv2d, tmp_path):
    conv2d.add_example()
    conv2d.write("firmware/boards/pc/board.toml", PC)
    conv2d.write("targets/t.toml", 'board = "pc"\nmodels = ["conv2d", "digits"]\n')
    (tmp_path / "sshd").mkdir()
    with sshd.serving(tmp_path / "sshd") as (login, port, client):
        address = f"ssh://{login}:{port}{tmp_path}/board"
        output = conv2d.doit("tune:t", "--trials", "1", "--port", address, env={"DOIT_EDGE_SSH": client})
    assert "warning" not in output
    assert [path.name for path in (tmp_path / "board").iterdir()] == ["builds"], "nothing is switched to"

    log = conv2d.json("targets/t.tuning.json")
    assert log["unit"] == "nanoseconds"
    assert all(0 < costs["tuned"] <= costs["default"] for costs in log["models"].values())
    assert all(entry["cost"]["default"] > 0 for entry in log["kernels"].values())
    assert "warning" not in conv2d.doit("codegen:t")
    layers = [layer for name in log["models"] for layer in conv2d.json(f"build/t/codegen/{name}.json")["layers"]]
    assert set(log["kernels"]) == {layer["key"] for layer in layers} - {""}


class MockBoardBench(LinuxBench):
    """Five kernels, of which kernel 3 crashes with its candidate 1."""

    def __init__(self, unplugged=False):
        self._kernels = [Kernel(str(at), ("m", "m"), 1, ({"n": 0}, {"n": 1})) for at in range(5)]
        self._say, self._unplugged = print, unplugged

    def _time_layers(self, schedules):
        if self._unplugged or schedules.get("3") == {"n": 1}:
            raise EdgeError("no answer")
        return Counter({key: 100 + 2 * int(key) for key in schedules})


def test_a_crash_is_traced_to_its_candidate_and_a_lost_board_to_none():
    trials = [Trial(at, 1) for at in range(5)]
    expected = {trial: Outcome(50 + trial.kernel) for trial in trials} | {Trial(3, 1): Outcome(fault="no answer")}
    assert dict(MockBoardBench().measure(trials, {})) == expected
    with pytest.raises(EdgeError, match="no answer"):
        next(MockBoardBench(unplugged=True).measure(trials, {}))
