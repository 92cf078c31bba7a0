"""The cycles that the meter finds, against those that others have measured on the chips, and the caches' geometry."""

from dataclasses import dataclass
from pathlib import Path

import jinja2
import pytest
from msgspec.structs import replace

from build_rules.platforms.devices.connection import open_device
from build_rules.project.board import Speed
from build_rules.tools import identity
from build_rules.tools.built_tools import QemuMeter
from tests.firmware.workshop import Probe, order, shared_workshop

pytestmark = pytest.mark.slow

COUNT_DOWN, READ_TWICE, READ_ONE_SET, MAC16_DOT, FLOAT_DOT = range(1, 6)
CACHES = {
    "esp32": (32 << 10, 2),
    "esp32c3": (16 << 10, 8),
    "esp32s3": (32 << 10, 8),
}  # Bytes and ways, from the data sheets.
# Cycles an iteration. The count-downs are from pcm1723.hateblo.jp and timonvo/niccle. ESP-DSP's dot products take 437
# cycles for 64 iterations, of which the call takes about 50, and 1,047 for 256.
MEASURED = {"esp32": {COUNT_DOWN: 5, MAC16_DOT: 6, FLOAT_DOT: 4}, "esp32c3": {COUNT_DOWN: 4}}
MEASURED["esp32s3"] = {COUNT_DOWN: 4}  # Not measured: it is by section 1.7 of the chip's manual.


@dataclass(frozen=True)
class Loops(Probe):
    way_bytes: int = 0

    def write(self, codegen, selftest):
        super().write(codegen, selftest)
        template = jinja2.Template(Path(__file__).with_name("loops.c.j2").read_text())
        (codegen / "probe.c").write_text(template.render(way_bytes=self.way_bytes))


@pytest.fixture(scope="module", params=CACHES)
def firmware(request, tmp_path_factory):
    size, ways = CACHES[request.param]
    return shared_workshop(tmp_path_factory.getbasetemp(), request.param).build([Loops(way_bytes=size // ways)])


def opened(firmware, **speed):
    hardware = replace(firmware.hardware, speed=replace(Speed(160, "dio", 40), **speed))
    return open_device(hardware, firmware.files, None, print, estimate=True)


@pytest.fixture(scope="module")
def device(firmware):
    with opened(firmware) as device:
        yield device


def work(device, case, count):
    return device.run(0, [order(case, count), bytes(300)], metered=True).work


def test_a_loop_takes_the_cycles_that_were_measured_on_the_chip(firmware, device):
    for case, cycles in MEASURED[firmware.hardware.board.chip.name].items():
        assert (work(device, case, 3000).cycles - work(device, case, 1000).cycles) / 2000 == pytest.approx(cycles, 0.01)


def test_the_meter_sees_each_instruction_once_and_only_when_asked(device):
    instructions = work(device, READ_TWICE, 20_000).instructions
    assert instructions <= device.meter.last_lap.instructions < instructions + 150  # It includes reading the clock.
    assert device.run(0, [order(COUNT_DOWN, 9), bytes(300)]).work is None


def test_the_cache_has_its_size_and_its_ways(firmware, device):
    size, ways = CACHES[firmware.hardware.board.chip.name]
    others = work(device, READ_TWICE, 0).misses  # Such as the switch's table.
    assert work(device, READ_TWICE, size - 64).misses - others == (size - 64) // 32
    assert work(device, READ_TWICE, 2 * size).misses - others == 4 * size // 32
    assert work(device, READ_ONE_SET, ways).misses - others == ways
    assert work(device, READ_ONE_SET, ways + 1).misses - others == 10 * (ways + 1)


def test_each_layer_gets_its_own_work_however_often_it_runs(device):
    device.profile(0, [order(READ_TWICE, 3200), bytes(300)], 2)
    reading, looping = device.meter.layers
    assert (reading.misses, looping.misses) == (pytest.approx(100, abs=1), 0)
    assert looping.cycles == pytest.approx(3 * work(device, COUNT_DOWN, 1000).cycles, 0.05)


def test_code_in_flash_misses_too(firmware, device):
    with opened(firmware, code_in_flash=True) as with_sdk:
        assert 0 < work(with_sdk, COUNT_DOWN, 1000).misses - work(device, COUNT_DOWN, 1000).misses < 20


@pytest.mark.parametrize("trouble", ["no compiler", "a QEMU that refuses the plugin"])
def test_without_the_plugin_the_models_still_run(workshop, monkeypatch, tmp_path, trouble):
    monkeypatch.setitem(identity.prepared, QemuMeter.name, [] if trouble == "no compiler" else [str(tmp_path), "", ""])
    monkeypatch.setitem(identity.prepared, "zig", [])
    with opened(workshop.standard) as device:
        inference = device.run(0, [order(1, 1000), bytes(300)], metered=True)
    assert inference.instructions > 2000
    assert inference.work is None
    assert "no estimate of the time" in device.warnings[0]
