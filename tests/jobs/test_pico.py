"""The Pico's jobs, with no program of the system on PATH."""

import re
import shutil
from pathlib import Path

import pytest

from build_rules.platforms.devices.connection import connect
from build_rules.platforms.devices.image import Image
from build_rules.project.board import Hardware
from build_rules.project.firmware import SHIPPED
from build_rules.project.targets import load_board
from tests.firmware.workshop import read_until
from tests.platforms.cortex_m.qemu import in_qemu
from tests.platforms.cortex_m.rp2040js import in_rp2040js
from tests.projects import Project

pytestmark = pytest.mark.slow

BARE = {"env": {"PATH": ""}}
MICROBIT = {
    '"uf2"': '"drive"',
    "unicorn-rp2040": "unicorn-cortex-m0",
    "[125, 200]": "[16]",
    "125 = 48, 200 = 48": "16 = 16",
    "on_chip_usb = true, usb_vendor = 0x2E8A": 'reset = ["break"], usb_vendor = 0x0D28',
    'name = "rp2040"': 'name = "nrf51822"\nmbed_id = "9900"',
    "origin = 0x10000000\nlength = 0x1000000": "origin = 0\nlength = 0x40000",
    "0x42000": "0x4000",
}


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    return Project(tmp_path_factory.mktemp("pico") / "my project").add_example()


def test_it_is_flashed_and_verified_and_rp2040js_counts_the_estimated_cycles(project, tmp_path_factory):
    project.write("targets/t.toml", 'board = "pico"\nmodels = ["digits"]\n')
    assert "self-test passed" in project.doit("flash:t", "--port", "virtual", **BARE)
    output = project.doit("verify:t", **BARE)
    assert re.search(r"(?s)equals tflite-micro bit for bit on 100 samples.*cpu_mhz = 200 for an estimated", output)
    digits = project.json("build/t/verify.json")["models"]["digits"]
    assert 0 <= digits["instructions"] - sum(layer["instructions"] for layer in digits["layers"]) < 100

    hardware = Hardware(load_board("pico"), 115_200, 2 << 20, "", "")
    with in_rp2040js(project / "build/t/firmware.uf2", tmp_path_factory) as pico:
        device = connect(pico, Image.among([project / "build/t/image.json"]), hardware, None)
        assert all(verdict.passed for verdict in device.self_tests())
        taken = device.run(0, [bytes(64)]).microseconds
    estimate = digits["estimate"]
    assert 0 < estimate["flash_microseconds"] < taken  # rp2040js has no cache.
    assert digits["estimated_microseconds"] - estimate["flash_microseconds"] == pytest.approx(taken, 0.05)


def test_a_copy_serves_a_microbit_which_qemu_boots(project):
    described = (SHIPPED / "boards/pico/board.toml").read_text()
    for old, new in MICROBIT.items():
        described = described.replace(old, new)
    folder = shutil.copytree(Path(__file__).with_name("microbit"), project / "firmware/boards/mine")
    shutil.copy(SHIPPED / "boards/pico/firmware.ld.j2", folder)
    (folder / "board.toml").write_text(described)
    project.write("targets/mine.toml", 'board = "mine"\nmodels = ["digits"]\n[memory]\nstack = "2K"\n')
    assert "cycle_counter" in project.fails("verify:mine", **BARE)

    (folder / "board.toml").write_text(described.replace("[chip]", "[chip]\ncycle_counter = 0x40008540"))
    assert re.search(r"(?s)bit for bit on 100 samples.*an estimated", project.doit("verify:mine", **BARE))
    with in_qemu(project / "build/mine/firmware.bin", "microbit", 0) as console:
        assert b"digits: self-test passed" in read_until(console, lambda data: b"ready" in data)
