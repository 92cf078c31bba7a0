"""A target with no setting gets plans that fit its chip, and the advice on one that cannot fit is true."""

import re
import shutil

import numpy as np
import pytest

from build_rules.project.firmware import SHIPPED
from tests.compiler.host import run_tool
from tests.projects import Project
from tests.tflite_models import Net

pytestmark = pytest.mark.slow

APP = """
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include "m.h"

extern uint8_t m_arena2[] __attribute__((weak));
volatile char variables[%d];

int main(void) {
    int stale = 0;
    for (int i = 0; i < M_ARENA2_BYTES; i++) stale |= m_arena2[i];
    volatile char *block = memset(malloc(2000), 7, 2000);
    memset(m_input(0), 5, M_INPUT_0_BYTES);
    variables[0] = (char)m_run();
    for (int i = 0; i < 2000; i++) stale |= block[i] != 7;
    printf("stale %%d\\n", stale);
    return 0;
}
"""


def turned(side, dtype="int8", channels=64):
    """A transposition reads a whole tensor. So two need two of side x side x channels at once, whatever the plan."""
    net = Net()
    wide = net.conv(net.input((1, side, side, 1), dtype), channels, (1, 1))
    for _ in range(2):
        wide = net.pool("MAX", net.node("TRANSPOSE", [wide, net.integers([0, 2, 1, 3])], net.like(wide)), stride=(1, 1))
    return net.build(net.pool("MAX", wide, (8, 8), stride=(8, 8)))


def used(project, target="t"):
    return {row["name"]: row["used"] for row in project.json(f"build/{target}/memory.json")["regions"]}


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path / "project")


def test_a_model_that_needs_both_of_the_esp32s_regions(project):
    project.write("models/m.tflite", turned(40))
    project.write("app/main.c", APP % 1)
    project.add_target("t", ["m"], 'app = "../app"\n[memory]\nheap = "48K"')
    advice = re.search(r"fix: set heap to (\w+) or less", project.fails())
    project.add_target("t", ["m"], f'app = "../app"\n[memory]\nheap = "{advice[1]}"')
    output = project.doit("flash:t", "--port", "virtual", "verify:t", "export:t")
    assert re.search(
        r"m: to fit the free RAM, its arena of [\d,]+ bytes is now [\d,]+ \+ [\d,]+ in two regions", output
    )
    assert "stale 0" in output
    assert min(used(project)["dram0_0_seg"], used(project)["dram0_1_seg"]) > 40 * 40 * 64
    report = project.json("build/t/verify.json")
    assert (report["extra_ram_bytes"], report["models"]["m"]["max_abs_error"]) == (0, 0)

    assert "define M_ARENA2_PLACE" in output
    sources = [*(project / "build/t/export/src").glob("*.c"), "examples/self_test/self_test.c"]
    run_tool("cc", "-Iinclude", *sources, "-lm", "-o", project / "self_test", cwd=project / "build/t/export")
    run_tool(project / "self_test", cwd=project.folder)

    project.write("app/main.c", APP % 3000)
    project.doit()
    assert project.tasks_that("ran") == {"_compile:t:app", "_plan:t", "firmware:t", "memory:t", "image:t"}

    project.write("app/main.c", "not C")
    assert "app/main.c:1" in project.fails()
    assert (project / "build/t/codegen/m.h").exists()
    assert 'warning: skipped a step of codegen:t ("Fit the models' in project.doit("codegen:t")


def test_each_fix_for_a_model_that_cannot_fit_is_enough(project):
    """The board is a copy that has only one region for arenas."""
    board = shutil.copytree(SHIPPED / "boards/esp32", project / "firmware/boards/mine") / "board.toml"
    board.write_text(re.sub("second_arena = .*", "", board.read_text()))
    project.write("m.tflite", turned(48, "float32", channels=12))
    np.save(project / "samples.npy", np.random.default_rng(0).random((4, 48, 48, 1), np.float32))
    project.write("models/m.toml", 'source = "../m.tflite"\ndata.calibration = "../samples.npy"')
    project.write("targets/t.toml", 'board = "mine"\nmodels = ["m"]')
    output = project.fails("memory:t")
    arena = project.json("build/t/codegen/m.json")["arena_bytes"]
    assert f"the least arena possible for m is {arena:,} bytes, with its peak at " in output
    assert 'PSRAM, set sdk = "esp-idf", and arena_section = "psram"' in output
    project.write("targets/psram.toml", 'board = "mine"\nmodels = ["m"]\nmemory.arena_section = "psram"')
    assert "PSRAM, use `doit export:psram`, whose arenas are in it; or set sdk" in project.fails("memory:psram")

    side, least = re.search(r"export m for an input of (\d+) x \1 \(its least arena is then ([\d,]+)", output).groups()
    project.write("models/small.tflite", turned(int(side), "float32", channels=12))
    project.write("targets/small.toml", 'board = "mine"\nmodels = ["small"]\nprefer = "ram"')
    project.write("targets/int8.toml", f'board = "mine"\nmodels = ["m"]\n{re.search("precision = [^ ]+", output)[0]}')
    project.write("targets/other.toml", f'models = ["m"]\n{re.search(r"set (board = [^,]+)", output)[1]}')
    project.doit("memory:small", "memory:int8", "memory:other")
    assert f"{project.json('build/small/codegen/small.json')['arena_bytes']:,}" == least


def test_models_share_a_budget_that_their_code_also_counts_against(project):
    for name, side in (("large", 48), ("small", 16)):
        net = Net()
        wide = net.depthwise(net.conv(net.input((1, side, side, 1)), 32, (1, 1)))
        project.write(f"models/{name}.tflite", net.build(net.conv(wide, 1, (1, 1))))
    target = 'board = "esp32c3"\nmodels = ["large", "small"]\nmemory.budget.dram0_0_seg = "80K"'
    target += '\nmemory.max_arena = "200K"'  # It is only a limit, and the room is less.
    project.write("targets/t.toml", target)
    (line,) = re.findall(r".*to fit the free RAM.*", project.doit())
    assert re.match(r" +large: .* is now [\d,]+, for (an estimated|about the same)", line)
    assert used(project)["dram0_0_seg"] <= 80 << 10


def test_the_fixes_for_too_much_code_and_for_too_many_weights_are_enough(project):
    net = Net()
    x = net.input((1, 8, 8, 4), "float32")
    for channels in (12, 20, 28):
        x = net.conv(x, channels)
    project.write("m.tflite", net.build(x))
    np.save(project / "samples.npy", np.random.default_rng(0).random((4, 8, 8, 4), np.float32))
    project.write("models/m.toml", 'source = "../m.tflite"\ndata.calibration = "../samples.npy"')
    project.add_target("t", ["m"], 'memory.budget.drom0_0_seg = "32K"')
    fix = re.search(r"(?s)drom0_0_seg is over its budget.*fix: set (precision = \S+)", project.fails())[1]
    project.add_target("t", ["m"], f'{fix}\nmemory.budget.drom0_0_seg = "32K"')
    project.doit()

    budget = f"memory.budget.iram0_0_seg = {used(project)['iram0_0_seg'] - 100}"
    project.add_target("t", ["m"], f"{fix}\n{budget}")
    output = project.fails()
    assert "int8" not in output.partition("fix: ")[2]
    project.add_target("t", ["m"], f"{fix}\n{budget}\n{re.search(r'fix: set (prefer = [^ ]+)', output)[1]}")
    project.doit()
    project.add_target("t", ["m"], f"{fix}\nmemory.budget.iram0_0_seg = 5000")
    assert "fix: raise the budget" in project.fails()


@pytest.mark.parametrize(("board", "region"), [("esp32", "iram0_0_seg"), ("esp32c3", "dram0_0_seg")])
def test_the_smallest_plan_does_without_chains_if_their_code_breaks_a_budget(board, region, project):
    net = Net()
    x = net.input((1, 14, 4, 1))
    for channels in (12, 10, 14, 9, 11, 2):
        x = net.conv(x, channels, (5, 3))
    project.write("models/m.tflite", net.build(x))
    target = f'board = "{board}"\nmodels = ["m"]\nprefer = "ram"'
    project.write("targets/t.toml", target)
    project.doit("memory:t")
    assert "chain_1();" in (project / "build/t/codegen/m.c").read_text()
    project.write("targets/t.toml", f"{target}\nmemory.budget.{region} = {used(project)[region] - 1000}")
    assert "m: to need less code, its arena of" in project.doit("memory:t")


@pytest.mark.parametrize("board", ["esp32", "esp32c3"])
def test_a_copy_of_the_runtime_needs_no_code_for_a_flash_that_keeps_its_settings(board, project):
    """A copy from before `flash_mode` has none."""
    shutil.copytree(SHIPPED / "runtime", project / "firmware/runtime", ignore=shutil.ignore_patterns("edge_esp_*"))
    project.write("models/m.tflite", turned(8))
    project.write("targets/t.toml", f'board = "{board}"\nmodels = ["m"]')
    project.doit("_compile:t:runtime")
