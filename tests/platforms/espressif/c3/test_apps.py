"""What a user's own app can rely on, where the ESP32-C3 has a compiler, a C library and drivers of its own."""

import math
import re

import pytest

from build_rules.base.errors import EdgeError
from build_rules.platforms.devices import console
from build_rules.platforms.espressif.c3 import emulator
from tests.firmware.workshop import Probe, read_until

pytestmark = pytest.mark.slow

MAIN = "int main(void) { return 0; }\n"


def test_the_c_library_prints_computes_and_allocates(workshop):
    firmware = workshop.app(
        r"""
        #include <math.h>
        #include <stdio.h>
        #include <stdlib.h>
        #include "math.h"
        volatile float third = 1.0f / 3;
        volatile long long big = -1234567890123456789;
        void *volatile block;
        _Atomic char blocks;
        _Atomic long long total;
        int main(void) {
            while ((block = malloc(1000)) != NULL) blocks++, total += blocks;
            printf("%f %.10e %.5f %lld %d %g\n", third, sin(2.0), expf(third), big / 1000, blocks, atof("2.5e3"));
            return math_run() + total;
        }
        """,
        models=[Probe("math")],
        heap=10_240,
    )
    line = f"0.333333 {math.sin(2):.10e} {math.exp(1 / 3):.5f} -1234567890123456 10 2500"
    assert (firmware.warnings, firmware.run()) == ((), f"{line}\nedge: exit 55\n")


def test_cxx_has_constructors_new_and_libraries(workshop):
    files = {
        "app/main.cpp": r"""
            #include <malloc.h>
            #include <cmath>
            #include <cstdio>
            #include <cstdlib>
            struct Loud {
                const char *name;
                Loud(const char *name) : name(name) { std::printf("+%s ", name); }
                virtual ~Loud() { std::printf("-%s ", name); }
            } first("first");
            extern "C" int far();
            int main() { delete new Loud("new"); return far(); }
            """,
        "a lib/far.S": '.global far\nfar: lw a0, 1f\nret\n.data\n.balign 4\n1: .incbin "five"',
        "a lib/five": b"\5\0\0\0",
    }
    assert workshop.build(files=files, include=["a lib"], heap=256).run() == "+first +new -new -first \nedge: exit 5\n"


def test_an_apps_file_is_compiled_even_if_the_runtime_has_one_of_its_name(workshop):
    files = {
        "app/main.c": "int far(void);\nint main(void) { return far(); }",
        "app/edge_reserve.S": ".global far\nfar: li a0, 7\nret",
    }
    assert workshop.build(files=files).run() == "edge: exit 7\n"


@pytest.fixture(scope="module")
def echo(workshop):
    return workshop.app(r"""
        #include <stdio.h>
        #include "edge_console.h"
        int main(void) {
            char data[256];
            for (int i = 0; i < 256; i++) data[i] = getchar();
            edge_put(data, 256);
            getchar();
        }
        """)


@pytest.mark.parametrize(("exact_uart", "usb"), [(False, False), (True, False), (True, True)])
def test_every_byte_passes_through_either_socket(echo, exact_uart, usb):
    """Four times a packet's 64 bytes, which a USB host would hold back if they came as full packets."""
    with emulator.boot(echo.image.flash_contents(), echo.hardware.board, exact_uart=exact_uart, usb=usb) as link:
        assert b"edge: build" in read_until(link, lambda data: data.endswith(b"\n"))
        link.write(bytes(range(256)))
        link.end_input()
        assert read_until(link, lambda data: len(data) >= 256) == bytes(range(256))
        with pytest.raises(EOFError, match="waits for input"):
            link.read(60)


@pytest.mark.parametrize(("cpu_mhz", "baud"), [(40, 115_200), (80, 1200), (160, 2_000_000)])
def test_the_clock_and_the_uart_are_set_as_asked_and_time_passes_a_wrap_of_the_counter(workshop, cpu_mhz, baud):
    source = r"""
        #include <stdio.h>
        #include "edge.h"
        int main(void) { getchar(); printf("%llu\n", edge_micros()); }
        """
    with workshop.app(source, cpu_mhz=cpu_mhz, baud=baud).boot() as link:
        read_until(link, lambda data: b"\n" in data)
        assert (link.peripherals.cpu_mhz, link.peripherals.baud) == (cpu_mhz, pytest.approx(baud, rel=0.001))
        link.core.let_pass(1000 * cpu_mhz * 1_000_000)
        link.write(b"x")
        assert int(read_until(link, lambda data: b"\n" in data)) == pytest.approx(1e9, abs=1000)


CRASHES = r"""
    #include <assert.h>
    #include <stdio.h>
    #define CRASH(name, deed) __attribute__((noinline)) void name(void) { deed; __asm__ volatile("nop"); }
    volatile int zero, *volatile null;
    const int constant = 1;
    __attribute__((noinline)) int deep(int n) { volatile int a[99]; *a = n; return n < 0 ? 0 : deep(n + 1) + *a; }
    CRASH(load, zero = null[2])
    CRASH(store, null[3] = 1)
    CRASH(trap, __asm__ volatile("ebreak"))
    CRASH(illegal, __asm__ volatile(".word 0x00007053 /* fadd.s */"))
    CRASH(jump, ((void (*)(void))null)())
    CRASH(asserting, assert(zero))
    CRASH(overflow, deep(0))
    CRASH(scribble, null = (int *)&constant; *null = 2)
    CRASH(stray, null = (int *)0x70000000; zero = *null)
    CRASH(rom, ((void (*)(void))0x40000040)())
    void (*crashes[])(void) = {load, store, trap, illegal, jump, asserting, overflow, scribble, stray, rom};
    int main(void) { printf("unfinished"); crashes[getchar()](); }
    """


@pytest.fixture(scope="module")
def crashing(workshop):
    return workshop.app(CRASHES)


@pytest.mark.parametrize(
    ("number", "cause", "place"),
    [
        (0, r"load from a bad address \(cause 5\) at address 0x00000008", "is in load (app/main.c:7)"),
        (1, r"store to a bad address \(cause 7\) at address 0x0000000c", "is in store (app/main.c:8)"),
        (2, r"trap \(cause 3\)", "is in trap (app/main.c:9)"),
        (3, r"illegal instruction \(cause 2\)", "is in illegal (app/main.c:10)"),
        (4, r"instruction fetch from a bad address \(cause 1\)", "from jump (app/main.c:11)"),
        (5, r"abort\(\) called", "is in __assert_func"),
        (6, r"stack overflow \(cause 7\) at address 0x3fc8\w+", "is in deep (app/main.c:6)"),
        (7, r"store to a bad address \(cause 7\) at address 0x3c0\w+", "is in scribble (app/main.c:14)"),
        (8, r"load from a bad address \(cause 5\) at address 0x70000000", "is in stray (app/main.c:15)"),
        (9, "a call of a ROM routine that has no model, caught by the emulator", "pc 0x40000040"),
    ],
)
def test_a_crash_is_reported_with_its_cause_and_place(workshop, crashing, number, cause, place):
    output = crashing.run(bytes([number]))
    error = console.fault_in(output, crashing.image, workshop.board.toolchain)
    assert re.fullmatch(f"the firmware crashed: {cause}", error.what), output
    assert place in str(error)


def test_a_crash_in_cxx_names_the_function_as_in_the_source(workshop):
    source = "namespace motor { __attribute__((noinline)) void stop(int *p) { *(volatile int *)p = 1; } }\n"
    firmware = workshop.build(files={"app/main.cc": source + "int *null;\nint main() { motor::stop(null); }"})
    error = console.fault_in(firmware.run(), firmware.image, workshop.board.toolchain)
    assert "is in motor::stop (app/main.cc:1)" in str(error)


FAILURES = {
    "no header": ({"app/my file.c": '//\n#include "gone.h"'}, r"app/my file.c:2: 'gone.h' file not.*fix: .*`include`"),
    "c++ library": ({"app/main.cc": "#include <vector>"}, r"app/main.cc:1: .*fix: there is no C\+\+"),
    "throw": ({"app/main.cc": "int main() { throw 1; }"}, r"app/main.cc:1: .*fix: exceptions are off"),
    "no main": ({"app/a.c": "int mian(void) { return 0; }"}, r"the app has no main function"),
    "undefined": (
        {"app/main.c": "void one(void), two(void);\nint main(void) {\n one();\n two();\n}"},
        r"app/main.c:3: `one` is used but not defined\n  app/main.c:4: nor is `two`\n  fix: ",
    ),
    "twice": ({"app/a.c": MAIN, "app/b.c": "//\n" + MAIN}, r"app/b.c:2: `main` is defined here and at app/a.c:1"),
    "overflow hides nothing": (
        {"app/main.c": "char big[400000]; void gone(char *);\nint main(void) { gone(big); }"},
        r"app/main.c:2: `gone` is used but not defined",
    ),
    "a stray file": (
        {"app/main.c": f'asm(".incbin \\"{__file__}\\"");\n{MAIN}'},
        r"app/main.c: it reads .*, whose changes would go unnoticed",
    ),
}


@pytest.mark.parametrize("name", FAILURES)
def test_a_faulty_app_is_told_where_and_what(workshop, name):
    files, message = FAILURES[name]
    with pytest.raises(EdgeError) as caught:
        workshop.build(files=files)
    assert re.match(message, str(caught.value), re.DOTALL), str(caught.value)
