"""The stack, the arena's guards and the layers' costs, as the built-in app measures them."""

import pytest

from build_rules.platforms.devices.console import StackOverflowError
from build_rules.platforms.devices.device import StrayWriteError
from build_rules.platforms.toolchain import elf_file
from tests.firmware.workshop import DESCEND, MIX, SPIN, STRAY, Probe, order, shared_workshop

ARENA_BYTES = 16 + 304
DATA = bytes(304)


@pytest.fixture(scope="module", params=["esp32", pytest.param("esp32c3", marks=pytest.mark.slow)])
def workshop(request, tmp_path_factory):
    return shared_workshop(tmp_path_factory.getbasetemp(), request.param)


@pytest.fixture(scope="module")
def firmware(workshop):
    return workshop.build([Probe("a", 304, 999), Probe("b", 304, 999)])


def test_each_run_has_its_own_mark_and_the_firmware_keeps_the_highest(firmware):
    with firmware.device() as device:
        marks = [device.run(0, [order(DESCEND, size), DATA]).stack_bytes for size in (1024, 4096, 2048)]
        assert 1024 <= marks[0] <= 1024 + 64
        assert marks[1:] == [marks[0] + 3072, marks[0] + 1024]
        assert marks[1] < device.stack_peak < marks[1] + 400


def test_a_frame_that_reaches_past_the_stack_is_an_overflow(firmware):
    with firmware.device() as device, pytest.raises(StackOverflowError, match="is in descend"):
        device.run(0, [order(DESCEND, 9000), DATA])


@pytest.mark.parametrize("model", [0, 1])
def test_a_write_beside_an_arena_is_found_to_the_byte(firmware, model):
    strays = {-1: "1 before", -64: "64 before", ARENA_BYTES: "1 past", ARENA_BYTES + 63: "64 past"}
    with firmware.device() as device:
        for offset, words in strays.items():
            with pytest.raises(StrayWriteError, match=f"^the model wrote as far as byte {words} the \\w+ of its arena"):
                device.run(model, [order(STRAY, offset), DATA])
        assert device.run(model, [order(STRAY, ARENA_BYTES - 1), DATA]).outputs[0] == DATA[1:] + b"\1"
        assert device.run(model, [order(MIX), DATA]).outputs[0] == Probe(weight_bytes=999).mix(DATA)


def test_a_layer_gets_all_its_turns_and_not_the_cost_of_the_hook(firmware):
    with firmware.device() as device:
        short, long = (device.profile(1, [order(SPIN, turns), DATA], 2) for turns in (1, 1001))
    # QEMU's Xtensa counter ticks 5.12 times an instruction. Each of the three turns subtracts two differences of its
    # readings, each within a tick, so a profile can be one instruction off. Unicorn counts instructions themselves.
    phase = 2 if firmware.hardware.board.isa == "xtensa" else 0
    assert abs(long[0] - short[0] - 3 * 2 * 1000) <= phase
    assert max(short[0] / 3, short[1], long[1]) < 10


@pytest.mark.slow
def test_an_app_has_its_own_mark_and_no_guards(workshop):
    source = """
        #include "edge.h"
        #include "probe.h"
        int main(void) {
            unsigned *order = probe_input(0);
            order[0] = 5, order[1] = 3000;
            return probe_run() + edge_stack_peak() / 500;
        }
        """
    firmware = workshop.app(source)
    assert firmware.run() == "edge: exit 6\n"
    assert not elf_file.defines(firmware.elf, "edge_guard_past_probe")
    assert elf_file.defines(workshop.standard.elf, "edge_guard_past_probe")
