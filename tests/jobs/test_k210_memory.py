"""`memory:T` on the K210."""

import re

import pytest

from tests.backends.nncase.emit import handmade
from tests.k210 import K210Project

pytestmark = pytest.mark.slow


def test_both_rams_are_checked_and_the_advice_makes_the_firmware_fit(tmp_path):
    project = K210Project(tmp_path / "project").target(["m"], '[memory]\nheap = "6M"\nbudget = { kpu_ram = "4K" }')
    project.write("models/m.kmodel", handmade.kmodel())
    output = project.fails("image:k")
    regions = {region["name"]: region for region in project.json("build/k/memory.json")["regions"]}
    assert f"ram overflowed by {regions['ram']['used'] - (6 << 20):,} bytes" in output
    # The results start at line 100, and five channels of nine rows take two groups of nine lines.
    assert regions["kpu_ram"]["used"] == (100 + 2 * 9) * 64
    assert "kpu_ram is over its budget by 3,456 bytes (7,552 of 4,096)\n  largest: feature maps 7,552" in output
    assert not (project / "build/k/firmware.bin").exists()

    heap = re.search(r"set heap to (\w+) or less", output)[1]
    project.target(["m"], f'[memory]\nheap = "{heap}"')
    assert "m: equals nncase-simulator bit for bit" in project.doit("verify:k")
    assert project.json("build/k/verify.json")["models"]["m"]["instructions_leave_out"] == "the KPU's work"
