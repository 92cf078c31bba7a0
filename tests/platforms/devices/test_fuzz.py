"""Seeded noise and nonsense, at both ends of the serial protocol. The wires are mocks, and so is their clock."""

import random
import struct
from collections import Counter
from types import SimpleNamespace

import pytest

from build_rules.base.errors import EdgeError
from build_rules.platforms.devices import channel, console, frames
from build_rules.platforms.devices.client import Client
from build_rules.platforms.devices.connection import connect
from build_rules.platforms.devices.device import Device
from tests.firmware.workshop import MIX, Probe, order, read_until, shared_workshop

DATA = random.Random(6).randbytes(300)
FAULT = b"edge: fault: trap (cause 3) at pc 0x40380010, address 0x40380010, caller 0x40380020\r\n"


@pytest.fixture
def clock(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(channel, "time", SimpleNamespace(monotonic=lambda: now[0]))
    return now


def harmed(data, rng, rate):
    """With bytes lost, changed and added."""
    harms = (lambda byte: [], lambda byte: [rng.randrange(256)], lambda byte: [0], lambda byte: [byte, byte])
    return bytes(each for byte in data for each in (rng.choice(harms)(byte) if rng.random() < rate else [byte]))


class Wire:
    """`answer` turns what is sent into what comes back."""

    baud = 115_200

    def __init__(self, clock, answer):
        self._clock, self._answer, self._coming = clock, answer, b""

    def write(self, data):
        self._coming += self._answer(data)

    def read(self, timeout):
        data, self._coming = self._coming, b""
        self._clock[0] += 1e-3 if data else timeout + 1e-6
        return data


def converse(wire):
    talk = Client(wire, lambda text: console.fault_in(text, None, ""))
    return Device(talk, talk.hello("", 20))


def test_only_our_own_error_comes_of_sound_frames_that_hold_nonsense(clock):
    replies = {
        1: struct.pack("<III", 1, 40, 1) + b"0" * 16,
        2: struct.pack("<IIII", 1, 1, 4, 4),
        3: b"\1passed",
        6: bytes(28),
        7: bytes(4),
        8: bytes(16),
    }
    endings = Counter()
    for seed in range(1500):
        rng = random.Random(seed)
        endless = rng.randrange(40)  # The command that never comes to its last chunk.

        def answer(frame, rng=rng, endless=endless):
            command, sequence, *_ = frames.Splitter().feed(frame)[0]
            data = bytes(112) if command == endless else replies.get(command, b"")
            if rng.random() < 0.2:
                data = rng.choice(
                    [harmed(data, rng, 0.2), data[: rng.randrange(20)], rng.randbytes(rng.randrange(117))]
                )
            noise = harmed(FAULT, rng, 0.05) if rng.random() < 0.05 else b""
            status = rng.choice([0] * 60 + [1, 2, 255])
            reply = frames.encode(bytes([command | 0x80, sequence, status]) + data)
            return b"\n" + noise if noise else reply

        try:
            device = converse(Wire(clock, answer))
            device.self_tests()
            assert list(map(len, device.run(0, [bytes(4)]).outputs)) != [112]
            assert len(device.profile(0, [bytes(4)], 2)) in (0, 2)
            endings["served"] += 1
        except EdgeError as error:
            endings[error.what] += 1
    assert endings["served"] > 100
    assert sum("makes no sense" in ending for ending in endings) == 6


def test_a_fault_whose_address_is_garbled_is_not_read_as_a_number():
    assert "trap" in console.fault_in(FAULT.decode(), None, "").what
    assert console.fault_in(FAULT.decode().replace("0x4038", "0x4z38"), None, "") is None


@pytest.fixture
def chip(tmp_path_factory):
    """The ESP32-C3's emulator runs in this process, and only when it is asked to."""
    firmware = shared_workshop(tmp_path_factory.getbasetemp(), "esp32c3").standard
    with firmware.boot() as link:
        read_until(link, lambda data: b"ready" in data)

        def exchange(data):
            link.write(data)
            answer = b""
            while not link._waits_for_input():
                assert not link.core.asleep, answer
                answer += link.read(0)
            return answer

        yield firmware, link, exchange


@pytest.mark.slow
@pytest.mark.parametrize("rate", [0.001, 0.005, 0.01])
def test_a_line_that_harms_bytes_both_ways_changes_no_answer(clock, chip, rate):
    rng, (_, _, exchange) = random.Random(rate), chip
    device = converse(Wire(clock, lambda data: harmed(exchange(harmed(data, rng, rate)), rng, rate)))
    for number in range(1, 21):
        outputs = device.run(0, [order(MIX, number), DATA], reset=False).outputs
        assert outputs == [Probe().mix(DATA, number), struct.pack("<I", number)]


@pytest.mark.slow
def test_a_line_that_is_too_bad_to_use_is_named_as_the_cause(clock, chip):
    rng, (_, _, exchange) = random.Random(1), chip
    with pytest.raises(EdgeError, match=r"(?s)did not answer.*bytes arrive lost or garbled: try a lower `baud`"):
        converse(Wire(clock, lambda data: harmed(exchange(data), rng, 0.4)))


@pytest.mark.slow
def test_the_firmware_serves_on_after_noise_and_requests_that_hold_nonsense(chip):
    rng, (firmware, link, exchange) = random.Random(7), chip
    # The Probe's profile spins as often as its order says, and would take 0 for 2**32.
    connect(link, firmware.image, firmware.hardware, None).run(0, [order(MIX, 1), DATA])
    edges = [0, 1, 8, 111, 112, 188, 299, 300, 301, 2**31, 2**32 - 1]
    for _ in range(3000):
        command, tensor = rng.randrange(10), rng.choice([0, 1, 1, 2, 255])
        if (command, tensor) == (5, 0):
            continue  # That input tells the Probe to crash.
        head = struct.pack("<BBBBI", command, rng.randrange(256), rng.choice([0, 0, 0, 1]), tensor, rng.choice(edges))
        body = (head + rng.randbytes(112))[: rng.choice([8, 120, rng.randrange(121)])]
        noise = rng.choice([b"", rng.randbytes(rng.randrange(300)), harmed(frames.encode(b"\4" * 99), rng, 0.5)])
        replies = frames.Splitter().feed(exchange(noise + frames.encode(body)))
        assert [reply[:2] for reply in replies] == [bytes([command | 0x80, head[1]])] * (len(body) >= len(head))
    device = connect(link, firmware.image, firmware.hardware, None)
    assert device.self_tests()[0].passed
    assert device.run(0, [order(MIX), DATA]).outputs == [Probe().mix(DATA), struct.pack("<I", 1)]
