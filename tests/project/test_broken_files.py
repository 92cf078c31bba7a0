"""A faulty file in targets/ or models/ fails every task that needs it, and no other."""

import os
import subprocess
import sys

import pytest

from build_rules import Step
from build_rules.engine.graph import Graph, is_internal
from build_rules.project.firmware import SHIPPED, board_names
from build_rules.rules.all import project_nodes
from build_rules.rules.refusals import TARGET_TASKS
from tests.projects import REPOSITORY

GOOD = 'board = "esp32"\nmodels = ["kws"]\n'
USER = 'board = "esp32"\nmodels = ["m"]\n'
ESP32 = (SHIPPED / "boards/esp32/board.toml").read_text()


def refusals(task, steps=()):
    """What a run of this task would be refused with, by the task itself or by any that it cannot do without."""
    graph, found, queue = Graph(project_nodes(steps)), set(), [task]
    for name in queue:
        if refusal := getattr(graph.nodes[name], "refusal", ""):
            found.add(refusal)
        else:
            queue += [need for need in graph.firm_needs(name) if need not in queue]
    return "\n".join(sorted(found))


def writer(path):
    return Step("write", "dodo:write", outputs={"file": path})


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"targets/bad.toml": "board = esp32"}, "targets/bad.toml:1: invalid TOML"),
        ({"targets/bad.toml": b"\xff"}, "targets/bad.toml:1: this is not UTF-8"),
        ({"targets/bad.toml/file": ""}, "targets/bad.toml: Is a directory"),
        ({"targets/bad.toml": USER}, 'targets/bad.toml:2: unknown model "m"'),
        ({"targets/bad.toml": GOOD, "targets/bad.TOML": GOOD}, 'two files define the target "bad"'),
        ({"targets/bad.toml": USER, "models/m.toml": "source = m.onnx", "models/m.onnx": ""}, "models/m.toml:1"),
        ({"targets/bad.toml": GOOD.replace("esp32", "b"), "firmware/boards/b/board.toml": "["}, "b/board.toml:1"),
        (
            {
                "targets/bad.toml": GOOD.replace("esp32", "b"),
                "firmware/boards/b/board.toml": ESP32.replace('"xtensa-lx106"', '"iar"'),
            },
            'unknown toolchain "iar"',
        ),
    ],
)
def test_a_broken_target_fails_its_own_tasks_and_the_groups_that_cover_it(project, files, message):
    for name, content in files.items():
        project.write(name, content)
    for task in ("build", "verify", "release", "export", "report", "memory", "flash:bad", "verify:bad", "tune:bad"):
        assert message in refusals(task), task
    for task in ("build:t", "verify:t", "release:t", "tflite:kws"):
        assert refusals(task) == "", task
    assert refusals("flash") == "name a target: flash:t, flash:bad"


def test_a_lone_broken_target_is_not_taken_for_none(project):
    project.write("targets/t.toml", "board = esp32")
    for task in ("build", "verify", "release", "export", "report"):
        assert refusals(task).startswith("targets/t.toml:1: invalid TOML"), task


@pytest.mark.parametrize("name", ["a=b", "a*b", "a:b", "models", "last-run.json", os.fsdecode(b"caf\xe9")])
def test_a_target_with_an_unusable_name_still_fails_a_bare_doit(project, name):
    project.write(f"targets/{name}.toml", GOOD)
    assert "rename the file" in refusals("build")
    assert refusals("build:t") == ""


def test_a_bare_doit_leaves_out_a_broken_target_that_is_not_a_default_one(project):
    project.write("targets/bad.toml", USER + "default = false")
    assert (refusals("build"), refusals("release")) == ("", "")
    assert 'unknown model "m"' in refusals("verify")


def test_a_broken_model_that_no_target_uses_fails_only_its_own_tasks(project):
    project.write("models/m.toml", "source = m.onnx")
    assert refusals("build") == ""
    for task in ("onnx:m", "tflite:m", "int8:m", "onnx"):
        assert refusals(task).startswith("models/m.toml:1: invalid TOML"), task


@pytest.mark.parametrize("path", ["build/t/firmware.elf", "build/models/kws/kws.tflite"])
def test_a_users_step_does_not_get_what_an_earlier_build_left(project, path):
    project.write(path, "stale")
    project.write("models/kws.toml", "[")
    assert refusals("sign", [Step("sign", "dodo:sign", {"file": path})]).startswith("models/kws.toml:1")


def test_a_broken_target_has_every_task_that_a_sound_one_can_have(project):
    project.write("models/net.toml", 'source = "net.py:build"')
    for board in board_names():
        project.write(f"targets/{board}.toml", f'board = "{board}"\nmodels = ["net"]')
    tasks = [node.name.partition(":") for node in project_nodes([]) if not is_internal(node.name)]
    assert {task for task, _, subject in tasks if subject in board_names()} == set(TARGET_TASKS)


@pytest.mark.parametrize("exists", [False, True])
@pytest.mark.parametrize(
    ("path", "text", "task"),
    [
        ("models/kws.toml", 'source = "kws.tflite"', "tflite:kws"),
        ("models/kws.toml", 'source = "kws.tflite"', "build"),
        ("targets/new.toml", GOOD, "image:new"),
        ("targets/new.toml", GOOD, "build"),
        ("firmware/boards/esp32/board.toml", ESP32, "build"),
    ],
    ids=["model", "its target", "target", "bare doit", "board"],
)
def test_a_toml_file_that_a_step_writes_is_refused(project, exists, path, text, task):
    if exists:
        project.write(path, text)
    assert refusals(task, [writer(path)]).startswith(f"{path}: a Step writes this file")
    assert refusals("write", [writer(path)]) == ""


def test_so_is_one_in_a_folder_that_a_step_writes(project):
    assert refusals("build", [writer("targets/")]).startswith("targets/t.toml: a Step writes this file")


def test_a_tuning_log_that_a_step_writes_is_used_from_the_first_build(project):
    assert "write" in Graph(project_nodes([writer("targets/t.tuning.json")])).firmly_upstream("codegen:t")


def test_doit_lists_cleans_and_builds_beside_a_broken_file(project):
    project.write("models/kws.tflite", (REPOSITORY / "models/digits.tflite").read_bytes())
    project.write("targets/a=b.toml", GOOD)
    project.write("targets/bad.toml", "board = esp32")
    assert "image:t " in project.doit("list", "--all")
    output = project.fails("tflite:kws", "verify")
    assert (project / "build/models/kws/kws.tflite").exists()
    assert 'targets/a=b.toml: a name cannot hold "="' in output
    project.doit("clean", "-a")
    assert not (project / "build/models/kws/kws.tflite").exists()


def test_the_tool_lock_does_not_leave_out_a_broken_target(project):
    project.write("targets/bad.toml", "board = esp32")
    done = subprocess.run([sys.executable, "-m", "build_rules", "lock"], env=project.environment(), capture_output=True)
    assert (done.returncode, done.stderr[:32]) == (1, b"targets/bad.toml:1: invalid TOML")
    assert not (project / "doit-edge.lock").exists()
