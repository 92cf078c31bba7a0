"""The estimate of an inference's time, the settings that change it, and the gate `max_ms`."""

import re
import shutil

import pytest

from build_rules.base.duration import Estimate, Faster
from build_rules.base.errors import EdgeError
from build_rules.platforms.devices.device import Inference
from build_rules.platforms.timing.estimate import Estimator
from build_rules.platforms.timing.meter import Work
from build_rules.platforms.timing.processors import ESP32
from build_rules.project.board import Speed
from build_rules.project.firmware import SHIPPED
from build_rules.project.load import load_project
from build_rules.project.targets import load_board
from build_rules.verify.duration import missed_limit
from tests.projects import Project


@pytest.fixture
def project(tmp_path, monkeypatch):
    project = Project(tmp_path / "project")
    project.add_example()
    monkeypatch.chdir(project.folder)
    return project


def copy_without_flash_choices(project, board):
    shutil.copytree(SHIPPED / "boards" / board, project / "firmware/boards/old")
    described = project / "firmware/boards/old/board.toml"
    described.write_text(re.sub(r"(?m)^flash_m\w+ = \[.*\n", "", described.read_text()))


@pytest.mark.parametrize(
    ("speed", "microseconds"),
    [(Speed(240, "dio", 40), 3.8), (Speed(40, "dio", 40), 7.6), (Speed(160, "qio", 80), 1.05)],
)
def test_a_miss_takes_the_flashs_clocks_which_halve_on_the_crystal(speed, microseconds):
    assert Estimator(ESP32, load_board("esp32"), speed).microseconds(Work(0, 0, 1)) == microseconds


def test_work_that_the_meter_saw_only_in_part_gives_no_estimate():
    assert (Work(1050, 2100, 3).of(1000), Work(500, 1000, 3).of(1000)) == (Work(1000, 2000, 3), None)


def estimate(leaves_out=None):
    faster = Faster({"cpu_mhz": 240}, 4000), Faster({"cpu_mhz": 240, "flash_mode": "qio"}, 2000)
    flash = {"flash_mode": "dio", "flash_mhz": 40, "cache_misses": 0, "flash_microseconds": 0}
    return Estimate(microseconds=9000, cpu_mhz=40, cycles=0, leaves_out=leaves_out, faster=faster, **flash)


@pytest.mark.parametrize(
    ("max_ms", "measured", "estimated", "verdict"),
    [
        (9, [None], estimate(), "None"),
        (5, [None], estimate(), "an estimated 9 ms at 40 MHz, which is above max_ms = 5\n  fix: set cpu_mhz = 240 for"),
        (3, [None], estimate(), 'fix: set cpu_mhz = 240, flash_mode = "qio" for an estimated 2 ms'),
        (1, [None], estimate(), "fix: use a smaller"),
        (5, [None], estimate("the KPU's work"), "without the KPU's work, which is above max_ms = 5\n  fix: use a"),
        (99, [None], estimate("the KPU's work"), "cannot be checked for m: the estimate leaves out the KPU's work"),
        (99, [None], None, "cannot be checked"),
        (5, [4000, 5000], None, "None"),
        (5, [4000, 5100], None, "took 5.1 ms on the board"),
    ],
)
def test_the_gate_passes_only_what_it_can_check(max_ms, measured, estimated, verdict):
    runs = [Inference([], microseconds=each) for each in measured]
    assert verdict in str(missed_limit("m", max_ms, "targets/t.toml", runs, estimated))


@pytest.mark.parametrize(
    ("board", "line", "complaint"),
    [
        ("esp32", 'flash_mode = "quad"', 'no flash_mode of "quad"\n  fix: choose from "dio", "dout", "qio", "qout"'),
        ("esp32c3", "flash_mhz = 120", "no flash_mhz of 120"),
        ("k210", "flash_mhz = 80", "cannot set `flash_mhz`"),
        ("old", 'flash_mode = "qio"', "lists no `flash_modes`\n  fix: .*copy it again"),
        ("rk3399", 'flash_mode = "qio"', "is for microcontrollers"),
        ("esp32", "max_ms = 0", "max_ms"),
        ("esp32", "max_ms = nan", "max_ms"),
    ],
)
def test_a_setting_that_cannot_be_had_is_refused(project, board, line, complaint):
    copy_without_flash_choices(project, "esp32")
    project.write("targets/t.toml", f'board = "{board}"\nmodels = ["digits"]\n{line}\n')
    with pytest.raises(EdgeError, match=f"t.toml:3: .*{complaint}"):
        load_project()


@pytest.mark.slow
def test_verify_estimates_and_its_advice_comes_true(project):
    copy_without_flash_choices(project, "esp32c3")
    project.write("targets/old.toml", 'board = "old"\nmodels = ["digits"]\nmax_ms = 0.1\n')
    project.write("targets/t.toml", 'board = "esp32c3"\nmodels = ["digits"]\nmax_ms = 100\n')
    fast = 'cpu_mhz = 160\nflash_mode = "qio"\nflash_mhz = 80\n'
    project.write("targets/fast.toml", f'board = "esp32c3"\nmodels = ["digits"]\n{fast}')
    output = project.fails("--continue", "verify:t", "report:t", "verify:fast", "verify:old")
    old, plain, fast = (project.json(f"build/{name}/verify.json") for name in ("old", "t", "fast"))
    assert (old["ok"], plain["ok"], fast["ok"], "warning" in output) == (False, True, True, False)

    old, plain, fast = (each["models"]["digits"] for each in (old, plain, fast))
    time = plain["estimated_microseconds"]
    assert plain["instructions"] / 40 < time == old["estimated_microseconds"] < 2 * plain["instructions"] / 40
    assert sum(layer["estimated_microseconds"] for layer in plain["layers"]) == pytest.approx(time, 0.02)
    assert plain["estimate"]["cache_misses"] == pytest.approx(plain["weight_bytes"] / 32, 0.2)
    assert plain["estimate"]["faster"][-1]["microseconds"] == pytest.approx(fast["estimated_microseconds"], 0.01)
    assert [each["settings"] for each in old["estimate"]["faster"]] == [{"cpu_mhz": 160}]
    assert "Estimated ms" in (project / "build/t/report.html").read_text()
    # esp_image_header_t: DIO, with which the ROM boots; then the size, and the clock's divider.
    assert [(project / f"build/{name}/boot.bin").read_bytes()[2:4] for name in ("t", "fast")] == [b"\2\x20", b"\2\x2f"]
