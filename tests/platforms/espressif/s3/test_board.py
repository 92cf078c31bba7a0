"""The ESP32-S3's start-up code, consoles and self-test."""

import re
from dataclasses import dataclass

import pytest

from build_rules.base.errors import EdgeError
from build_rules.platforms.devices import console, flash
from build_rules.platforms.devices.connection import connect
from build_rules.platforms.espressif import chips
from build_rules.platforms.espressif.s3 import emulator, rom
from build_rules.platforms.memory.analysis import analyse
from build_rules.platforms.memory.verdict import symbol_sizes
from build_rules.platforms.toolchain import elf_file
from tests.firmware.workshop import MIX, SPIN, Probe, order
from tests.platforms.espressif.efuses import efuse_words

pytestmark = pytest.mark.slow

DATA = bytes(range(256)).ljust(300)
REGULATORS, RTC, CORE = 0x6D, 4, 6  # ESP-IDF 5.5.1, soc/esp32s3/include/soc/regi2c_dig_reg.h.


@pytest.mark.parametrize("usb", [False, True])
def test_the_protocol_runs_through_the_firmwares_own_drivers(workshop, usb):
    firmware = workshop.standard
    with emulator.boot(firmware.image.flash_contents(), workshop.board, exact_uart=True, usb=usb) as link:
        device = connect(link, firmware.image, firmware.hardware, None)
        assert device.run(0, [order(MIX, 0xFFA0), DATA]).outputs[0] == Probe().mix(DATA, 0xFFA0)


def test_instructions_are_counted_exactly_across_the_timers_interrupts(workshop):
    with workshop.standard.device() as device:
        counts = {n: device.run(0, [order(SPIN, n), DATA]).instructions for n in (1, 2, 3, 110_000_000)}
    assert counts == {n: counts[1] + 2 * (n - 1) for n in counts}


@pytest.fixture(scope="module")
def stopping(workshop):
    """Apps by their clock. Each ends in a fault that stops the emulator, so that its registers can be read."""
    source = "int main(void) { *(volatile int *)0x3C000000 = 0; }"
    return {mhz: workshop.app(source, cpu_mhz=mhz) for mhz in (40, 160, 240)}


CALIBRATED = {"BLK_VERSION_MAJOR": 1, "BLK_VERSION_MINOR": 2, "DIG_DBIAS_HVT": 24}
# Signs and magnitudes: the core is 100 mV low and the RTC 66 mV high, with slopes of 22.1 and 18.8 mV.
SKEWED = CALIBRATED | {"V_DIG_DBIAS20": 0x80 | 50, "K_DIG_LDO": 10, "V_RTC_DBIAS20": 33, "K_RTC_LDO": 0x40 | 10}


@pytest.mark.parametrize(
    ("mhz", "efuses", "core", "rtc"),
    [
        (40, {}, None, None),
        (160, {}, 27, 27),
        (240, {}, 28, 28),
        (160, CALIBRATED, 26, 29),
        (240, CALIBRATED, 27, 30),
        (240, CALIBRATED | {"BLK_VERSION_MINOR": 0}, 28, 28),
        (240, SKEWED, 27, 22),
        (240, CALIBRATED | {"V_DIG_DBIAS20": 60}, 25, 31),  # The core would pass 1.3 V.
    ],
)
def test_the_clock_and_the_voltages_are_esp_idfs(stopping, monkeypatch, mhz, efuses, core, rtc):
    """The settings are those of rtc_set_stored_dbias in ESP-IDF 5.5.1, and espefuse's table places the eFuses."""
    monkeypatch.setattr(rom, "_VALUES_AT_BOOT", rom._VALUES_AT_BOOT | efuse_words("esp32s3", **efuses))
    with stopping[mhz].boot() as link:
        while b"fault" not in link.read(60):
            pass
        assert link.rom.cpu_mhz == mhz
        assert [link.rom.analogue.get((REGULATORS, each)) for each in (CORE, RTC)] == [core, rtc]


def test_an_octal_flash_is_left_as_the_rom_set_it(workshop, monkeypatch):
    monkeypatch.setattr(rom, "_VALUES_AT_BOOT", rom._VALUES_AT_BOOT | efuse_words("esp32s3", FLASH_TYPE=1))
    with workshop.build(cpu_mhz=160, flash=("qio", 80)).device() as device:
        assert "it is an octal flash" in device.warnings[0]


CRASHES = r"""
    #include <stdio.h>
    #define CRASH(name, deed) __attribute__((noinline)) void name(void) { deed; __asm__ volatile("nop"); }
    volatile int zero, *volatile null;
    __attribute__((noinline)) int deep(int n) { volatile int a[99]; *a = n; return n < 0 ? 0 : deep(n + 1) + *a; }
    CRASH(load, zero = null[2])
    CRASH(illegal, __asm__ volatile("ill"))
    CRASH(trap, __asm__ volatile("break 1, 15"))
    CRASH(overflow, deep(0))
    CRASH(scribble, null = (int *)load; *null = 2)
    void (*crashes[])(void) = {load, illegal, trap, overflow, scribble};
    int main(void) { crashes[getchar()](); }
    """


def test_a_crash_is_reported_with_its_cause_and_place(workshop):
    firmware = workshop.app(CRASHES)
    reports = {"null pointer": "load", "illegal instruction": "illegal", "trap": "trap", "stack overflow": "deep"}
    for number, (cause, function) in enumerate([*reports.items(), ("store to code", "scribble")]):
        error = console.fault_in(firmware.run(bytes([number])), firmware.image, workshop.board.toolchain)
        assert re.search(f"(?s){cause}.* is in {function} ", str(error))


def test_the_stack_has_no_ram_below_it_and_shares_none_with_the_code(workshop):
    """The emulator does not join the RAM's two views, which are 0x6F0000 apart (ESP-IDF 5.5.1, bootloader.ld)."""
    firmware = workshop.build(stack=200_000)
    assert not firmware.warnings
    placed = {each.name: range(each.address, each.address + each.size) for each in elf_file.sections(firmware.elf)}
    stack, code, data = (placed[name] for name in (".stack", ".iram0.text", ".dram0.data"))
    assert 0x3FC88000 == stack.start < stack.stop <= code.start - 0x6F0000 < code.stop - 0x6F0000 <= data.start
    with firmware.device() as device:
        assert device.run(0, [order(MIX, 5), DATA]).outputs[0] == Probe().mix(DATA, 5)


def test_the_memory_report_joins_the_two_views_and_names_the_stack(workshop):
    analysis = analyse(workshop.standard.elf, regions=workshop.board.regions)
    assert [each.regions for each in analysis.shared] == [("iram0_0_seg", "dram0_0_seg")]
    code, data = (symbol_sizes(region) for region in analysis.regions[:2])
    assert code["(used by dram0_0_seg)"] == data["edge_stack"] == 8192
    assert data["(used by iram0_0_seg)"] == analysis.regions[0].used - 8192


def test_an_image_for_the_esp32c3_does_not_boot(workshop):
    contents = bytearray(workshop.standard.image.flash_contents())
    contents[12] = chips.ESP32_C3.chip_id
    with pytest.raises(EdgeError, match="for another chip"):
        workshop.standard.boot(bytes(contents))


@dataclass(frozen=True)
class Faulty(Probe):
    """A model with vector kernels, whose answer is wrong while `when` holds."""

    when: str = "0"

    def write(self, codegen, selftest):
        super().write(codegen, selftest)
        code = (codegen / f"{self.name}.c").read_text()
        code = code.replace("    arena.shown_runs =", f"    arena.data[7] ^= {self.when};\n    arena.shown_runs =")
        (codegen / f"{self.name}.c").write_text(f"__attribute__((weak)) volatile char edge_without_vectors;\n{code}")


def test_the_self_test_tells_a_fault_in_the_vector_kernels_from_any_other(workshop):
    faults = {"vectors": "!edge_without_vectors", "other": "1", "sound": "edge_without_vectors"}
    with workshop.build(
        [Faulty(name, weight_bytes=300, when=when) for name, when in faults.items()]
    ).device() as device:
        failed = "self-test FAILED: element 7 of output 0 is not the reference's; the vector kernels are"
        assert [verdict.words for verdict in device.self_tests()] == [
            f"vectors: {failed} at fault, since it passes without them",
            f"other: {failed} not the cause, since it fails without them too",
            "sound: self-test passed",
        ]


@pytest.mark.usefixtures("quick_flashers")
def test_flash_then_says_how_to_do_without_them(workshop):
    firmware = workshop.build([Faulty(weight_bytes=300, when="!edge_without_vectors")])
    with pytest.raises(EdgeError, match="add -DEDGE_PORTABLE to its model_flags"):
        flash.flash(hardware=firmware.hardware, files=firmware.files, own_app=False, port="virtual", say=print)
