"""The Nucleo's firmware in Unicorn, with QEMU and Unicorn's own hooks as the oracles."""

import dataclasses
import math
import random
import re
from pathlib import Path

import pytest
import unicorn
from msgspec.structs import replace

from build_rules.base.errors import EdgeError
from build_rules.platforms.devices import bench, console, unicorn_chip
from build_rules.platforms.devices.connection import connect, open_device
from build_rules.project.board import Speed
from tests.firmware.workshop import MIX, SPIN, Probe, order, read_until
from tests.platforms.cortex_m.qemu import in_qemu

pytestmark = pytest.mark.slow

DATA = random.Random(2).randbytes(300)
APP = r"""
    #include <math.h>
    #include <stdio.h>
    #include <stdlib.h>
    volatile float third = 1.0f / 3;
    volatile long long big = -1234567890123456789;
    const int constant = 1;
    struct Loud { Loud() { printf("constructed\n"); } ~Loud() { printf("destroyed\n"); } } loud;
    __attribute__((noinline)) void poke(const void *address) { *(volatile int *)address = 1; }
    __attribute__((noinline)) int descend(volatile int depth) { return descend(depth + 1) + depth; }
    int main() {
        switch (getchar()) {
        case 'n': poke((void *)8); break;
        case 'f': poke(&constant); break;
        case 'i': __asm__ volatile("udf 0"); break;
        case 'j': ((void (*)())0x30000001)(); break;
        case 'e': __asm__ volatile("blx %0" : : "r"((unsigned)poke - 1)); break;
        case 's': return descend(0);
        }
        printf("%f %.10e %.5f %.5f %lld\n", third, sin(2.0), expf(third), sqrtf(third), big / 1000);
        return *new int(7);
    }
    """


@pytest.fixture(scope="module")
def app(workshop):
    return workshop.app(APP, "main.cpp", heap=256)


def answer(link, typed):
    read_until(link, lambda data: data.endswith(b"constructed\n"))
    link.write(typed.encode())
    return read_until(link, re.compile(rb"edge: (exit|fault).*\n").search).decode()


def in_both(firmware, typed):
    with firmware.boot(exact_uart=True) as ours, in_qemu(firmware.folder / "firmware.bin") as theirs:
        return answer(ours, typed), answer(theirs, typed)


def test_an_app_has_the_fpu_and_the_c_library(app):
    line = f"0.333333 {math.sin(2):.10e} {math.exp(1 / 3):.5f} {3**-0.5:.5f} -1234567890123456"
    assert in_both(app, " ") == (f"{line}\ndestroyed\nedge: exit 7\r\n",) * 2


@pytest.mark.parametrize(
    ("typed", "report"),
    [
        ("n", r"a bad load or store.* at address 0x00000008.*is in poke.* \(app/main.cpp:8\).*made from main"),
        ("f", r"a bad load or store.* at address 0x080.*is in poke"),
        ("i", r"illegal instruction.*is in main \(app/main.cpp:14\)"),
        ("j", r"instruction fetch from a bad address.*pc 0x30000000"),
        ("e", r"jump to an even address.*is in poke"),
        ("s", r"stack overflow.*raise `stack`"),
    ],
)
def test_a_fault_is_named(app, typed, report):
    for printed in in_both(app, typed):
        assert re.search(report, str(console.fault_in(printed, app.image, app.hardware.board.toolchain)), re.DOTALL)


def test_the_protocol_runs_through_the_firmwares_own_driver(workshop):
    firmware = workshop.standard
    with firmware.boot(exact_uart=True) as ours, in_qemu(firmware.folder / "firmware.bin") as theirs:
        for link in (ours, theirs):
            read_until(link, lambda data: b"ready" in data)  # Until the USART is on, QEMU drops its input.
            device = connect(link, firmware.image, firmware.hardware, None)
            assert device.run(0, [order(MIX, 60_000), DATA]).outputs[0] == Probe().mix(DATA, 60_000)


def test_instructions_are_counted_exactly_however_often_the_core_is_paused(workshop, monkeypatch):
    monkeypatch.setattr(unicorn_chip, "_SLICE", 997)
    with workshop.standard.device() as device:
        counts = {turns: device.run(0, [order(SPIN, turns), DATA]).instructions for turns in (*range(1, 9), 100_003)}
    assert counts == {turns: counts[1] + 2 * (turns - 1) for turns in counts}


def test_the_count_by_blocks_is_unicorns_own_by_instructions(workshop):
    """Unicorn leaves out an instruction whose condition fails, although the chip spends a cycle on it."""
    executed = []
    with workshop.standard.boot() as link:
        link.core._uc.hook_add(unicorn.UC_HOOK_CODE, lambda *_: executed.append(1))
        read_until(link, lambda data: b"ready" in data)
        assert 5000 < len(executed) <= link.core.instructions < 1.05 * len(executed)


@pytest.fixture(scope="module")
def fast(workshop):
    source = """
        #include <stdio.h>
        #include "edge.h"
        int main(void) {
            for (int i = 0; i < 2; i++) { getchar(); printf("%llu\\n", edge_cycles()); }
        }
        """
    return workshop.app(source, cpu_mhz=180)


def test_at_180_mhz_the_clocks_are_right_and_cycles_have_64_bits(fast):
    with fast.boot() as link:
        read_until(link, lambda data: data.endswith(b"CPU at 180 MHz\r\n"))
        chip = link.peripherals
        assert (chip.cpu_mhz, chip.load(0x40023C00) & 0xF) == (180, 5)
        assert 180e6 / chip.apb1_divider / chip.load(0x40004408) == pytest.approx(115_200, 0.002)
        for step in (1, 2):
            link.core.let_pass(11_000_000_000)
            link.write(b" ")
            printed = read_until(link, lambda data: b"\n" in data)
            assert int(printed.split()[0]) == pytest.approx(step * 11e9, abs=1e5)


@pytest.mark.parametrize(("register", "mistake"), [(0x40023C00, "too few wait states"), (0x40007000, "no over-drive")])
def test_a_clock_that_the_chip_cannot_run_at_is_refused(fast, register, mistake):
    with fast.boot() as link:
        link.read(1)
        link.peripherals.store(register, 0)
        with pytest.raises(EdgeError, match=f"180 MHz with {mistake}"):
            link.peripherals.store(0x40023808, link.peripherals.load(0x40023808))


def test_a_blank_flash_does_not_boot(workshop):
    with pytest.raises(EdgeError, match="does not start with a vector table"):
        bench.boot(b"", workshop.board)


class Loops(Probe):
    def write(self, codegen, selftest):
        super().write(codegen, selftest)
        (codegen / "probe.c").write_text(Path(__file__).with_name("loops.c").read_text())


@pytest.fixture(scope="module")
def metered(workshop):
    firmware = workshop.build([Loops()])
    with open_device(
        replace(firmware.hardware, speed=Speed(180)), firmware.files, None, print, estimate=True
    ) as device:
        yield device


# Each loop ends with a subtraction and a taken branch, which take 4 cycles: see the Cortex-M4's manual, 3.3.
@pytest.mark.parametrize(("case", "cycles"), [(1, 0), (2, 2 + 1 + 1), (3, 2 + 2), (4, 1 + 3), (5, 1 + 1 + 2)])
def test_a_loop_takes_the_cycles_that_the_manual_gives(metered, case, cycles):
    short, long = (metered.run(0, [order(case, count), DATA], metered=True).work for count in (1000, 3000))
    assert (long.cycles - short.cycles) / 2000 == pytest.approx(cycles + 4, 0.01)


def test_each_line_of_flash_costs_its_wait_states(metered):
    short, long = (metered.run(0, [order(6, size), DATA], metered=True).work for size in (1600, 4800))
    assert long.misses - short.misses == 200
    assert metered.estimator.cycles(long) == long.cycles + 5 * long.misses
    assert dataclasses.replace(metered.estimator, speed=Speed(16)).cycles(long) == long.cycles


def test_a_conditional_load_from_flash_leaves_no_condition_behind(metered):
    """With the meter's hook on loads, Unicorn would skip the instruction after the branch."""
    assert metered.run(0, [order(7), DATA], metered=True).outputs[0][0] == 5
