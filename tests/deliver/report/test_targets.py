"""`report:T` for real builds, whole and broken."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from tests.backends.nncase import bench as k210
from tests.deliver.cards import project_for_a_card
from tests.deliver.sdks.bench import Bench
from tests.platforms.linux.conftest import Bench as LinuxBench
from tests.projects import Project

pytestmark = pytest.mark.slow

ODD = "*/ </script>"
APP = r"""
    volatile char odd[3000] __asm__("\"*/ </script>\"") __attribute__((section(".data.odd")));
    int main(void) { return odd[0]; }
"""


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("report") / "project").add_example()
    digits = (project / "models/digits.tflite").read_bytes()
    project.write("models/digits.tflite", re.sub(rb"serving_defa|StatefulPart", ODD.encode(), digits))
    assert "wrote build/esp32/report.html" in project.doit("report:esp32")
    return project


@pytest.fixture
def project(built, tmp_path):
    shutil.copytree(built.folder, tmp_path / "project")
    return Project(tmp_path / "project")


def number(text):
    return int(text.replace(",", ""))


def outcomes(browser):
    return {row["Task"]: row["Outcome"][2:] for row in browser.table("Tasks")}


def test_the_bars_and_tiles_are_as_large_as_what_they_stand_for(built, browser):
    browser.open(built / "build/esp32/report.html")
    assert browser.text("#verdict") == "✓ Verified in the emulator"
    regions = built.json("build/esp32/memory.json")["regions"]
    for index, region in enumerate(regions, 1):
        row = f".regions li:nth-child({index})"
        assert f"{region['used']:,} of {region['length']:,}" in browser.text(row)
        [bar] = browser.boxes(f"{row} .bar")
        end = max((box["right"] for box in browser.boxes(f"{row} .bar i")), default=bar["left"])
        assert end - bar["left"] == pytest.approx(bar["width"] * region["used"] / region["length"], abs=1.1)

    listing = subprocess.check_output(["readelf", "-sW", built / "build/esp32/firmware.elf"], text=True)
    sizes = {words[7]: int(words[2], 0) for words in map(str.split, listing.splitlines()[4:]) if len(words) == 8}
    areas = {box["title"].split("\n")[0]: box["width"] * box["height"] for box in browser.boxes(".treemap .box")}
    assert areas["digits arena"] / areas["stack"] == pytest.approx(
        sizes["digits_arena"] / sizes["edge_stack"], rel=0.01
    )
    largest = browser.table("Contents of drom0")[0]
    assert (largest["Symbol"], number(largest["Bytes"])) == ("digits weights", sizes["digits_weights"])


def test_a_models_plan_costs_and_answers_are_those_of_the_build(built, browser):
    browser.open(built / "build/esp32/report.html")
    code, found = (
        built.json("build/esp32/codegen/digits.json"),
        built.json("build/esp32/verify.json")["models"]["digits"],
    )
    assert ODD in browser.text(".tensors")
    [plot] = browser.boxes(".arena")
    step, byte = plot["width"] / len(code["layers"]), plot["height"] / code["arena_bytes"]
    for buffer, box in zip(code["buffers"], browser.boxes(".arena .box"), strict=True):
        drawn = box["left"] - plot["left"], box["right"] - plot["left"], plot["bottom"] - box["bottom"], box["height"]
        planned = buffer["first"] * step, (buffer["last"] + 1) * step, buffer["offset"] * byte, buffer["bytes"] * byte
        assert drawn == pytest.approx(planned, abs=2.1)

    rows = browser.table("Layers")
    assert [number(row["Instructions"]) for row in rows] == [layer["instructions"] for layer in found["layers"]]
    for layer, row in enumerate(rows):
        live = (each for each in code["buffers"] if each["first"] <= layer <= each["last"])
        assert number(row["Arena"]) == len({each["offset"] + at for each in live for at in range(each["bytes"])})

    matrix = browser.each(".matrix tbody tr", "[...e.querySelectorAll('td')].map(cell => +cell.textContent)")
    assert np.sum(matrix, axis=1).tolist() == [10] * 10  # The test samples of each digit.
    assert np.trace(matrix) == round(100 * found["accuracy"]) < 100
    assert {**outcomes(browser), "report:esp32": "ran"} == built.outcomes()


def test_a_missed_gate_is_explained_each_time(project, browser):
    settings = project / "models/digits.toml"
    settings.write_text(settings.read_text().replace("0.95", "0.995"))
    for words in (["report:esp32"], ["-n", "2", "--continue", "report"]):
        (project / "build/esp32/report.html").unlink()
        assert project.fails(*words).count("report.html explains the failure of verify:esp32") == 1
        browser.open(project / "build/esp32/report.html")
        assert browser.text("#verdict") == "✕ Failed"
        assert "min_accuracy is 0.995, and the firmware reaches 0.98" in browser.text("#failures")
        assert browser.table("Figures")[0] == {"Figure": "Accuracy", "Measured": "98.0%", "Gate": "✕ misses ≥ 99.5%"}
        assert len(browser.each(".matrix")) == 1


def test_an_overflow_is_explained_and_nothing_else_goes_ahead(project, browser):
    project.write("app/main.c", APP)
    project.add_target("esp32", ["digits"], 'app = "../app"\n[memory]\nheap = "216K"\nbudget = { iram0_0_seg = "1K" }')
    output = project.fails("report:esp32", "flash:esp32", "--port", "virtual")
    assert "flash:esp32" not in output
    browser.open(project / "build/esp32/report.html")
    excess = 216 * 1024 - 110_032
    assert f"dram0_1_seg overflowed by {excess:,} bytes" in browser.text("#failures")
    assert "fix: set heap to 107K or less" in browser.text("#failures")
    assert browser.each(".regions .bad")[1] == f"✕ overflows by {excess:,} bytes"
    assert "over its budget of 1,024" in browser.each(".regions .bad")[0]
    assert browser.each(".maps h3")[:2] == ["iram0_0_seg", "dram0_1_seg"]
    assert (ODD, "3,000") in [(row["Symbol"], row["Bytes"]) for row in browser.table("Contents of dram0_0")]
    # The last build's verify.json is still there.
    assert (project / "build/esp32/verify.json").exists()
    assert browser.each(".matrix") == []
    assert "verify:esp32 did not run" in browser.each(".lack")[-1]
    assert (outcomes(browser)["memory:esp32"], outcomes(browser)["image:esp32"]) == ("failed", "not run")


def test_an_app_that_never_ran_is_not_called_verified(project, browser):
    project.write("app/main.c", APP)
    project.add_target("esp32", ["digits"], 'app = "../app"')
    project.doit("report:esp32")
    browser.open(project / "build/esp32/report.html")
    assert browser.text("#verdict") == "✓ Models verified in the emulator"
    shipped, harness = (project.json(f"build/esp32/{name}.json")["build_id"] for name in ("image", "verify"))
    assert browser.text("header > p").endswith(f"build {shipped}")
    assert shipped != harness


def test_a_model_that_cannot_be_read_leaves_a_page_without_the_old_figures(project, browser):
    project.write("models/digits.tflite", (project / "models/digits.tflite").read_bytes()[:500])
    project.fails("report:esp32")
    browser.open(project / "build/esp32/report.html")
    assert "digits.tflite" in browser.text("#failures")
    assert browser.each(".regions, .plot, .matrix") == []
    assert "firmware:esp32 did not run, as tflite:digits failed" in browser.text("#memory")


def test_a_page_of_steps_that_were_passed_over_is_no_success(project, browser):
    project.add_target("esp32", ["digits"], "cpu_mhz = 240")
    assert "report.html is incomplete" in project.fails("--single", "report:esp32")
    browser.open(project / "build/esp32/report.html")
    assert browser.text("#verdict") == "! Incomplete"


def test_cycles_are_shown_only_for_the_build_that_a_board_ran(project, browser):
    """The board's findings are made up."""
    found = project.json("build/esp32/verify.json") | {"ran_on": "board"}
    found["models"]["digits"] |= {"instructions": None, "cycles": 21_000, "microseconds": 525}
    for at, layer in enumerate(found["models"]["digits"]["layers"], 1):
        layer |= {"instructions": None, "cycles": 1000 * at}

    def report(**changes):
        project.write("build/esp32/verify-board.json", json.dumps(found | changes))
        output = project.doit("report:esp32")
        browser.open(project / "build/esp32/report.html")
        return output

    report()
    assert browser.text("#verdict") == "✓ Verified on a board"
    assert [row["Cycles"] for row in browser.table("Layers")] == [f"{n},000" for n in range(1, 7)]
    assert "in the command before" in browser.table("Tasks")[0]["Why"]
    assert "brown-out" in report(ok=False, faults=["brown-out"])
    assert browser.text("#verdict") == "✕ Failed on a board"
    report(build_id="0" * 16)
    assert "Cycles" not in browser.table("Layers")[0]


def test_an_sdks_failed_link_is_drawn_from_its_map(browser, tmp_path):
    project = Bench(tmp_path / "project")
    project.target("esp-idf", 'app = "../my app"')
    project.app("esp-idf", 400_000)
    project.fails("report:t")
    browser.open(project / "build/t/report.html")
    [full] = [region for region in project.regions.values() if region["overflow"]]
    assert browser.text(".regions .bad") == f"✕ overflows by {full['overflow']:,} bytes"
    assert browser.table(f"Contents of {full['name']}")[0]["Symbol"] == "frame"


def test_a_k210_has_its_placement(browser, tmp_path):
    project = k210.Bench(tmp_path / "project")
    project.declare(project.convolution(), k210.pixels(), k210.BY_CHANNEL)
    project.target("")
    project.doit("report:k")
    browser.open(project / "build/k/report.html")
    placed = project.json("build/k/placement.json")["models"]["m"]["layers"]
    assert [row["Runs on"] for row in browser.table("Placement")] == [layer["device"] for layer in placed]
    assert "a kmodel runs the model as a whole" in browser.each(".lack")[0]


def test_a_bundle_for_a_card_lists_its_files_and_is_not_called_verified(browser, tmp_path):
    project, kit = project_for_a_card(tmp_path)
    project.doit("report:card", env={"NEUWARE_HOME": str(kit)})
    browser.open(project / "build/card/report.html")
    assert browser.text("#verdict") == "! Built, not verified"
    assert "doit verify:card --port P" in browser.each(".lack")[-1]
    files = project.digests("build/card/bundle").keys() - {"bundle.json"}
    listed = {row["File"]: number(row["Bytes"]) for row in browser.table("Contents of The bundle")}
    assert listed == {name: os.path.getsize(project / "build/card/bundle" / name) for name in files}


def test_a_boards_time_outlasts_the_next_verify_without_it(browser, tmp_path):
    """This machine is the board."""
    project = LinuxBench(tmp_path / "project", "pc")
    project.doit("report:t", "--port", tmp_path / "board")
    taken = project.json("build/t/verify.json")["models"]["digits"]["microseconds"]
    project.doit("report:t")
    assert project.json("build/t/verify.json")["ran_on"] != "board"
    browser.open(project / "build/t/report.html")
    assert f"On a board{taken / 1000:.2f} ms" in browser.text(".cards")
    assert "digits weights" in [row["Symbol"] for row in browser.table("Contents of The program")]


def test_a_check_that_was_skipped_is_shown_as_such(browser, tmp_path):
    """The SDK's export wants the check in the emulator, and QEMU is not on PATH."""
    project, programs = Bench(tmp_path / "project"), tmp_path / "bin"
    project.target("esp-idf")
    programs.mkdir()
    for program in Path(shutil.which("xtensa-lx106-elf-gcc")).parent.glob("xtensa-lx106-*"):
        (programs / program.name).symlink_to(program)
    project.fails("--continue", "report:t", env={"PATH": str(programs)})
    browser.open(project / "build/t/report.html")
    rows = {row["Task"]: row for row in browser.table("Tasks")}
    assert (outcomes(browser)["_check:t"], outcomes(browser)["verify:t"]) == ("skipped", "failed")
    assert rows["_check:t"]["Why"] == "qemu-system-xtensa is not installed"
    assert outcomes(browser)["export:t"] in ("ran", "restored")
