"""Only what changed is rebuilt, and the bytes do not depend on how they came about."""

import os
import random
import shutil
import time

import pytest
import tflite

from tests.projects import Project

pytestmark = pytest.mark.slow

APP = '#include <stdio.h>\n#include "digits.h"\nint main(void) { printf("WORD %d\\n", digits_run()); return 0; }\n'


def retrain(project):
    """Change one weight, and keep the file's size and mtime."""
    path = project / "models/digits.tflite"
    data, before = bytearray(path.read_bytes()), path.stat()
    model = tflite.Model.GetRootAs(data, 0)
    largest = max((model.Buffers(at) for at in range(model.BuffersLength())), key=lambda buffer: buffer.DataLength())
    largest.DataAsNumpy()[5] ^= 1
    path.write_bytes(data)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def test_the_first_command_ends_with_a_digit_classified_correctly(tmp_path):
    project = Project(tmp_path / "project", empty_store=True).add_example()
    project.forks = False
    output = project.doit("flash:esp32", "--port", "virtual")
    assert output.index("the self-test passed in the emulator for digits") < output.index("flashing build")
    assert 'classified the sample as class 7 "seven", correctly' in output.splitlines()[-1]
    headings = [line for line in output.splitlines() if not line.startswith("   ") and ":esp32" in line]
    assert headings == [f".  {task}:esp32" for task in ("codegen", "firmware", "memory", "image", "flash")]
    assert "40 MHz (the default" in output
    assert "replaces the board's bootloader" in output


def test_touching_files_and_editing_comments_runs_nothing(example):
    for file in example.folder.glob("[mt]*/**/*"):
        os.utime(file)
    for name in ("models/digits.toml", "targets/esp32.toml"):
        example.write(name, "# A remark.\n\n" + (example / name).read_text())
    example.doit()
    assert set(example.outcomes().values()) == {"current"}


def test_deleting_build_restores_the_same_bytes(example):
    before = example.digests("build/esp32")
    shutil.rmtree(example / "build")
    example.doit()
    assert set(example.outcomes().values()) == {"restored"}
    assert example.digests("build/esp32") == before


def test_clean_and_forget_reach_the_steps_behind_a_name(example):
    example.doit("clean", "build:esp32")
    assert not (example / "build/esp32").exists()
    example.doit("forget", "firmware:esp32")
    example.doit()
    assert {"firmware:esp32", "_compile:esp32:runtime"} <= example.tasks_that("ran")
    assert {"codegen:esp32", "image:esp32"} <= example.tasks_that("restored")


def test_a_changed_weight_rebuilds_and_the_earlier_model_is_restored(example):
    time.sleep(2.1)  # Only a file this old has its digest remembered.
    example.doit()
    original, image = (example / "models/digits.tflite").read_bytes(), example.digests("build/esp32")
    retrain(example)
    assert "tflite:digits: models/digits.tflite changed" in example.doit()
    assert {"codegen:esp32", "image:esp32"} <= example.tasks_that("ran")
    assert example.digests("build/esp32")["weights.bin"] != image["weights.bin"]
    example.write("models/digits.tflite", original)
    example.doit()
    assert not example.tasks_that("ran")
    assert example.digests("build/esp32") == image


def test_editing_the_app_recompiles_no_model_code(example):
    example.add_target("esp32", ["digits"], 'app = "../app"')
    for word in ("one", "two"):
        example.write("app/main.c", APP.replace("WORD", word))
        assert f"{word} 0" in example.doit("flash:esp32", "--port", "virtual")
    assert example.tasks_that("ran") == {f"{task}:esp32" for task in ("firmware", "memory", "image", "flash")} | {
        "_compile:esp32:app"
    }


def test_folders_outside_the_project_stay_neighbours_and_their_place_is_not_in_the_key(example, tmp_path):
    for place in ("one", "two"):
        outside = Project(tmp_path / place)
        outside.write("app/main.c", '#include "../common/inc/x.h"\nint main(void) { return X; }\n')
        outside.write("common/inc/x.h", "#define X 0\n")
        example.add_target("esp32", ["digits"], f'app = "../../{place}/app"\ninclude = ["../../{place}/common/inc"]')
        example.doit()
    assert not example.tasks_that("ran")


def test_builds_killed_at_any_moment_in_another_folder_end_in_the_same_bytes(example, tmp_path):
    project = Project(tmp_path / "另一个 folder", empty_store=True).add_example()
    env = {"TZ": "Asia/Tokyo", "PYTHONHASHSEED": "5", "LC_ALL": "C"}
    dice, killed = random.Random(2), 0
    # Each build dies a moment after it has begun a step that no build before it had reached.
    reached = set()
    while True:
        with project.start("-v", 2, env=env, umask=0o077) as build:
            steps = (line.split(": ")[0][3:] for line in build.stdout if line.startswith((".  ", "<- ")))
            if (step := next((step for step in steps if step not in reached), None)) is None:
                break
            reached.add(step)
            time.sleep(dice.uniform(0, 0.6))
            build.kill()
            killed += 1
    assert killed >= 5
    project.doit(env=env)
    for folder in ("build/esp32", "build/models"):
        assert project.digests(folder) == example.digests(folder)


def test_a_users_step_can_train_the_model(example):
    (example / "models/digits.tflite").rename(example / "checkpoint")
    example.write("train.py", "def train(start, model):\n    model.write_bytes(start.read_bytes())")
    step = 'Step("train", "train:train", {"start": "checkpoint"}, {"model": "models/digits.tflite"})'
    example.write("dodo.py", f"from build_rules import *\ntask_edge, DOIT_CONFIG = project_tasks(steps=[{step}])")
    example.doit()
    assert example.tasks_that("ran") == {"train"}
    assert example.outcomes()["image:esp32"] == "current"
