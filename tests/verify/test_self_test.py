"""`export` and `flash` first run the self-test sample in the emulator, with more RAM if the arenas need it."""

import re
import shutil

import numpy as np
import pytest

from build_rules.platforms.devices.console import StackOverflowError
from build_rules.project.firmware import SHIPPED
from build_rules.project.load import load_project
from build_rules.rules.verify import verify_steps
from build_rules.verify import self_test
from tests.projects import Project
from tests.tflite_models import Net

pytestmark = pytest.mark.slow


def float_chain():
    net = Net()
    x = net.conv(net.input((1, 6, 5, 2), "float32"), 3, name="first")
    x = net.node("TANH", [net.pool("MAX", x)], net.tensor((1, 3, 3, 3), "float32", name="squashed"))
    return net.build(net.conv(x, 2, name="last"))


def too_large():
    """Its inner tensor takes 512 KB, and a transposition needs all of that at once."""
    net = Net()
    wide = net.conv(net.input((1, 64, 64, 1)), 128, (1, 1))
    wide = net.node("TRANSPOSE", [wide, net.integers([0, 2, 1, 3])], net.like(wide))
    return net.build(net.pool("MAX", wide, (32, 32), stride=(32, 32)))


def test_a_miscompiled_model_is_neither_exported_nor_flashed_and_the_layer_is_named(tmp_path):
    project = Project(tmp_path / "project")
    project.write("models/m.tflite", float_chain())
    project.write("targets/t.toml", 'board = "mine"\nmodels = ["m"]')
    board = shutil.copytree(SHIPPED / "boards/esp32c3", project / "firmware/boards/mine") / "board.toml"
    project.doit("export:t")
    assert (project / "build/t/export").is_dir()

    # The compiler now computes a sine in place of each tanh.
    board.write_text(board.read_text().replace('model_flags = "', 'model_flags = "-Dtanhf=sinf '))
    output = project.fails("export:t")
    assert "m differs from the reference on its self-test sample" in output
    number = int(re.search(r"the first layer that differs is layer (\d+)", output)[1])
    layers = project.json("build/t/codegen/m.json")["layers"]
    assert [at for at, layer in enumerate(layers) if "tanh" in layer["kind"]] == [number]
    assert 0 < number < len(layers) - 1
    assert not (project / "build/t/export").exists()
    assert "m differs from the reference" in project.fails("flash:t", "--port", "virtual")
    assert not (project / "build/t/virtual-flash.bin").exists()


def test_a_wrong_output_is_not_skipped_because_the_stack_overflows_later(tmp_path, monkeypatch):
    project = Project(tmp_path / "project")
    project.write("models/m.tflite", float_chain())
    project.write("targets/t.toml", 'board = "esp32c3"\nmodels = ["m"]')
    project.doit("export:t")
    monkeypatch.chdir(project.folder)
    (step,) = (step for step in verify_steps(load_project().targets[0]) if step.name == "_check:t")

    def overflow(*_):
        raise StackOverflowError("the stack has overflowed")

    monkeypatch.setattr(self_test, "first_wrong_layer", overflow)
    assert self_test.check(**step.inputs, **step.options).skippable
    expected = step.inputs["selftests"]["m"] / "output_0.bin"
    (np.fromfile(expected, "float32") + 1).tofile(expected)
    result = self_test.check(**step.inputs, **step.options)
    assert "m differs from the reference" in result.fault
    assert not result.skippable


def test_a_board_whose_start_up_code_the_emulator_cannot_run_is_exported_with_a_warning(tmp_path):
    project = Project(tmp_path / "project")
    project.write("models/m.tflite", float_chain())
    project.write("targets/t.toml", 'board = "mine"\nmodels = ["m"]')
    code = shutil.copytree(SHIPPED / "boards/esp32c3", project / "firmware/boards/mine") / "board.c"
    code.write_text(code.read_text().replace("    edge_esp_stop_watchdogs();", "    *(volatile int *)0x60013000 = 1;"))
    assert "warning: skipped _check:t" in project.doit("-v", 2, "export:t")
    assert (project / "build/t/export").is_dir()


def test_a_copy_of_the_built_in_app_that_cannot_pause_a_run_is_checked_by_its_outputs(tmp_path):
    project = Project(tmp_path / "project").add_example()
    code = shutil.copytree(SHIPPED / "apps/builtin", project / "firmware/apps/builtin") / "edge_main.c"
    code.write_text(code.read_text().replace("case STEP:", "case 99:"))
    assert "the self-test passed in the emulator for digits" in project.doit("export:esp32")


def test_a_wrong_layer_is_found_even_if_later_layers_hide_it_on_this_sample(tmp_path):
    net = Net(1)
    pooled = net.pool("MAX", net.input((1, 6, 6, 4)))
    project = Project(tmp_path / "project")
    project.write("models/m.tflite", net.build(net.conv(pooled, 2, weights=np.zeros((2, 3, 3, 4), np.int8))))
    project.write("targets/t.toml", 'board = "mine"\nmodels = ["m"]')
    board = shutil.copytree(SHIPPED / "boards/esp32c3", project / "firmware/boards/mine") / "board.toml"
    # The compiler now reads every int8 as unsigned.
    board.with_name("off.h").write_text("#ifndef __ASSEMBLER__\n#include <stdint.h>\n#define int8_t uint8_t\n#endif\n")
    flags = 'model_headers = ["off.h"]\nmodel_flags = "-include firmware/boards/mine/off.h '
    board.write_text(board.read_text().replace('model_flags = "', flags))
    assert re.search(r"in the emulator\n  the first layer that differs is layer 0 ", project.fails("export:t"))


@pytest.mark.parametrize("absent", ["qemu-system-xtensa", "xtensa-lx106-elf-gcc"])
def test_without_the_emulator_or_the_compiler_an_export_says_so_and_goes_on(absent, tmp_path):
    project = Project(tmp_path / "project").add_example()
    programs = tmp_path / "bin"
    programs.mkdir()
    folder = (tmp_path / shutil.which(absent)).parent
    for program in (*folder.glob("xtensa-lx106-*"), folder / "qemu-system-xtensa"):
        if program.name != absent:
            (programs / program.name).symlink_to(program)
    output = project.doit("export:esp32", env={"PATH": str(programs)})
    assert re.search(
        rf"warning: skipped a step of export:esp32 .*self-test.*: {absent} is not installed\n  fix: ", output
    )
    assert (project / "build/esp32/export/src/digits.c").is_file()


@pytest.mark.parametrize("board", ["esp32", "esp32c3"])
def test_a_model_too_large_for_the_chip_is_checked_and_verified_with_more_ram(board, tmp_path):
    project = Project(tmp_path / "project")
    project.write("models/m.tflite", too_large())
    project.write("targets/t.toml", f'board = "{board}"\nmodels = ["m"]')
    output = project.doit("export:t", "verify:t")
    report = project.json("build/t/verify.json")
    assert report["ok"]
    assert report["models"]["m"]["max_abs_error"] == 0
    assert 0 <= report["extra_ram_bytes"] - report["models"]["m"]["arena_bytes"] <= 256
    for task in ("export", "verify"):
        assert f"{task}:t: the arenas do not fit the chip's own RAM, so the emulator has" in output
    waits = "the waits for PSRAM" if board == "esp32" else "any waits for the added RAM"
    assert report["models"]["m"]["estimate"]["leaves_out"] == waits
    assert re.search(r"warning: skipped image:t .*dram0_0_seg overflowed", output)
    assert not (project / "build/t/firmware.bin").exists()
    if board == "esp32":
        assert "memory:t: dram0_0_seg overflowed" in project.fails("build:t", "verify:t")
        assert "leave out --port" in project.fails("verify:t", "--port", "virtual")


def test_verify_still_fails_on_an_overflow_that_the_arenas_do_not_cause(tmp_path):
    project = Project(tmp_path / "project").add_example()
    project.add_target("esp32", ["digits"], '[memory]\nheap = "216K"')
    assert "memory:esp32: dram0_1_seg overflowed" in project.fails("verify:esp32")
    assert "warning: skipped _check:esp32" in project.doit("-v", 2, "export:esp32")
