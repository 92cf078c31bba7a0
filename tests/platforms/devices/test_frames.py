import random
import struct

import pytest

from build_rules.platforms.devices import frames
from tests.firmware.workshop import read_until


def request(command, sequence, model=0, tensor=0, offset=0, data=b""):
    return frames.encode(struct.pack("<BBBBI", command, sequence, model, tensor, offset) + data)


def test_a_frame_is_cobs_of_the_body_and_its_crc():
    # CRC-32's published check value, for the nine digits, is 0xCBF43926.
    assert frames.encode(b"123456789") == b"\x00\x0e123456789\x26\x39\xf4\xcb\x00"
    assert frames.encode(b"\x11\x00\x00\x22")[:4] == b"\x00\x02\x11\x01"


def test_the_largest_frame_fits_the_fifo():
    assert max(len(frames.encode(bytes([fill]) * frames.BODY_BYTES)) for fill in (0, 1, 255)) == 127


def test_frames_are_found_in_text_however_the_bytes_arrive():
    rng = random.Random(4)
    bodies = [bytes(rng.choice([0, 0, 10, 255]) for _ in range(size)) for size in range(1, 121)]
    stream = b"".join(b"text\n" + frames.encode(body) for body in bodies)
    splitter, found = frames.Splitter(), []
    while stream:
        size = rng.randrange(1, 200)
        found += splitter.feed(stream[:size])
        stream = stream[size:]
    assert found == bodies
    assert splitter.text == "text\n" * len(bodies)


def damaged_copies(frame):
    for place in range(1, len(frame) - 1):
        yield frame[:place] + frame[place + 1 :]
        for bit in range(8):
            yield frame[:place] + bytes([frame[place] ^ 1 << bit]) + frame[place + 1 :]


def test_the_host_takes_no_frame_with_a_bit_flipped_or_a_byte_lost():
    copies = b"".join(damaged_copies(frames.encode(b"\x87\x01\x00\x00abc")))
    assert frames.Splitter().feed(copies + frames.encode(b"end")) == [b"end"]


@pytest.fixture
def replies_to(workshop):
    """Sends bytes to the built-in app, and returns its replies."""
    with workshop.standard.boot() as link:

        def exchange(*requests):
            link.write(b"".join(requests) + request(0x7F, 0))
            data = read_until(link, lambda data: any(body[0] == 0xFF for body in frames.Splitter().feed(data)))
            return frames.Splitter().feed(data)[:-1]

        yield exchange


def test_the_firmware_takes_no_damaged_short_or_overlong_frame(replies_to):
    strays = [frames.encode(b"\x01\x02"), request(1, 3, data=b"x" * 113), b"\x01" * 5000, b"\xff" * 5000]
    assert replies_to(*damaged_copies(request(1, 1)), *strays) == []


def test_the_firmware_obeys_only_after_a_greeting(replies_to):
    assert [reply[:3] for reply in replies_to(request(4, 1), request(1, 2), request(4, 3))] == [
        b"\x84\x01\x01",
        b"\x81\x02\x00",
        b"\x84\x03\x00",
    ]


def test_the_firmware_refuses_what_lies_outside_a_tensor(replies_to):
    outside = [
        {"command": 5, "tensor": 1, "offset": 299, "data": b"ab"},
        {"command": 5, "tensor": 1, "offset": 0xFFFFFFFF, "data": b"ab"},
        {"command": 5, "tensor": 2},
        {"command": 7, "tensor": 0, "offset": 301},
        {"command": 7, "tensor": 2},
        {"command": 6, "model": 1},
    ]
    replies = replies_to(request(1, 0), *(request(sequence=1, **fields) for fields in outside))
    assert [reply[2:] for reply in replies[1:]] == [b"\x02"] * len(outside)


def test_a_repeated_request_is_answered_again_but_not_obeyed_again(replies_to):
    _, first, again, runs = replies_to(request(1, 0), request(6, 1), request(6, 1), request(7, 2, tensor=1))
    assert first == again
    assert runs[3:] == struct.pack("<I", 1)
