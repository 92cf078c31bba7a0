import os
import random
import signal
import struct
import subprocess
import sys
from pathlib import Path

import pytest

from build_rules.base.errors import EdgeError
from build_rules.platforms.devices.connection import connect
from tests.firmware.workshop import HANG, MIX, POKE, RETURN, SPIN, Probe, order
from tests.projects import REPOSITORY
from tests.waiting import is_running, wait_for

DATA = random.Random(2).randbytes(300)


@pytest.fixture
def device(workshop):
    with workshop.standard.device() as device:
        yield device


def test_weights_are_read_across_the_pages_that_the_firmware_maps(device):
    offset = 0x10000 - 100
    assert device.run(0, [order(MIX, offset), DATA]).outputs[0] == Probe().mix(DATA, offset)
    assert device.ran_on == "emulator"


def test_instructions_are_counted_exactly_and_for_the_run_alone(device):
    def count(turns):
        return device.run(0, [order(SPIN, turns), DATA]).instructions

    assert count(1) < 25
    for turns in (*range(1, 30), 1_000_003):
        assert count(turns) - count(1) == 2 * (turns - 1)


def test_state_lasts_until_a_reset_and_the_self_test_leaves_none(device):
    runs = [device.run(0, [order(MIX), DATA], reset).outputs[1] for reset in (False, False, True, False)]
    assert runs == [struct.pack("<I", count) for count in (1, 2, 1, 2)]


def test_several_models_share_a_firmware_whatever_their_tensors_sizes(workshop):
    models = [Probe(f"m{size}", size, 30_000, seed=size) for size in (1, 112, 27_648)]
    with workshop.build(models).device() as device:
        for index, model in enumerate(models):
            for data in (random.Random(3).randbytes(model.size), bytes(model.size), model.weights[: model.size]):
                assert device.run(index, [order(MIX), data]).outputs[0] == model.mix(data)


def test_an_input_of_the_wrong_size_is_refused(device):
    with pytest.raises(EdgeError, match=r"takes inputs of \[8, 300\] bytes, but was given \[8, 299\]"):
        device.run(0, [order(MIX), DATA[1:]])


def test_a_model_that_fails_gives_no_outputs(device):
    with pytest.raises(EdgeError, match="returned 5"):
        device.run(0, [order(RETURN, 5), DATA])


@pytest.mark.parametrize(
    ("address", "cause"), [(4, "null pointer.* at address 0x00000004"), (0x40080400, "store to code")]
)
def test_a_crash_in_a_model_names_the_function(device, address, cause):
    with pytest.raises(EdgeError, match=rf"(?s)crashed: .*{cause}.* is in poke \(codegen/probe.c:\d+\)"):
        device.run(0, [order(POKE, address), DATA])


def test_a_model_that_hangs_times_out(workshop):
    with workshop.standard.device(patience=80) as device:
        device._client.write(0, 0, order(HANG))
        device._client._channel.patience /= 400  # Only now, so that a busy machine has time to boot.
        with pytest.raises(EdgeError, match=r"not answer RUN within 0\.2 s"):
            device._client.run(0)


@pytest.mark.slow
def test_the_protocol_runs_through_the_firmwares_own_uart_driver(workshop):
    firmware = workshop.standard
    with firmware.boot(exact_uart=True) as link:
        device = connect(link, firmware.image, firmware.hardware, None)
        assert device.run(0, [order(MIX), DATA]).outputs[0] == Probe().mix(DATA)


def flipped(firmware, offset):
    flash = bytearray(firmware.image.flash_contents())
    flash[offset] ^= 0x40
    return bytes(flash)


@pytest.mark.parametrize(
    ("offset", "complaint"),
    [
        (0x1000, "no image at 0x1000"),
        (0x1002, "SHA-256 is wrong"),
        (0x100C, "for another chip"),
        (0x101B, "where the ROM cannot load it"),
        (0x2000, "checksum is wrong"),
    ],
)
def test_a_damaged_image_does_not_boot(workshop, offset, complaint):
    with pytest.raises(EdgeError, match=complaint), workshop.standard.boot(flipped(workshop.standard, offset)):
        pass


def test_a_damaged_weight_in_flash_fails_the_self_test(workshop):
    firmware = workshop.standard
    with firmware.boot(flipped(firmware, 0x50000 + 17)) as link:
        (verdict,) = connect(link, firmware.image, firmware.hardware, None).self_tests()
    assert not verdict.passed
    assert "element 17 of output 0" in verdict.words


@pytest.mark.slow
def test_qemu_does_not_outlive_a_host_that_is_killed(workshop):
    script = """if True:
        import sys
        from pathlib import Path
        from build_rules.platforms.devices.connection import open_device
        from tests.firmware.workshop import BOARD, HANG, Hardware, order
        with open_device(Hardware(BOARD, 0, 0, "", ""), [Path(sys.argv[1])], None, print) as device:
            device._client.write(0, 0, order(HANG))
            write = device._client._channel._link.write
            device._client._channel._link.write = lambda data: (write(data), print(flush=True))
            device._client.run(0)
        """
    command = [sys.executable, "-c", script, workshop.standard.files[0]]
    with subprocess.Popen(command, cwd=REPOSITORY, stdout=subprocess.PIPE) as host:
        try:
            host.stdout.readline()
            (qemu,) = Path(f"/proc/{host.pid}/task/{host.pid}/children").read_text().split()
        finally:
            host.kill()

    try:
        assert wait_for(lambda: not is_running(qemu), 30)
    finally:
        if is_running(qemu):
            os.kill(int(qemu), signal.SIGKILL)
