"""The ESP32-C3's jobs, with no program of the system on PATH."""

import ast
import re
import shutil

import pytest

from build_rules.platforms.devices import loader_port
from build_rules.platforms.espressif import virtual_chip
from build_rules.tools.environments import tools_folder
from tests.projects import REPOSITORY, Project

# The modules that Python's manual marks "Availability: Unix".
POSIX_ONLY = {"curses", "fcntl", "grp", "posix", "pty", "pwd", "readline", "resource", "syslog", "termios", "tty"}
BARE = {"env": {"PATH": ""}}


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("c3") / "my project", empty_store=True).add_example()
    shutil.copy(REPOSITORY / "targets/esp32c3.toml", project / "targets")
    return project


@pytest.mark.slow
def test_it_is_flashed_by_esptool_and_verified(project):
    output = project.doit("flash:esp32c3", "--port", "virtual", **BARE)
    assert re.search(r"(?s)boot.bin, [\d,]+ bytes at 0x0: written and verified.*self-test passed", output)
    assert "equals tflite-micro bit for bit on 100 samples" in project.doit("verify:esp32c3", **BARE)
    digits = project.json("build/esp32c3/verify.json")["models"]["digits"]
    assert 0 <= digits["instructions"] - sum(layer["instructions"] for layer in digits["layers"]) < 100
    for output in ("firmware.elf", "firmware.map"):
        contents = (project / "build/esp32c3" / output).read_bytes()
        assert not [place for place in (tools_folder(), project.folder, project.cache) if bytes(place) in contents]


@pytest.mark.slow
def test_another_chip_is_not_written_to(project):
    flash = bytearray(4 << 20)
    with loader_port.serve(virtual_chip.Loader, flash) as port:
        output = project.fails("flash:esp32c3", "--port", port, **BARE)
    assert "the chip is an ESP32, but the target is for an ESP32-C3" in output
    assert not any(flash)


@pytest.mark.slow
def test_an_overflow_is_explained_and_the_advice_fits(project):
    # Both builds then have one plan. Another's code could end in another page, and so leave 4K more.
    target = (project / "targets/esp32c3.toml").read_text() + 'prefer = "ram"\n[memory]\nheap = "{}"\n'
    project.write("targets/full.toml", target.format("400K"))
    advice = re.search(r"(?s)dram0_0_seg overflowed by.*set heap to (\w+) or less", project.fails("image:full", **BARE))
    project.write("targets/full.toml", target.format(advice[1]))
    project.doit("verify:full", **BARE)
    ram = next(row for row in project.json("build/full/memory.json")["regions"] if row["name"] == "dram0_0_seg")
    assert 0 <= ram["length"] - ram["used"] < 1024 + 16


def test_the_toolchain_and_the_devices_import_nothing_that_windows_lacks():
    for package in ("platforms", "tools", "verify"):
        files = list((REPOSITORY / "build_rules" / package).rglob("*.py"))
        assert files
        for file in files:
            nodes = list(ast.walk(ast.parse(file.read_bytes())))
            names = {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
            names |= {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
            assert not names & POSIX_ONLY, file
