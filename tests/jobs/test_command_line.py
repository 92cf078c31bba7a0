"""Task names and flags."""

import numpy as np
import pytest

from tests.projects import Project

pytestmark = pytest.mark.slow

SEVEN = "models/digits-test/seven/0044.png"


@pytest.fixture
def unbuilt(tmp_path):
    return Project(tmp_path / "project").add_example()


def test_a_bare_doit_builds_the_default_targets_and_flashes_nothing(example):
    example.add_target("spare", ["digits"], "default = false")
    example.doit()
    assert {task for task in example.outcomes() if task.startswith(("image", "flash", "verify"))} == {"image:esp32"}
    assert "build:spare" in example.doit("list", "--all")


@pytest.mark.parametrize("task", ["flash", "monitor", "infer", "tune"])
def test_a_bare_device_task_lists_the_targets_and_fails(unbuilt, task):
    unbuilt.add_target("other", ["digits"])
    assert unbuilt.fails(task, "--port", "virtual") == f"ERROR: {task}: name a target: {task}:esp32, {task}:other\n"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["flash:esp23"], 'did you mean "flash:esp32"?'),
        (["flash:esp32", "--prot", "x"], 'flash:esp32: unknown option "--prot"; did you mean "--port"?'),
        (["flash:esp32", "--port"], "option --port requires argument"),
        (["flash:esp32", "--port="], "option --port is empty"),
        (["flash:esp32", "--port", "a", "verify:esp32", "--port", "b", "monitor:esp32"], "give monitor:esp32 its own"),
    ],
)
def test_a_wrong_command_line_fails_before_anything_is_built(unbuilt, words, message):
    assert message in unbuilt.fails(*words)
    assert not (unbuilt / "build").exists()


def test_a_task_that_only_other_targets_have_gets_a_list_of_this_ones(unbuilt):
    unbuilt.write("targets/pi.toml", 'board = "phytium-pi"\nmodels = ["digits"]')
    unbuilt.write("targets/k.toml", 'board = "k210"\nmodels = ["digits"]')
    assert 'pi has no task "kmodel"\n  pi has build, codegen, ' in unbuilt.fails("kmodel:pi")


def test_a_project_without_targets_says_how_to_make_one(tmp_path):
    assert "write targets/NAME.toml" in Project(tmp_path / "empty").fails()


def test_a_missing_compiler_gives_the_apt_line(unbuilt, tmp_path):
    (tmp_path / "apt-get").touch(mode=0o755)  # A mock, which is only looked for.
    output = unbuilt.fails("firmware:esp32", env={"PATH": str(tmp_path)})
    assert "sudo apt-get install -y --no-install-recommends gcc-xtensa-lx106 binutils-xtensa-lx106 picolibc" in output


def test_a_missing_source_is_named_by_the_line_that_asks_for_it(unbuilt):
    (unbuilt / "models/digits.tflite").rename(unbuilt / "models/digits2.tflite")
    message = 'models/digits.toml:1: models/digits.tflite does not exist; did you mean "digits2.tflite"?'
    assert message in unbuilt.fails("tflite:digits")


def test_one_port_serves_every_device_task_in_the_order_given(example):
    output = example.doit("-n", 2, "flash:esp32", "infer:esp32", "--input", SEVEN, "memory:esp32", "--port", "virtual")
    assert output.count("flashing build") == 2
    assert output.index("self-test passed") < output.index("0044.png: seven")


def test_paths_in_flags_are_relative_to_where_the_user_stands(example):
    example.doit("-k", "infer:esp32", "--input", "seven", "--output", "out/y.npz", cwd="models/digits-test")
    scores = np.load(example / "models/digits-test/out/y.npz")["output_0"]
    assert (scores.dtype, scores.argmax(axis=1).tolist()) == (np.int8, [7] * 10)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "give --input"),
        (["--input", "nothing.npy"], "nothing.npy does not exist"),
        (["--input", SEVEN, "--model", "digit"], 'did you mean "digits"?'),
        (["--input", SEVEN, "--output", "dodo.py"], "is not the name of a .npz file"),
    ],
)
def test_infer_explains_its_flags(example, flags, message):
    assert message in example.fails("infer:esp32", *flags)
