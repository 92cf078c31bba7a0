"""The firmware's tasks as a user meets them, with the real engine and the example model."""

import re
import shutil
import signal
import subprocess

import jinja2
import numpy as np
import onnx
import pytest

from build_rules.project.firmware import SHIPPED
from tests.projects import Project

pytestmark = pytest.mark.slow

OWN_APP = 'app = "../app"\n'
SHOUT = r"""
    #include <ctype.h>
    #include <stdio.h>
    int main(void) {
        printf("say something\n");
        for (int c; (c = getchar()) != '.';) {
            if (c == '!') __builtin_trap();
            putchar(toupper(c));
        }
    }
    """


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path / "project").add_example()


def test_flash_ends_with_the_firmware_classifying_a_digit_and_a_second_flash_writes_nothing(project):
    assert "the virtual chip is blank" in project.fails("monitor:esp32", "--port", "virtual")
    first = project.doit("flash:esp32", "--port", "virtual")
    true_class = project.json("build/models/digits/selftest/selftest.json")["true_class"]
    assert re.search(rf'self-test passed; classified the sample as class {true_class} "\w+", correctly.*\n\Z', first)
    assert f"reports build {project.json('build/esp32/image.json')['build_id']}" in first
    assert "CPU at 40 MHz (the default" in project.doit("firmware:esp32")
    second = project.doit("flash:esp32", env={"DOIT_EDGE_PORT": "virtual"})
    assert (second.count("unchanged, skipped"), second.count("written and verified")) == (3, 0)
    assert "edge: ready" in project.doit("monitor:esp32", "--port", "virtual")


def test_flash_does_not_fall_back_to_the_virtual_chip(project):
    assert "there is no such port" in project.fails("flash:esp32", "--port", project / "ttyUSB0")
    assert not (project / "build/esp32/virtual-flash.bin").exists()


def test_neither_the_app_nor_a_setting_recompiles_the_model(project):
    # No other test has this target or this app, so the shared store has neither.
    project.write("app/main.c", "int main(void) { return 0; }")
    project.add_target("tweaked", ["digits"], OWN_APP)
    project.doit("image:tweaked", "_compile:tweaked:builtin")
    project.write("app/main.c", "int main(void) { return 1; } /* Tweaked. */")
    settings = 'cpu_mhz = 240\nbaud = 921600\nflash_size = "2M"\n[memory]\nheap = "9K"\nstack = "4K"\n'
    project.add_target("tweaked", ["digits"], f'{OWN_APP}{settings}arena = "dram0_1_seg"\n')
    output = project.doit("flash:tweaked", "--port", "virtual")
    compiled = {task: outcome for task, outcome in project.outcomes().items() if task.startswith("_compile")}
    assert compiled == {
        "_compile:tweaked:app": "ran",
        "_compile:tweaked:runtime": "ran",
        "_compile:tweaked:builtin": "current",
        "_compile:tweaked:model:digits": "current",
    }
    assert re.search(r"edge: build \w+, CPU at 240 MHz\n +edge: exit 1\n\Z", output)
    assert "the default" not in output


def test_a_build_in_another_folder_gives_the_same_bytes(project, tmp_path):
    other = Project(tmp_path / "a longer = name, with spaces" / "p", empty_store=True).add_example()
    # The project's own copy of firmware/ stands for the plugin being installed elsewhere.
    shutil.copytree(SHIPPED, other / "firmware")
    for each in (project, other):
        each.write("app/main.cc", "#include <cstdio>\nint main() { std::puts(__FILE__ __DATE__ __TIME__); }")
        each.add_target("esp32", ["digits"], OWN_APP)
        each.doit("image:esp32", "_image:esp32:runnable")
    assert {"firmware.elf", "firmware.map", "firmware.bin", "runnable/firmware.bin"} <= set(
        other.digests("build/esp32")
    )
    assert project.digests("build/esp32") == other.digests("build/esp32")


def test_errors_and_warnings_name_a_file_outside_the_project(project, tmp_path):
    (tmp_path / "my app").mkdir()
    project.add_target("esp32", ["digits"], 'app = "../../my app"')
    for source, message in [
        ("int main(void) {\n return x; }", "my app/main.c:2: 'x' undeclared"),
        ("int f(void);\nint main(void) { return f(); }", "my app/main.c:2: `f` is used but not defined"),
        ("int main(void) {\n int idle; }", "my app/main.c:2: unused variable"),
    ]:
        (tmp_path / "my app/main.c").write_text(source)
        code, output = project.run("firmware:esp32")
        assert message in output
        assert "_outside" not in output
    assert code == 0


def test_monitor_carries_input_and_output_without_a_build(project):
    project.write("app/main.c", SHOUT)
    project.add_target("esp32", ["digits"], OWN_APP)
    assert "say something\n   the app is still running" in project.doit("flash:esp32", "--port", "virtual")
    project.write("app/main.c", "this no longer compiles")

    def typing(text):
        with project.write("typed", text).open() as typed:
            return project.run("monitor:esp32", "--port", "virtual", stdin=typed)

    code, output = typing("hello\nthere.")
    assert (code, "".join(output.split()).endswith("saysomethingHELLOTHEREedge:exit0")) == (0, True)
    code, output = typing("!")
    assert (code != 0, "is in main (app/main.c:6)" in output) == (True, True)

    with project.start("monitor:esp32", "--port", "virtual", stdin=subprocess.PIPE) as monitor:
        assert any("say" in line for line in monitor.stdout)
        monitor.send_signal(signal.SIGINT)
        assert "Traceback" not in monitor.stdout.read()
        assert monitor.wait() == 0


def float_model():
    bias = onnx.numpy_helper.from_array(np.array([[0.25, -1, 2.75, 0.5]], np.float32), "bias")
    x, y = (onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [1, 4]) for name in "xy")
    graph = onnx.helper.make_graph([onnx.helper.make_node("Add", ["x", "bias"], ["y"])], "add", [x], [y], [bias])
    return onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 17)], ir_version=9)


@pytest.mark.parametrize("model", ["digits", "adder"])
def test_the_example_app_suits_int8_and_float_models(project, model):
    project.write("models/adder.onnx", float_model().SerializeToString())
    template = jinja2.Template((SHIPPED / "apps/example/main.c.j2").read_text())
    project.write("app/main.c", template.render(prefix=model, PREFIX=model.upper()))
    project.add_target("esp32", [model], OWN_APP)
    output = project.doit("flash:esp32", "--port", "virtual")
    assert "warning" not in output
    best, score = re.search(r"the largest output is number (\d+), at (\S+);", output).groups()

    # The harness, given real zeros, is the judge.
    code = project.json(f"build/esp32/codegen/{model}.json")
    (taken,), (given,) = code["inputs"], code["outputs"]
    np.save(project / "x.npy", np.full(taken["shape"], taken["zero_point"], taken["dtype"]))
    project.doit("infer:esp32", "--input", "x.npy", "--output", "y.npz")
    scores = (np.load(project / "y.npz")["output_0"].ravel().astype(float) - given["zero_point"]) * (
        given["scale"] or 1
    )
    assert (int(best), float(score)) == (scores.argmax(), pytest.approx(scores.max(), abs=1e-6))


def test_a_board_of_the_projects_own_needs_no_python(project):
    shutil.copytree(SHIPPED / "boards/esp32", project / "firmware/boards/mine")
    described = (project / "firmware/boards/mine/board.toml").read_text()
    project.write("targets/mine.toml", 'board = "mine"\nmodels = ["digits"]\n')
    project.write("firmware/boards/mine/board.toml", described.replace("0x50000", "0x80000"))
    output = project.doit("flash:mine", "--port", "virtual")
    assert re.search(r"(?s)weights.bin, [\d,]+ bytes at 0x80000: written.*self-test passed", output)
    project.write("firmware/boards/mine/board.toml", described.replace('heap = "dram0_1_seg"', 'heap = "psram"'))
    assert re.search(r"mine/board.toml.*psram, which is not among the regions", project.fails("image:mine"))
