"""Seeded damage to each kind of file. Only our own error may come out."""

import contextlib
import hashlib
import os
import random
import re
import struct

import pytest

from build_rules.base.errors import EdgeError
from build_rules.platforms.memory.analysis import analyse
from build_rules.platforms.memory.partition_file import read_partitions
from build_rules.platforms.memory.report import Findings, as_json
from build_rules.platforms.memory.tables import markdown_of, text_of
from build_rules.platforms.memory.verdict import faults_in
from tests.platforms.memory.links import random_link

ROUNDS = int(os.environ.get("DOIT_EDGE_FUZZ_ROUNDS", "300"))
ODD = [
    b"",
    b"0",
    b"-1",
    b"0x",
    b"9" * 5000,
    b"0x" + b"f" * 16,
    b"\0",
    b"\xff",
    b"\n",
    *b'( ) { } , ; / /* " $X K'.split(),
]
CSV = (
    b"# Name\nnvs, data, nvs, 0x9000, 0x4000,\nota, data, ota, , 8K\napp, 0, ota_0, , 1M, encrypted\nx, 0x40, , , -2M\n"
)
ENTRY = struct.pack("<2sBBLL16sL", b"\xaa\x50", 0, 0, 0x10000, 0x10000, b"app", 0)
BINARY = ENTRY + b"\xeb\xeb".ljust(16, b"\xff") + hashlib.md5(ENTRY).digest() + b"\xff" * 32


def damaged(data, dice, text):
    if not text:
        data = bytearray(data)
        # An ELF file's headers are at its two ends.
        for _ in range(dice.randint(1, 4)):
            data[dice.randrange(-min(len(data), 1500), min(len(data), 200))] = dice.choice(
                [0, 255, dice.randrange(256)]
            )
        return data[: dice.randrange(len(data))] if dice.random() < 0.05 else data
    words = re.findall(rb"\w+|\s+|.", data)
    for _ in range(dice.randint(1, 4)):
        at = dice.randrange(len(words))
        words[at : at + dice.choice([0, 1, 1, 5])] = [dice.choice(dice.choice([ODD, words]))]
    return b"".join(words)


def show(analysis):
    findings = Findings(analysis=analysis, faults=faults_in(analysis, {}))
    return text_of(findings, analysis.levels), markdown_of(findings, analysis.levels, 3), as_json(findings)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["a.map", "a.ld", "a.elf", "csv", "binary"])
def test_damage_gives_a_result_or_our_own_error(tmp_path, kind):
    dice, file, outcomes = random.Random(kind), tmp_path / "damaged", 0
    read = {
        "a.map": lambda: show(analyse(None, file)),
        "a.ld": lambda: show(analyse(None, tmp_path / "a.map", scripts=[file])),
        "a.elf": lambda: show(analyse(file, scripts=[tmp_path / "a.ld"])),
    }.get(kind, lambda: text_of(Findings(table=read_partitions(file))))
    for turn in range(ROUNDS):
        if kind.startswith("a.") and turn % 50 == 0:
            random_link(tmp_path, "arm-none-eabi", dice)
        whole = {"csv": CSV, "binary": BINARY}.get(kind) or (tmp_path / kind).read_bytes()
        file.write_bytes(damaged(whole, dice, text=kind not in ("a.elf", "binary")))
        with contextlib.suppress(EdgeError):
            read()
            outcomes += 1
    assert 0 < outcomes < ROUNDS, "the damage is too light or too heavy to show anything"


@pytest.mark.slow
def test_a_map_beyond_the_limit_is_refused(tmp_path, memory):
    with open(tmp_path / "a.map", "wb") as stream:
        stream.truncate((256 << 20) + 1)
    assert "a map may have 256 MB at most" in memory("a.map").err
