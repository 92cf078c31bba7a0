"""The start-up code, the runtime and the KPU's driver, on the emulated chip."""

import re

import pytest

from build_rules.platforms.devices import console
from build_rules.platforms.devices.image import Image
from build_rules.platforms.k210 import kpu
from tests.backends.nncase.emit import handmade
from tests.firmware.workshop import read_until

pytestmark = pytest.mark.slow

LAST_LINE = re.compile(rb"edge: (exit|fault)[^\n]*\n")


def run(project, letter, **options):
    """What probe.cc prints after the banner."""
    with project.boot("app", **options) as emulator:
        emulator.write(letter.encode())
        return read_until(emulator, LAST_LINE.search).partition(b"\n")[2].decode().replace("\r", "")


@pytest.mark.parametrize("exact_uart", [False, True])
def test_an_app_has_constructors_printf_errno_a_heap_and_a_clock(project, exact_uart):
    assert run(project, "l", exact_uart=exact_uart) == "constructed 0.625 1\nheap 1, time 1\nedge: exit 3\n"


@pytest.mark.parametrize(("target", "mhz", "baud"), [("k", 403, 115_200), ("app", 195, 921_600)])
def test_the_registers_give_the_clock_and_the_baud_rate_that_the_target_asks(project, target, mhz, baud):
    with project.boot(target, exact_uart=True) as chip:
        assert f"CPU at {mhz} MHz".encode() in read_until(chip, lambda data: b"\n" in data)
        assert chip.clocks.cpu_mhz == mhz
        assert chip.uart.baud == pytest.approx(baud, rel=0.003)


@pytest.mark.parametrize(
    ("letter", "message"),
    [
        ("n", r"store to a bad address \(cause 7\) at address 0x00000024\n.* is in main \(app/main.cc:\d+\)"),
        ("i", r"illegal instruction \(cause 2\)\n.* is in main"),
        ("s", r"stack overflow, .*\n.* is in recurse(.|\n)*raise `stack`"),
    ],
)
def test_a_trap_gives_its_cause_its_address_and_its_function(project, letter, message):
    image = Image.among(project.built("app")[1])
    assert re.search(message, str(console.fault_in(run(project, letter), image, "riscv64-elf")))


@pytest.mark.parametrize(
    ("letter", "ending"),
    [
        ("r", "exit 0"),
        ("k", "exit 0"),
        ("o", "fault: the KPU was written with its clock off"),
        ("p", "fault: the KPU was written with its clock off"),
        ("P", "fault: the CPU is clocked by PLL0, which is not running"),
        ("x", "fault: the UART's transmitter is not routed to pin 5"),
        ("c", "fault: the KPU was given a cached address for its weights"),
        ("a", "fault: the KPU's activation table is not aligned to 256 bytes"),
        ("u", "fault: the KPU cannot see its weights, which may still be in the CPU's cache"),
    ],
)
def test_the_emulator_refuses_only_what_the_chip_would(project, letter, ending):
    assert run(project, letter, exact_uart=True).strip().startswith(f"edge: {ending}")


def test_a_kpu_that_hangs_fails_one_run_and_is_reset_for_the_next(project, monkeypatch):
    """The hang is a mock: the KPU drops every layer until it is reset."""
    monkeypatch.setattr(kpu.Kpu, "_run", lambda self, layer: None)
    monkeypatch.setattr(kpu.Kpu, "reset", lambda self: monkeypatch.undo())
    assert run(project, "t") == "-1 then 0\nedge: exit 0\n"


def test_the_count_of_instructions_is_repeatable_and_says_what_it_leaves_out(project):
    sample = bytes(range(117)) * handmade.SHAPE[1]
    with project.device(estimate=True) as device:
        first, second = (device.run(0, [sample], metered=True) for _ in range(2))
    assert first.instructions == second.instructions < first.work.cycles < 2 * first.instructions
    assert (first.outputs, first.stack_bytes, first.work.misses) == (second.outputs, second.stack_bytes, 0)
    assert sum(map(len, first.outputs)) < first.instructions < 200_000
    assert first.uncounted == "the KPU's work"
