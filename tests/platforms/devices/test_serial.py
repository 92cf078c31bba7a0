"""The path to a board, over a pty to a mock of one."""

import random
import struct
from types import SimpleNamespace

import pytest

from build_rules.base.errors import EdgeError
from build_rules.platforms.devices import channel
from build_rules.platforms.devices.channel import NoAnswerError
from build_rules.platforms.devices.client import Client
from build_rules.platforms.devices.monitor import monitor
from tests.firmware.workshop import MIX, POKE, SPIN, Probe, order

DATA = random.Random(5).randbytes(300)


@pytest.fixture(autouse=True)
def _patient_probe(monkeypatch):
    """On a loaded machine the mock may take longer to boot than a board does."""
    monkeypatch.setattr("build_rules.platforms.devices.connection._PROBE_SECONDS", 60)


def test_a_board_that_holds_the_image_is_used_as_it_is(workshop, plug_in):
    board, said = plug_in(workshop.standard.image.flash_contents()), []
    with workshop.standard.device(board.port, said.append) as device:
        inference = device.run(0, [order(MIX), DATA])
        timed = device.run(0, [order(SPIN, 100_000), DATA])
        layers = device.profile(0, [order(SPIN, 100_000), DATA], 2)
    assert layers == pytest.approx([600_000 * 5.12, 0], abs=200)
    assert inference.outputs[0] == Probe().mix(DATA)
    assert (device.ran_on, said, board.downloads) == ("board", [], 0)
    assert (timed.instructions, timed.microseconds) == (None, timed.cycles / 40)
    assert timed.cycles == pytest.approx(200_000 * 5.12, abs=200)
    assert max(len(frame) + 2 for frame in board.heard.split(b"\0")) == 127


@pytest.mark.slow
def test_a_reset_as_the_port_opens_and_a_garbled_banner_are_survived(workshop, plug_in):
    board = plug_in(workshop.standard.image.flash_contents(), resets_on_open=True)
    with workshop.standard.device(board.port) as device:
        assert device.run(0, [order(MIX), DATA]).outputs[0] == Probe().mix(DATA)
    assert board.downloads == 0


class BadWire:
    """Drops, garbles or adds a byte in turn, at seeded places."""

    def __init__(self, seed):
        self._random = random.Random(seed)
        self.faults = 0

    def __call__(self, data):
        sent = b""
        for byte in data:
            harm = [[], [byte ^ 0x10], [0], [byte, 0x55]][self.faults % 4] if self._random.random() < 0.004 else None
            self.faults += harm is not None
            sent += bytes([byte] if harm is None else harm)
        return sent


@pytest.mark.slow
def test_dropped_and_garbled_bytes_change_no_result_and_repeat_no_run(workshop, plug_in, monkeypatch):
    monkeypatch.setattr(channel, "_FIRST_WAIT", 0)  # A pty has none of a USB bridge's latency.
    board = plug_in(workshop.standard.image.flash_contents())
    with workshop.standard.device(board.port) as device:
        board.to_board, board.to_host = BadWire(1), BadWire(2)
        for number in range(1, 9):
            data = random.Random(number).randbytes(300)
            outputs = device.run(0, [order(MIX, number), data], reset=False).outputs
            assert outputs == [Probe().mix(data, number), struct.pack("<I", number)]
    assert min(board.to_board.faults, board.to_host.faults) >= 4


def test_a_lost_reply_does_not_run_the_model_twice(workshop, plug_in):
    board, lost = plug_in(workshop.standard.image.flash_contents()), []

    def lose_the_first_reply_to_run(data):
        if data[2:3] == b"\x86" and not lost:
            lost.append(data)
            return b""
        return data

    with workshop.standard.device(board.port) as device:
        board.to_host = lose_the_first_reply_to_run
        assert device.run(0, [order(MIX), DATA]).outputs == [Probe().mix(DATA), struct.pack("<I", 1)]
    assert lost


def test_a_board_that_restarts_in_mid_work_is_an_error_not_a_wrong_answer(workshop, plug_in):
    board = plug_in(workshop.standard.image.flash_contents())
    with workshop.standard.device(board.port) as device:
        board.reset()
        with pytest.raises(EdgeError, match="the board restarted"):
            device.run(0, [order(MIX), DATA])


@pytest.mark.slow
def test_a_crash_on_a_board_names_the_function(workshop, plug_in):
    board = plug_in(workshop.standard.image.flash_contents())
    with workshop.standard.device(board.port) as device, pytest.raises(EdgeError, match="is in poke"):
        device.run(0, [order(POKE, 0), DATA])


@pytest.mark.slow
@pytest.mark.parametrize("blank", [True, False])
def test_a_board_with_other_firmware_is_flashed_first(
    workshop, other_firmware, plug_in, monkeypatch, quick_flashers, blank
):
    monkeypatch.setattr("build_rules.platforms.devices.connection._PROBE_SECONDS", 0.2 if blank else 60)
    board, said = plug_in(b"" if blank else other_firmware.image.flash_contents()), []
    with workshop.standard.device(board.port, said.append) as device:
        assert device.run(0, [order(MIX), DATA]).outputs[0] == Probe().mix(DATA)
    assert said[0].startswith("the board holds other firmware" if blank else "the board holds ")
    assert said[0].endswith(f"flashing build {workshop.standard.image.build_id}")


@pytest.mark.parametrize("baud", [1200, 115_200, 2_000_000])
@pytest.mark.parametrize("ask", [lambda client: client.run(0), lambda client: client.hello("")])
def test_what_is_sent_to_a_busy_firmware_fits_its_fifo(monkeypatch, baud, ask):
    """With a mock clock, and a mock link that never answers."""
    clock, sent = [0.0], []

    def wait(timeout):
        clock[0] += timeout + 1e-6
        return b""

    monkeypatch.setattr(channel, "time", SimpleNamespace(monotonic=lambda: clock[0]))
    with pytest.raises(NoAnswerError, match="within 120 s"):
        ask(Client(SimpleNamespace(baud=baud, write=sent.append, read=wait), lambda text: None))
    assert len(sent) > 1
    assert len(b"".join(sent)) <= 128


@pytest.mark.slow
def test_monitor_shows_a_boards_lines_without_the_noise_that_could_upset_a_terminal(workshop, plug_in):
    firmware, said = workshop.standard, []

    def say(line):
        said.append(line)
        if line == "edge: ready":
            raise KeyboardInterrupt

    port = plug_in(firmware.image.flash_contents()).port
    monitor(hardware=firmware.hardware, files=firmware.files, port=port, say=say)
    assert said[-2:] == ["edge: probe: self-test passed", "edge: ready"]
    assert not {"\x1b", "\0", "\r"} & set("".join(said))
