"""The Corstone-300's firmware in QEMU: its start-up, its faults, its clock and the meter."""

import math
import random
import re
from pathlib import Path

import pytest
from msgspec.structs import replace

from build_rules.base.errors import EdgeError
from build_rules.platforms.devices import bench, console
from build_rules.platforms.devices.connection import open_device
from build_rules.platforms.timing.meter import decode
from build_rules.platforms.timing.processors import CORTEX_M55, Timing
from build_rules.project.board import Speed
from tests.compiler.host import run_tool
from tests.firmware.workshop import SPIN, Probe, order, shared_workshop
from tests.platforms.cortex_m.test_emulator import APP, DATA, answer

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def workshop(tmp_path_factory):
    return shared_workshop(tmp_path_factory.getbasetemp(), "corstone-300")


@pytest.fixture(scope="module")
def app(workshop):
    return workshop.app(APP.replace("0x30000001", "0xE0100001"), "main.cpp", heap=256)


@pytest.mark.parametrize("exact_uart", [False, True])
def test_an_app_has_the_fpu_and_the_c_library(app, exact_uart):
    line = f"0.333333 {math.sin(2):.10e} {math.exp(1 / 3):.5f} {3**-0.5:.5f} -1234567890123456"
    with app.boot(exact_uart=exact_uart) as link:
        assert answer(link, " ") == f"{line}\ndestroyed\nedge: exit 7\r\n"


@pytest.mark.parametrize(
    ("typed", "report"),
    [
        ("n", r"a bad load or store.* at address 0x00000008.*is in poke"),
        ("f", r"a bad load or store.* at address 0x100.*is in poke"),
        ("i", r"illegal instruction.*is in main"),
        ("j", r"instruction fetch from a bad address"),
        ("s", r"stack overflow.*raise `stack`"),
    ],
)
def test_a_fault_is_named(app, typed, report):
    with app.boot() as link:
        fault = console.fault_in(answer(link, typed), app.image, app.hardware.board.toolchain)
    assert re.search(report, str(fault), re.DOTALL)


def test_instructions_are_counted_exactly_however_often_systick_wraps(workshop):
    with workshop.standard.device() as device:
        counts = {turns: device.run(0, [order(SPIN, turns), DATA]).instructions for turns in (*range(1, 9), 9_000_001)}
    assert counts == {turns: counts[1] + 2 * (turns - 1) for turns in counts}


def test_a_blank_flash_does_not_boot(workshop):
    with pytest.raises(EdgeError, match="does not start with a vector table"), bench.boot(b"", workshop.board):
        pass


@pytest.mark.parametrize("moved", [{"flash": 0x08000000}, {"ram": 0x34000000}, {"ram": 0x30040000}])
def test_another_chips_memory_is_refused_and_does_not_stop_a_flash(workshop, moved):
    regions = tuple(replace(each, origin=moved.get(each.name, each.origin)) for each in workshop.board.regions)
    contents, board = workshop.standard.image.flash_contents(), replace(workshop.board, regions=regions)
    with pytest.raises(EdgeError, match=f"AN547.* region {min(moved)} ") as refusal, bench.boot(contents, board):
        pass
    assert refusal.value.skippable


class Loops(Probe):
    def write(self, codegen, selftest):
        super().write(codegen, selftest)
        (codegen / "probe.c").write_text(Path(__file__).with_name("loops.c").read_text())


def test_vector_instructions_overlap_only_in_different_units(workshop):
    """The second loop is an example in LLVM's ARMScheduleM55.td. Its store then holds up the next load."""
    firmware = workshop.build([Loops()])
    hardware = replace(firmware.hardware, speed=Speed(32))
    with open_device(hardware, firmware.files, None, print, estimate=True) as device:
        for case, instructions, cycles in ((1, 5, 4), (2, 5, 6), (3, 3, 3)):
            short, long = (device.run(0, [order(case, count), DATA], metered=True).work for count in (1000, 3000))
            assert long.instructions - short.instructions == 2000 * instructions
            assert (long.cycles - short.cycles) / 2000 == pytest.approx(cycles, 0.01)


# D, N and M stand for vector registers, R for a low core register, and E for an even one.
FORMS = {
    "vector transfer": "vldrb.8 D, [R], #16; vldrb.s32 D, [R, #-9]!; vldrw.32 D, [R]; vstrb.32 N, [R]",
    "vector gather": "vldrb.u8 D, [R, M]; vldrw.u32 D, [R, M]; vstrb.32 N, [R, M]",
    "vector simple": "vadd.i32 D, N, M; vadd.i32 D, N, R; vsub.i16 D, N, R; vmax.s32 D, N, M; vabs.s32 D, M; "
    "vshr.s32 D, M, #31; vshl.i32 D, M, #20; vshl.s32 D, M, N; vdup.32 D, R; veor D, N, M; vmov.i8 D, #131; "
    "vmovlb.s8 D, M; vmov D[3], D[1], R, r8",
    "vector multiply": "vmul.i32 D, N, M; vmul.i32 D, N, R; vqrdmulh.s32 D, N, M; vqrdmulh.s32 D, N, R; "
    "vqdmulh.s32 D, N, M; vmulh.s32 D, N, M; vmullb.s8 D, N, M; vmla.s32 D, N, R; vmladav.s8 E, N, M; "
    "vmladava.s16 E, N, M; vmlaldava.s16 E, r9, N, M; vaddv.s8 E, M; vadd.f32 D, N, M; vadd.f32 D, N, R; "
    "vfma.f32 D, N, M; vcvt.f32.s32 D, M",
    "vector round": "vrshl.s32 D, M, N; vrshl.s32 D, R; vrshr.s32 D, M, #7; vqmovnb.s32 D, M; vshrnb.i32 D, M, #3",
    "loop start": "dls lr, R; dlstp.8 lr, R; dlstp.32 lr, R",
    "loop end": "le lr, .; letp lr, .",
    "simple": "vctp.8 R",
}


def test_each_instruction_that_binutils_assembles_has_its_kind_and_its_result(tmp_path):
    rng, lines = random.Random(0), []
    every = [(kind, form) for kind, forms in FORMS.items() for form in forms.split("; ")]
    for kind, form in every * 20:
        names = {letter: f"q{number}" for letter, number in zip("DNM", rng.sample(range(8), 3), strict=True)}
        names |= {"R": f"r{rng.randrange(8)}", "E": f"r{rng.randrange(0, 13, 2)}"}
        lines.append((kind, form.translate(str.maketrans(names)), 48 + int(names["D"][1]) if "D" in form else 0))
    (tmp_path / "a.s").write_text("".join(f"{line}\n" for line in (".syntax unified", *(each[1] for each in lines))))
    run_tool("arm-none-eabi-as", "-march=armv8.1-m.main+mve.fp", "a.s", "-o", "a.o", cwd=tmp_path)
    run_tool("arm-none-eabi-objcopy", "-O", "binary", "a.o", "a.bin", cwd=tmp_path)
    for (kind, line, result), ours in zip(
        lines, decode((tmp_path / "a.bin").read_bytes(), CORTEX_M55)[::4], strict=True
    ):
        assert tuple(ours[name] for name in Timing._fields) == CORTEX_M55.timings.get(kind, Timing()), line
        assert ours["registers"][0] == result, line
