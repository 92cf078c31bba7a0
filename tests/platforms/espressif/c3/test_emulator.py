import random

import pytest
import unicorn

from build_rules.base.errors import EdgeError
from build_rules.platforms.devices import unicorn_chip
from build_rules.platforms.devices.connection import connect
from build_rules.platforms.espressif.c3 import emulator
from tests.firmware.workshop import HANG, MIX, SPIN, Probe, order, read_until
from tests.platforms.espressif.efuses import efuse_words

pytestmark = pytest.mark.slow

DATA = random.Random(2).randbytes(300)


def test_weights_are_read_across_the_pages_that_the_firmware_maps(workshop):
    with workshop.standard.device() as device:
        assert device.run(0, [order(MIX, 0xFFA0), DATA]).outputs[0] == Probe().mix(DATA, 0xFFA0)


def test_instructions_are_counted_exactly_however_often_the_core_is_paused(workshop, monkeypatch):
    monkeypatch.setattr(unicorn_chip, "_SLICE", 997)
    with workshop.standard.device() as device:
        counts = {turns: device.run(0, [order(SPIN, turns), DATA]).instructions for turns in (*range(1, 9), 100_003)}
    assert counts == {turns: counts[1] + 2 * (turns - 1) for turns in counts}
    assert counts[1] < 25


def test_the_count_by_blocks_equals_unicorns_own_by_instructions(workshop):
    executed = []
    with workshop.standard.boot() as link:
        link.core._uc.hook_add(unicorn.UC_HOOK_CODE, lambda *_: executed.append(1), begin=0x40380000, end=0x403E0000)
        read_until(link, lambda data: b"ready" in data)
        assert link.core.instructions == len(executed) > 5000


@pytest.mark.parametrize("usb", [False, True])
def test_the_protocol_runs_through_the_firmwares_own_drivers(workshop, usb):
    firmware = workshop.standard
    with emulator.boot(firmware.image.flash_contents(), workshop.board, exact_uart=True, usb=usb) as link:
        device = connect(link, firmware.image, firmware.hardware, None)
        assert device.run(0, [order(MIX), DATA]).outputs[0] == Probe().mix(DATA)


@pytest.mark.parametrize("was_on", [False, True])
@pytest.mark.parametrize(
    ("major", "minor", "brown_out", "glitch"),
    [(0, 0, 0, 0), (0, 1, 0, 0), (0, 2, 1, 0), (0, 3, 1, 1), (0, 4, 1, 1), (0, 8, 1, 1), (1, 1, 1, 1)],
)
def test_each_revision_gets_the_resets_that_work_on_it(workshop, major, minor, brown_out, glitch, was_on):
    """The table is that of bootloader_ana_reset_config in ESP-IDF, and the registers are from its rtc_cntl_reg.h."""
    ana_conf, brown_out_conf, fib_sel = 0x60008034, 0x600080D8, 0x6000810C
    revision = {"WAFER_VERSION_MAJOR": major, "WAFER_VERSION_MINOR_HI": minor >> 3, "WAFER_VERSION_MINOR_LO": minor & 7}
    with workshop.standard.boot() as link:
        registers = link.peripherals._values
        registers |= efuse_words("esp32c3", **revision)
        registers |= {ana_conf: was_on << 20 | 1, brown_out_conf: was_on << 28 | 1, fib_sel: 7}
        read_until(link, lambda data: b"\n" in data)
    assert (registers[brown_out_conf], registers[ana_conf]) == (brown_out << 28 | 1, glitch << 20 | 1)
    assert registers[fib_sel] & 3 == 0, "otherwise the two bits have no effect"


def test_a_model_that_hangs_times_out(workshop):
    with workshop.standard.device() as device:
        device._client._channel.patience = 0.3
        device._client.write(0, 0, order(HANG))
        with pytest.raises(EdgeError, match="did not answer RUN"):
            device._client.run(0)


def test_an_image_for_the_esp32_does_not_boot(workshop):
    flash = bytearray(workshop.standard.image.flash_contents())
    flash[12] = 0
    with pytest.raises(EdgeError, match="for another chip"):
        workshop.standard.boot(bytes(flash))
