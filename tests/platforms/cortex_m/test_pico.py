"""The Pico's firmware in Unicorn, and in rp2040js, which also runs boot stage 2 and the USB driver."""

import functools
import random
import re
import struct
import zlib

import pytest

from build_rules.base.errors import EdgeError
from build_rules.platforms.devices import console
from build_rules.platforms.devices.connection import connect
from tests.firmware.workshop import MIX, SPIN, Probe, order, read_until, shared_workshop
from tests.platforms.cortex_m.rp2040js import in_rp2040js

pytestmark = pytest.mark.slow

DATA = random.Random(2).randbytes(300)
APP = r"""
    #include <math.h>
    #include <stdio.h>
    #include "edge.h"
    volatile float third = 1.0f / 3;
    volatile long long big = -1234567890123456789;
    __attribute__((noinline)) int peek(char *address) { return *(volatile int *)address; }
    __attribute__((noinline)) int descend(volatile int depth) { return descend(depth + 1) + depth; }
    int main(void) {
        static char *volatile odd = (char *)&big + 2;
        for (;;) switch (getchar()) {
        case 'u': return peek(odd);
        case 'n': return peek(odd - (int)odd);
        case 'z': __asm__ volatile(".inst.n 0xB100\n nop"); return 0; /* CBZ */
        case 't': __asm__ volatile(".inst.n 0xBF08\n nop"); return 0; /* IT */
        case 'd': __asm__ volatile(".inst.w 0xFBB0F0F0" ::: "r0"); return 0; /* UDIV */
        case 'e': __asm__ volatile("blx %0" : : "r"((unsigned)peek - 1)); return 0;
        case 's': return descend(0);
        case 'c': printf("%llu\n", edge_cycles()); break;
        case 'l': for (int i = 0; i < 1000; i++) printf("%d,", i); return 0;
        default: printf("%f %.5f %lld\n", third, expf(third), big / 1000); return 7;
        }
    }
    """
ENDED = re.compile(rb"edge: (exit|fault).*\n").search
SET_LINE_CODING, GET_LINE_CODING, SET_CONTROL_LINE_STATE = 0x20, 0x21, 0x22


@pytest.fixture(scope="module")
def workshop(tmp_path_factory):
    return shared_workshop(tmp_path_factory.getbasetemp(), "pico")


@pytest.fixture(scope="module")
def app(workshop):
    return workshop.app(APP, cpu_mhz=200)


@pytest.fixture
def oracle(tmp_path_factory):
    return lambda firmware: in_rp2040js(firmware.image.folder / "firmware.uf2", tmp_path_factory)


def coding(baud):
    return struct.pack("<IBBB", baud, 0, 0, 8)


def test_the_crc_is_zlibs_with_its_bits_reversed(app):
    flash = app.image.flash_contents()
    crc = zlib.crc32(bytes(int(f"{byte:08b}"[::-1], 2) for byte in flash[:252])) ^ 0xFFFFFFFF
    assert f"{int.from_bytes(flash[252:256], 'little'):032b}" == f"{crc:032b}"[::-1]
    with pytest.raises(EdgeError, match="right CRC"):
        app.boot(b"\0" + flash[1:])


def test_an_app_has_its_clocks_and_the_c_library(app, oracle):
    expected = "0.333333 1.39561 -1234567890123456\nedge: exit 7\n"
    assert app.run(b" ") == expected
    with oracle(app) as pico:
        assert pico.next("clocks") == "200 48 1"  # The CPU's, USB's, and the address that the host gave it.
        pico.write(b" ")
        assert read_until(pico, ENDED).decode().replace("\r", "").endswith(f"CPU at 200 MHz\n{expected}")


@pytest.mark.parametrize(
    ("typed", "report"),
    [
        ("u", r"unaligned address.*is in peek"),
        ("n", r"a bad or unaligned address.*is in peek"),
        ("z", r"illegal instruction.*main.c:13"),
        ("t", r"illegal instruction.*main.c:14"),
        ("d", r"illegal instruction.*main.c:15"),
        ("e", r"jump to an even address.*is in peek"),
        ("s", r"stack overflow"),
    ],
)
def test_what_an_m0_cannot_do_faults(app, typed, report):
    printed = app.run(typed.encode())
    assert re.search(report, str(console.fault_in(printed, app.image, app.hardware.board.toolchain)), re.DOTALL)


def test_cycles_have_64_bits(app):
    with app.boot() as link:
        read_until(link, lambda data: b"\n" in data)
        for step in (1, 2):
            link.core.let_pass(1_100_000_000_000)
            link.write(b"c")
            assert int(read_until(link, lambda data: b"\n" in data)) == pytest.approx(step * 11e11, abs=1e5)


def test_the_protocol_runs_over_usb(workshop, oracle):
    firmware = workshop.standard
    with oracle(firmware) as pico, firmware.device() as ours:
        device = connect(pico, firmware.image, firmware.hardware, None)
        assert device.run(0, [order(MIX, 60_000), DATA]).outputs[0] == Probe().mix(DATA, 60_000)
        short, long = (ours.run(0, [order(SPIN, turns), DATA]).instructions for turns in (1, 100_001))
        assert long - short == 200_000


def test_a_host_gets_answers_to_the_requests_that_it_makes(app, oracle):
    """They are those of the USB 2.0 specification, 9.4, and of the CDC's PSTN subclass, 6.3."""
    with oracle(app) as pico:
        read_until(pico, lambda data: b"\n" in data)
        describe = functools.partial(pico.request, 0x80, 6)
        device, configuration = describe(0x100, length=64), describe(0x200, length=255)
        assert (len(device), device[8:10]) == (device[0], struct.pack("<H", app.hardware.wiring.usb_vendor))
        assert describe(0x100, length=8) == device[:8]
        assert describe(0x300 | device[15], 0x409, 255)[2:].decode("utf-16-le") == "doit-edge"
        at = 0
        while at < len(configuration):
            at += configuration[at]
        assert at == len(configuration) == configuration[2]
        assert describe(0x600, length=10) is None  # A full-speed device has no qualifier.
        assert (pico.request(0x80, 0, length=2), pico.request(0x80, 8, length=1)) == (b"\0\0", b"\1")
        assert pico.request(0x21, SET_LINE_CODING, data=coding(9600)) == b""
        assert pico.request(0xA1, GET_LINE_CODING, length=7) == coding(9600)
        assert pico.request(0x02, 1, index=0x82) == b""  # The next packet must be DATA0 again.
        pico.write(b"l")
        assert read_until(pico, ENDED).startswith("".join(f"{i}," for i in range(1000)).encode())


def test_an_app_runs_on_while_the_port_is_closed(app, oracle):
    with oracle(app) as pico:
        read_until(pico, lambda data: b"\n" in data)
        pico.request(0x21, SET_CONTROL_LINE_STATE, 0)
        pico.write(b"l")
        assert pico.read(0.3) == b""
        pico.request(0x21, SET_CONTROL_LINE_STATE, 1)
        assert read_until(pico, lambda data: len(data) >= 2048).startswith(b"0,1,2,")


@pytest.mark.parametrize(("baud", "result"), [(1200, "ROM function UB"), (2400, "restart")])
def test_a_baud_rate_restarts_even_a_firmware_that_has_ended(app, oracle, baud, result):
    with oracle(app) as pico:
        pico.write(b" ")
        read_until(pico, ENDED)
        pico.send_request(0x21, SET_LINE_CODING, data=coding(baud))
        assert pico.next("end") == result


def test_interrupts_serve_the_port_of_an_app_that_hangs(workshop, oracle):
    with oracle(workshop.app("int main(void) { for (;;) {} }")) as pico:
        assert b"CPU at 125 MHz" in read_until(pico, lambda data: b"\n" in data)
        pico.send_request(0x21, SET_LINE_CODING, data=coding(1200))
        assert pico.next("end") == "ROM function UB"


def test_those_rates_are_refused_for_the_console(workshop):
    with pytest.raises(EdgeError, match="choose a higher `baud`"):
        workshop.runtime(baud=2400)
