"""What a user is told when firmware does not build."""

import re
import shutil

import pytest

from build_rules.base.errors import EdgeError
from build_rules.platforms.toolchain.configure import check_baud, render
from build_rules.project.board import Uart
from build_rules.project.firmware import SHIPPED
from build_rules.project.targets import load_board
from tests.firmware.workshop import BOARD
from tests.projects import Project

MAIN = "int main(void) { return 0; }\n"
FAILURES = {
    "syntax": ({"app/my file.c": "//\nint main(void) { return x; }"}, r"app/my file.c:2: 'x' undeclared.*return x;"),
    "in a header": (
        {"app/main.c": '#include "a.h"', "app/a.h": "//\n\n#error no"},
        r"app/a.h:3: #error no",
    ),
    "assembly": ({"app/a.S": "nop\nfly a2"}, r"app/a.S:2: unknown opcode"),
    "no header": ({"app/main.c": '#include "gone.h"'}, r"app/main.c:1: gone.h: No such file.*fix: .*`include`"),
    "c++ library": ({"app/main.cc": "#include <vector>"}, r"app/main.cc:1: vector: No such.*fix: there is no C\+\+"),
    "throw": ({"app/main.cc": "int main() { throw 1; }"}, r"app/main.cc:1: .*fix: exceptions are off"),
    "no source": ({"app/main.txt": ""}, r"app: the app has no .c, "),
    "no main": ({"app/a.c": "int mian(void) { return 0; }"}, r"the app has no main function\n  fix: define"),
    "undefined": (
        {"app/main.c": "void one(void), two(void);\nint main(void) {\n one();\n two();\n}"},
        r"app/main.c:3: `one` is used but not defined\n  app/main.c:4: nor is `two`\n  fix: ",
    ),
    "c from c++": (
        {"app/main.cc": "int f(int);\nint main() { return f(1); }", "app/f.c": "int f(int x) { return x; }"},
        r'app/main.cc:2: `f\(int\)` is used but not defined\n  fix: .*extern "C"',
    ),
    "files": (
        {"app/main.c": '#include <stdio.h>\nint main(void) { return !fopen("a", "r"); }'},
        r".*is used but not defined.*fix: there is no operating system",
    ),
    "sleep": (
        {"app/main.c": "#include <unistd.h>\nint main(void) { usleep(1); }"},
        r"app/main.c:2: `usleep` is used but not defined\n  fix: .*edge_micros",
    ),
    "atomics": (
        {"app/main.c": "_Atomic int n;\nint main(void) { return n++; }"},
        r".*`__atomic_fetch_add_4` is used but not defined\n  fix: .*one core",
    ),
    "a file for a folder": ({"app": MAIN}, r"app: this is a file, and `app` takes a folder"),
    "twice": ({"app/a.c": MAIN, "app/b.c": "//\n" + MAIN}, r"app/b.c:2: `main` is defined here and at app/a.c:1"),
    "own section": (
        {"app/main.c": 'volatile int x __attribute__((section(".psram"))) = 1;\nint main(void) { return x; }'},
        r"the board's linker script has no place for the section .psram",
    ),
    "overflow hides nothing": (
        {"app/main.c": "char big[300000]; void gone(char *);\nint main(void) { gone(big); }"},
        r"app/main.c:2: `gone` is used but not defined",
    ),
}


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=() if name in ("syntax", "undefined") else pytest.mark.slow) for name in FAILURES]
)
def test_a_faulty_app_is_told_where_and_what(workshop, name):
    files, message = FAILURES[name]
    with pytest.raises(EdgeError) as caught:
        workshop.build(files=files)
    assert re.match(message, str(caught.value), re.DOTALL), str(caught.value)


def test_the_compilers_warnings_are_kept(workshop):
    firmware = workshop.app("int main(void) {\n int idle;\n}")
    assert firmware.warnings == ("app/main.c:2: unused variable 'idle' [-Wunused-variable]",)


@pytest.mark.parametrize("cpu_mhz", BOARD.cpu_mhz)
def test_the_esp32_makes_every_usual_baud_rate(cpu_mhz):
    for baud in (1200, 9600, 74_880, 115_200, 921_600, 2_000_000):
        assert check_baud(BOARD.uart, cpu_mhz, baud, "targets/t.toml") is None


@pytest.mark.parametrize(
    ("uart", "baud", "nearest"), [(BOARD.uart, 3_000_000, "2,500,000"), (Uart({"40": 16}), 921_600, "941,176")]
)
def test_a_baud_rate_that_the_clock_cannot_make_is_refused(uart, baud, nearest):
    with pytest.raises(EdgeError, match=f"targets/t.toml: the UART cannot make {baud:,} baud.*nearest is {nearest}"):
        check_baud(uart, 40, baud, "targets/t.toml")


@pytest.mark.parametrize(
    ("name", "source"),
    [
        ("main.c", '#include "{}"\n' + MAIN),
        ("main.cc", "#include <{}>\n" + MAIN),
        ("main.c", 'asm(".incbin \\"{}\\"");\n' + MAIN),
        ("main.s", '.include "{}"\n.global main\nmain: ret'),
    ],
)
def test_a_file_that_no_key_covers_cannot_be_included(workshop, tmp_path, name, source):
    stray = tmp_path / "the $ #1 setting.h"
    stray.write_text("/**/")
    with pytest.raises(EdgeError) as caught:
        workshop.app(source.replace("{}", str(stray)), name=name)
    assert str(caught.value).startswith(f"app/{name}: it reads {stray}, whose changes would go unnoticed\n  fix: ")


@pytest.mark.slow
def test_a_file_under_include_is_not_passed_over(workshop):
    with pytest.raises(EdgeError, match=r"lib/a\.c: this is a file, and `include` takes a folder"):
        workshop.build(files={"app/main.c": MAIN, "lib/a.c": ""}, include=["lib/a.c"])


@pytest.mark.slow
def test_a_librarys_own_tests_are_explained_when_they_do_not_compile(workshop):
    with pytest.raises(EdgeError, match=r"(?s)lib/tests/t\.cc:1: .*every source under `include` is compiled"):
        workshop.build(files={"app/main.c": MAIN, "lib/tests/t.cc": "#include <gtest/gtest.h>"}, include=["lib"])


@pytest.mark.slow
@pytest.mark.parametrize(("heap", "warned"), [(0, True), (64, False)])
def test_malloc_without_a_heap_is_warned_of(workshop, heap, warned):
    source = "#include <stdlib.h>\nvoid *volatile kept;\nint main(void) { kept = calloc(1, 1); }"
    assert any("set `heap`" in warning for warning in workshop.app(source, heap=heap).warnings) == warned


def test_a_baud_rate_whose_divider_would_not_fit_its_register_is_refused():
    with pytest.raises(EdgeError, match=r"(?s)the nearest is 6,149.*choose a higher `baud`"):
        check_baud(load_board("k210").uart, 403, 4800, "targets/t.toml")


@pytest.mark.slow
def test_a_fault_in_a_boards_linker_script_names_the_users_file_and_line(tmp_path):
    project = Project(tmp_path / "project").add_example()
    script = shutil.copytree(SHIPPED / "boards/esp32", project / "firmware/boards/esp32") / "firmware.ld.j2"
    original = script.read_bytes()
    script.write_bytes(b"/* one */\n/* \xa9 M\xfcller */\n" + original)
    assert "firmware/boards/esp32/firmware.ld.j2:2: this is not UTF-8 text" in project.fails("firmware:esp32")
    script.write_bytes(b"\n\n{% if %}\n" + original)
    assert "firmware/boards/esp32/firmware.ld.j2:3: the template is faulty" in project.fails("firmware:esp32")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_a_template_may_have_a_byte_order_mark(tmp_path, encoding):
    (tmp_path / "a.j2").write_bytes("\ufeff/* Müller */\r\nx = {{ x }};\r\n".encode(encoding))
    render(tmp_path / "a.j2", tmp_path / "a.ld", x=1)
    assert (tmp_path / "a.ld").read_bytes() == "/* Müller */\nx = 1;\n".encode()
