"""The start-up code that sets the flash's mode and clock, on flashes of several makers, and on those that cannot."""

import pytest

from build_rules.base.errors import EdgeError
from build_rules.platforms.espressif.spi_flash import SpiFlash
from tests.firmware.workshop import MIX, Probe, order, shared_workshop

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module", params=["esp32", "esp32c3", "esp32s3"])
def firmware(request, tmp_path_factory):
    return shared_workshop(tmp_path_factory.getbasetemp(), request.param).build(cpu_mhz=160, flash=("qio", 80))


def boot(firmware, monkeypatch, **flash):
    """Check an answer that comes from the flash. Return the firmware's warnings, and its writes of the status."""
    writes, execute = [], SpiFlash.execute

    def recording(self, command, data, bits):
        writes.extend([(command, data, bits)] * bool(bits))
        return execute(self, command, data, bits)

    for name, value in {**flash, "execute": recording}.items():
        monkeypatch.setattr(SpiFlash, name, value)
    with firmware.device() as device:
        assert device.run(0, [order(MIX, 66_000), bytes(300)]).outputs[0] == Probe().mix(bytes(300), 66_000)
        return "".join(device.warnings), writes


# The commands and the bits are those of ESP-IDF's table, in flash_qio_mode.c.
@pytest.mark.parametrize(
    ("jedec_id", "bit", "write"),
    [(0xEF4016, 9, (0x01, 0x200, 16)), (0xC22016, 6, (0x01, 0x40, 8)), (0xC84016, 9, (0x31, 0x02, 8))],
    ids=["Winbond", "Macronix", "GigaDevice"],
)
def test_quad_mode_is_turned_on_in_the_makers_way(firmware, monkeypatch, jedec_id, bit, write):
    assert boot(firmware, monkeypatch, jedec_id=jedec_id, quad_enable=1 << bit) == ("", [write])


def test_a_bit_that_is_set_is_not_written_again(firmware, monkeypatch):
    assert boot(firmware, monkeypatch, __init__=lambda self: setattr(self, "status", 1 << 9)) == ("", [])


@pytest.mark.parametrize(
    ("flash", "falls_back_to", "is_written"),
    [
        ({"quad_enable": 0}, "dio at 80 MHz", True),
        ({"most_mhz": 40}, "dio at 40 MHz", True),
        ({"jedec_id": 0x203817}, "dio at 80 MHz (flash id 0x00203817)", False),
        ({"jedec_id": 0xFFFFFF}, "dio at 80 MHz", False),
    ],
    ids=["two lines", "slow", "one-time bit", "no id"],
)
def test_a_flash_that_cannot_do_it_runs_slower_and_says_so(firmware, monkeypatch, flash, falls_back_to, is_written):
    warning, writes = boot(firmware, monkeypatch, **flash)
    assert falls_back_to in warning
    assert bool(writes) == is_written


def test_a_flash_that_never_reads_well_stops_the_firmware(firmware, monkeypatch):
    with pytest.raises(EdgeError, match="the flash cannot be read; remove flash_mode"):
        boot(firmware, monkeypatch, most_mhz=15)


@pytest.mark.parametrize(("cpu_mhz", "flash"), [(40, ("qout", 80)), (240, ("dout", 26))])
def test_the_esp32s_dummy_cycles_follow_the_mode_and_the_real_clock(workshop, monkeypatch, cpu_mhz, flash):
    assert boot(workshop.build(cpu_mhz=cpu_mhz, flash=flash), monkeypatch)[0] == ""
