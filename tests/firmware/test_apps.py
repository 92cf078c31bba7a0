"""What a user's own app can rely on."""

import re

import pytest

from build_rules.platforms.devices import console
from tests.firmware.workshop import BOARD, Probe


def test_printf_formats_floats_and_64_bit_integers(workshop):
    firmware = workshop.app(r"""
        #include <stdio.h>
        volatile float third = 1.0f / 3;
        volatile long long big = -1234567890123456789;
        int main(void) {
            printf("%f %.10e %g %lld %5s|\n", third, 2.0 / 3 * third, 1e100 * third, big / 1000, "ab");
            return 3;
        }
        """)
    third = 0.3333333432674408
    line = f"{third:f} {2 / 3 * third:.10e} {1e100 * third:g} -1234567890123456    ab|"
    assert firmware.run() == f"{line}\nedge: exit 3\n"


@pytest.mark.parametrize("exact_uart", [False, True])
def test_every_byte_passes_through_getchar_and_putchar_unchanged(workshop, exact_uart):
    firmware = workshop.app(r"""
        #include <stdio.h>
        int main(void) {
            for (int i = 0; i < 256; i++) {
                if (getchar() != i) return 1;
            }
            putchar(getchar());
            putchar(0);
        }
        """)
    assert firmware.run(bytes(range(256)) + b"\n", exact_uart=exact_uart) == "\n\0\nedge: exit 0\n"


@pytest.mark.parametrize("heap", [0, pytest.param(50 * 1024, marks=pytest.mark.slow)])
def test_malloc_stays_within_the_heap(workshop, heap):
    firmware = workshop.app(
        r"""
        #include <stdint.h>
        #include <stdio.h>
        #include <stdlib.h>
        volatile size_t sizes[] = {200000, 0x7FFFFFF0, 0x80000010, 0xFFFF0000, 0xFFFFFFF0};
        void *volatile block;
        int main(void) {
            int blocks = 0, huge = 0;
            uintptr_t end = 0;
            for (int i = 0; i < 5; i++) huge += (block = malloc(sizes[i])) != NULL;
            for (void *next; (next = malloc(1000)) != NULL; blocks++) block = next, end = (uintptr_t)next + 1000;
            free(block);
            printf("%d %d %u %d\n", huge, blocks, end, (block = malloc(1000)) != NULL);
        }
        """,
        heap=heap,
    )
    huge, blocks, end, reused = map(int, firmware.run().split()[:4])
    assert (huge, blocks, reused) == (0, heap // 1008, heap > 0)
    assert end <= 0x3FFE5230 + heap


@pytest.mark.slow
def test_cxx_has_constructors_new_virtual_functions_and_static_locals(workshop):
    firmware = workshop.app(
        r"""
        #include <cassert>
        #include <cfloat>
        #include <cinttypes>
        #include <climits>
        #include <cmath>
        #include <cstdio>
        #include <cstdlib>
        #include <cstring>
        #include <new>
        struct Loud {
            const char *name;
            Loud(const char *name) : name(name) { std::printf("+%s ", name); }
            ~Loud() { std::printf("-%s ", name); }
        };
        Loud first("first"), second("second");
        Loud early __attribute__((init_priority(200))) ("early");
        struct Shape { virtual int sides() const = 0; virtual ~Shape() {} };
        struct Square : Shape { Loud loud{"square"}; int sides() const override { return 4; } };
        struct alignas(64) Wide { char c; };
        void once() { static Loud local("local"); }
        int main() {
            once();
            once();
            Shape *volatile shape = new Square;
            Wide *volatile wide = new Wide;
            char *volatile none = new (std::nothrow) char[5000];
            std::printf("%d %d %d %.1f ", shape->sides(), int(std::uintptr_t(wide) % 64), !none, std::abs(-1.5f));
            delete shape;
            delete wide;
        }
        """,
        name="main.cpp",
        heap=2048,
    )
    begun, ended = "+early +first +second +local +square", "-square -local -second -first -early"
    assert firmware.run() == f"{begun} 4 0 1 1.5 {ended} \nedge: exit 0\n"


@pytest.mark.slow
def test_cxx_has_the_c_headers_and_keeps_floats_single(workshop):
    firmware = workshop.app(
        r"""
        #include <cctype>
        #include <cerrno>
        #include <cmath>
        #include <csetjmp>
        #include <cstdarg>
        #include <cstdbool>
        #include <cstdio>
        #include <ctime>
        #include <initializer_list>
        #include <math.h>
        volatile float four = 4;
        static_assert(sizeof std::sqrt(four) + sizeof std::pow(four, four) + sizeof std::ldexp(four, 1) == 12);
        static_assert(sizeof std::sqrt(4) + sizeof std::pow(four, 2) + sizeof std::exp(1.0) == 24);
        int main() {
            using namespace std;
            int sum = errno;
            for (int each : {1, 2, 3}) sum += each;
            printf("%g %g %c %d ", sqrt(four), std::fmax(four, 5.0f), std::toupper('a'), sum);
            printf("%d%d%d%d", std::isnan(NAN * four), isinf(four), std::isfinite(1.0), std::signbit(-four));
        }
        """,
        name="MAIN.CPP",
    )
    assert (firmware.warnings, firmware.run()) == ((), "2 5 A 6 1011\nedge: exit 0\n")


@pytest.mark.slow
def test_new_that_finds_no_room_says_so_and_aborts(workshop):
    output = workshop.app("char *volatile kept; int main() { kept = new char[99]; }", name="main.cc").run()
    assert output.startswith("edge: new: no room for 99 bytes; raise `heap`")
    assert "fault: abort() called" in output


@pytest.mark.slow
def test_an_app_may_have_folders_spaces_assembly_and_libraries(workshop):
    files = {
        "app/my main.c": r"""
            #include <stdio.h>
            #include "far away.h"
            int from_assembly(void), from_cxx(void), twin_a(void), twin_b(void);
            int main(void) { printf("%d %d %d %d %d\n", from_assembly(), from_cxx(), twin_a(), twin_b(), far()); }
            """,
        "app/deep/er/one.S": """
            #include <limits.h>
            .text
            .align 4
            .global from_assembly
            from_assembly: movi a2, 1
            ret
            """,
        "app/deep/two.cc": 'extern "C" int from_cxx() { return 2; }',
        "app/a/twin.c": "int twin_a(void) { return 3; }",
        "app/b/twin.c": "int twin_b(void) { return 4; }",
        "app/.hidden/broken.c": "not C",
        "a lib/far away.h": "int far(void);",
        "a lib/far.c": "int far(void) { return 5; }",
        "a lib/demo.c": "int main(void) { return 9; }",
    }
    assert workshop.build(files=files, include=["a lib"]).run() == "1 2 3 4 5\nedge: exit 0\n"


@pytest.mark.slow
def test_a_model_called_math_does_not_hide_the_c_library(workshop):
    source = '#include <math.h>\n#include "math.h"\nint main(void) { return math_run() + (int)sqrt(49); }'
    firmware = workshop.app(source, models=[Probe("math")])
    assert (firmware.warnings, firmware.run()) == ((), "edge: exit 7\n")


@pytest.mark.slow
def test_headers_are_found_in_angle_brackets_too(workshop):
    source = "#include <edge.h>\n#include <probe.h>\nint main(void) { return probe_run() + edge_cpu_mhz(); }"
    assert workshop.app(source).run() == "edge: exit 40\n"


@pytest.mark.parametrize("arena", ["dram0_0_seg", pytest.param("dram0_1_seg", marks=pytest.mark.slow)])
def test_start_up_clears_bss_and_arenas_in_ram_that_was_not_clear(workshop, arena):
    firmware = workshop.app(
        r"""
        #include <stdio.h>
        #include "probe.h"
        volatile unsigned char cleared[999], given = 7, stale __attribute__((section(".noinit")));
        int main(void) {
            const unsigned char *data = probe_input(1);
            printf("%d %d %d %d %p\n", cleared[998], data[299], given, stale, data);
        }
        """,
        arena=arena,
    )
    *values, address = firmware.run().split()[:5]
    region = next(region for region in BOARD.regions if region.name == arena)
    assert values == ["0", "0", "7", "165"]
    assert 0 <= int(address, 16) - region.origin < region.length


@pytest.mark.slow
def test_constants_larger_than_ram_stay_in_flash(workshop):
    source = """
        const unsigned char table[600000] = {[0] = 1, [300000] = 20, [599999] = 100};
        volatile int step = 300000;
        int main(void) { return table[0] + table[step] + table[2 * step - 1]; }
        """
    assert workshop.app(source).run() == "edge: exit 121\n"


@pytest.mark.slow
def test_edge_micros_counts_a_wrap_of_ccount_that_no_call_saw(workshop):
    turns = 500_000_000
    firmware = workshop.app(rf"""
        #include <stdio.h>
        #include "edge.h"
        int main(void) {{
            unsigned turns = {turns};
            const uint64_t start = edge_micros();
            __asm__ volatile("1: addi %0, %0, -1\n bnez %0, 1b" : "+a"(turns));
            printf("%llu\n", edge_micros() - start);
        }}
        """)
    # The emulator's clock gives each instruction 128 ns, and CCOUNT wraps after 107 s.
    assert int(firmware.run().split()[0]) == pytest.approx(2 * turns * 0.128, abs=200)


@pytest.mark.slow
@pytest.mark.parametrize(("cpu_mhz", "baud", "bus_mhz"), [(40, 115_200, 40), (160, 921_600, 80), (240, 9600, 80)])
def test_the_clock_and_the_uart_are_set_as_the_target_asks(workshop, cpu_mhz, baud, bus_mhz):
    source = r"""
        #include <stdio.h>
        #include "edge.h"
        #define REG(address) (*(volatile unsigned *)address)
        int main(void) {
            printf("%u %u %u %u\n", (unsigned)edge_cpu_mhz(), REG(0x3FF48070) >> 27, REG(0x3FF0003C), REG(0x3FF40014));
        }
        """
    reported, from_pll, period, divider = map(int, workshop.app(source, cpu_mhz=cpu_mhz, baud=baud).run().split()[:4])
    assert (reported, from_pll, period) == (cpu_mhz, cpu_mhz > 40, {40: 0, 160: 1, 240: 2}[cpu_mhz])
    assert bus_mhz * 1e6 / ((divider & 0xFFFFF) + (divider >> 20) / 16) == pytest.approx(baud, rel=0.001)


CRASHES = r"""
    #include <assert.h>
    #include <stdio.h>
    #define CRASH(name, deed) __attribute__((noipa)) void name(void) { deed; __asm__ volatile("nop"); }
    volatile int zero, *volatile null;
    const int constant = 1;
    __attribute__((noipa)) int deep(int n) { volatile int a[99]; *a = n; return n < 0 ? 0 : deep(n + 1) + *a; }
    CRASH(load, zero = null[2])
    CRASH(store, null[3] = 1)
    CRASH(divide, zero = 7 / zero)
    CRASH(trap, __builtin_trap())
    CRASH(illegal, __asm__ volatile("ill"))
    CRASH(jump, ((void (*)(void))null)())
    CRASH(asserting, assert(zero))
    CRASH(overflow, deep(0))
    CRASH(scribble, null = (int *)&constant; *null = 2)
    CRASH(bad_stack, __asm__ volatile("movi a1, 16\n s32i a0, a1, 0"))
    void (*crashes[])(void) = {load, store, divide, trap, illegal, jump, asserting, overflow, scribble, bad_stack};
    int main(void) { printf("unfinished"); crashes[getchar()](); }
    """


@pytest.fixture(scope="module")
def crashing(workshop):
    return workshop.app(CRASHES)


@pytest.mark.parametrize(
    ("number", "cause", "place"),
    [
        (0, r"load or store through a null pointer \(cause 25\) at address 0x00000008", "is in load (app/main.c:7)"),
        (1, r"load or store through a null pointer \(cause 25\) at address 0x0000000c", "is in store (app/main.c:8)"),
        (2, r"integer division by zero \(cause 6\)", "from divide (app/main.c:9)"),
        (3, r"trap \(cause 256\)", "is in trap (app/main.c:10)"),
        (4, r"illegal instruction \(cause 0\)", "is in illegal (app/main.c:11)"),
        (5, r"jump to a null pointer \(cause 17\)", "from jump (app/main.c:12)"),
        (6, r"abort\(\) called", "is in __assert_func"),
        (7, "stack overflow, caught by the emulator", "is in deep (app/main.c:6)"),
        (8, "store to flash, caught by the emulator", "is in scribble (app/main.c:15)"),
        (
            9,
            r"load or store through a null pointer \(cause 25\) at address 0x00000010",
            "is in bad_stack (app/main.c:16)",
        ),
    ],
)
def test_a_crash_is_reported_with_its_cause_and_place(crashing, number, cause, place):
    output = crashing.run(bytes([number]))
    error = console.fault_in(output, crashing.image, BOARD.toolchain)
    assert re.fullmatch(f"the firmware crashed: {cause}", error.what), output
    assert place in str(error)
