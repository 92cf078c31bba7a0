"""Seeded damage to a file, and a reader that may only succeed or raise our own error."""

import os
import random
import re
import resource
import signal
import struct
import sys

from build_rules.base.errors import EdgeError

ROUNDS = int(os.environ.get("DOIT_EDGE_FUZZ_ROUNDS", "300"))
_NUMBERS = [0, 1, 2, 3, 4, 7, 255, 1 << 14, 1 << 16, 1 << 27, 1 << 28, 2**31 - 1, 2**31, 2**32 - 2, 2**32 - 1]
_WORDS = [b"", b"0", b"-1", b"1e9", b"999999999", b"9" * 5000, b"\0", b"\xff", "²".encode(), b"a {" * 2000]
_WORDS += b"{ } [ ] \" ' # : \\ layer input top dim".split()
# What struct, flatbuffers, protobuf, zipfile, zlib, NumPy and Python itself say of a damaged file.
_INTERNALS = re.compile(
    "unpack_from|buffer (size|of)|bad number|offset must|NoneType|out of range for|Error parsing|Error -?[0-9]|CRC|"
    "EOF|[mM]agic|cannot reshape|[hH]eader|descr |codec|Errno|zip file|central directory"
)
_HANG_SECONDS = 20  # Of CPU, for a case that takes milliseconds.
_HUGE_BYTES = 200 << 20


def damage_bytes(content, dice):
    data = bytearray(content)
    for _ in range(dice.randint(1, 3)):
        at, kind = dice.randrange(len(data) - 4), dice.random()
        if kind < 0.5:  # Counts, sizes and offsets are aligned words.
            struct.pack_into("<I", data, at & ~3, dice.choice(_NUMBERS))
        elif kind < 0.65:
            other = dice.randrange(len(data) - 4) & ~3
            data[at & ~3 : (at & ~3) + 4] = data[other : other + 4]
        else:
            data[at] = dice.choice([0, 0x7F, 0x80, 0xFF, dice.randrange(256)])
    return bytes(data[: dice.randrange(len(data))] if dice.random() < 0.05 else data)


def damage_text(content, dice):
    words = re.findall(rb"\w+|\s+|.", content)
    for _ in range(dice.randint(1, 3)):
        at = dice.randrange(len(words))
        words[at : at + dice.choice([0, 1, 1, 5])] = [dice.choice(dice.choice([_WORDS, words]))]
    return b"".join(words)


class Hang(BaseException):
    """No reader's `except Exception` takes this."""


def fuzz(path, originals, read, damage=damage_bytes):
    """Write damaged copies to `path`, which keeps the one that fails, and call `read` on each."""
    dice, refusals = random.Random(path.name), []
    for content in originals:
        path.write_bytes(content)
        read(path)
    ceiling = _peak_bytes() + _HUGE_BYTES
    handler = signal.signal(signal.SIGVTALRM, _hang)
    try:
        for case in range(ROUNDS):
            path.unlink()  # ext4 flushes a file that is truncated and written again.
            path.write_bytes(damage(dice.choice(originals), dice))
            signal.setitimer(signal.ITIMER_VIRTUAL, _HANG_SECONDS)
            try:
                read(path)
            except EdgeError as error:
                refusals.append(str(error))
            assert _peak_bytes() < ceiling, f"case {case} took too much memory"
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, handler)
    print(f"{path.name}: {ROUNDS:,} cases, {len(refusals):,} refused")
    assert not {text for text in refusals if _INTERNALS.search(text)}, "a refusal quotes a library's own words"
    assert ROUNDS / 20 < len(refusals) < ROUNDS, "the damage must be neither harmless nor always plain"


def _hang(*_):
    raise Hang


def _peak_bytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
