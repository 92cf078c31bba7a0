"""The memory check, against the linker's own figures."""

import json
import random
import re
import subprocess

import pytest

from build_rules.platforms.memory.check import check_firmware
from build_rules.project.board import Region

K = 1024
REGIONS = [
    Region("low", 0x10000, 20 * K, "data", ram=True),
    Region("high", 0x16000, 30 * K, "heap", ram=True),
    Region("flash", 0x80000, 64 * K, "weights", flash_offset=0),
]


def link(folder, objects):
    """Link (region, symbol, size, alignment) rows, a section each. Return what the linker printed."""
    bounded = "{ __arenas_start = .; *(.part_kws_arena) __arenas_end = .; }"
    source = "".join(
        f'.section .part_{name}, "a"\n.balign {align}\n{name}: .space {size}\n.size {name}, {size}\n'
        for _, name, size, align in objects
    )
    memory = " ".join(f"{region.name} : ORIGIN = {region.origin}, LENGTH = {region.length}" for region in REGIONS)
    sections = " ".join(f".part_{name} : {{ *(.part_{name}) }} > {region}" for region, name, _, _ in objects)
    sections = sections.replace("{ *(.part_kws_arena) }", bounded).replace(".part_kws_weights :", ".flash.weights :")
    (folder / "a.s").write_text(source)
    (folder / "a.ld").write_text(
        f"MEMORY {{ {memory} }} SECTIONS {{ {sections} /DISCARD/ : {{ *(.text .data .bss) }} }}"
    )
    subprocess.run(["xtensa-lx106-elf-as", "a.s", "-o", "a.o"], cwd=folder, check=True)
    command = ["xtensa-lx106-elf-ld", "--noinhibit-exec", "--print-memory-usage", "-T", "a.ld", "a.o", "-o", "a.elf"]
    return subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True).stdout


def check(folder, budget=None, larger_flash=None):
    result = check_firmware(folder / "a.elf", folder / "m.json", REGIONS, budget or {}, larger_flash or {}, "t.toml")
    return result, json.loads((folder / "m.json").read_text())


@pytest.mark.parametrize("seed", range(25))
def test_use_and_overflow_equal_the_linkers(tmp_path, seed):
    dice = random.Random(seed)
    homes = [region.name for region in REGIONS for _ in range(dice.randint(0, 5))]
    printed = link(
        tmp_path,
        [(home, f"o{at}", dice.randint(1, 16 * K), dice.choice([1, 4, 16, 256])) for at, home in enumerate(homes)],
    )
    units = {"B": 1, "KB": K, "GB": 0}
    used = {name: int(n) * units[unit] for name, n, unit in re.findall(r"^ *(\w+): +(\d+) (\w?B)", printed, re.M)}
    overflow = {name: int(size) for name, size in re.findall(r"region `(\w+)' overflowed by (\d+) byte", printed)}
    result, report = check(tmp_path)
    assert {row["name"]: row["used"] for row in report["regions"]} == used
    assert {row["name"]: row["overflow"] for row in report["regions"] if row["overflow"]} == overflow
    assert report["ok"] == (not overflow) == (not result.fault)


@pytest.mark.parametrize(
    ("objects", "fix"),
    [
        ([("high", "edge_heap", 40 * K), ("high", "table", 1)], "set heap to 29K or less under [memory] in t.toml"),
        ([("low", "kws_arena", 16 * K), ("low", "edge_stack", 8 * K)], 'set arena = "high" under'),
        ([("low", "kws_arena", 24 * K), ("high", "edge_heap", 10 * K)], 'set arena = "high", and heap to 5K or less,'),
        ([("low", "buffer", 14 * K), ("low", "edge_stack", 8 * K)], "set stack to 6K or less"),
        ([("low", "tensor_arena", 21 * K)], "free 1,024 bytes"),
        ([("high", "edge_heap", 40 * K), ("high", "kws_arena", 8 * K)], "set heap to 22K or less"),
        ([("high", "kws_arena", 16 * K), ("high", "edge_heap", 1 * K), ("high", "b", 15 * K)], 'set arena = "low" '),
        ([("low", "edge_heap", 40 * K), ("low", "kws_arena", 21 * K)], 'set arena = "high", and heap to 20K or less,'),
        ([("low", "kws_arena", 31 * K)], "free 11,264 bytes"),
        ([("flash", "kws_weights", 100 * K)], 'set flash_size = "2M"'),
    ],
)
def test_an_overflow_names_its_occupants_and_a_fix_that_fits(tmp_path, objects, fix):
    link(tmp_path, [(*row, 16) for row in objects])
    larger = {size << 20: [Region("flash", 0x80000, size * 64 * K, "weights")] for size in (4, 1, 2)}
    result, _ = check(tmp_path, larger_flash=larger)
    assert re.search(rf"largest: [\w ]+ {objects[0][2]:,}", result.fault)
    assert fix in result.fault


def test_the_report_keeps_the_keys_that_have_been_released(tmp_path):
    link(tmp_path, [("low", "table", K, 16)])
    report = check(tmp_path, {"low": 2 * K})[1]
    assert report.items() >= {"schema": 1, "ok": True}.items()
    row = {"name": "low", "origin": 0x10000, "length": 20 * K, "used": K, "overflow": 0, "budget": 2 * K}
    assert report["regions"][0].items() >= (row | {"largest": [{"name": "table", "size": K}]}).items()


def test_a_budget_holds_to_the_byte(tmp_path):
    link(tmp_path, [("high", "edge_heap", 10 * K, 16)])
    assert not check(tmp_path, {"high": 10 * K})[0].fault
    result, report = check(tmp_path, {"high": 10 * K - 1})
    assert result.fault.startswith("high is over its budget by 1 bytes (10,240 of 10,239)\n  largest: app heap 10,240")
    assert (report["ok"], report["regions"][1]["overflow"]) == (False, 0)
    assert re.search(r"high +10,240 +30,720 +10,239 +33\.3% +\[#{7}\.{13}\] +heap", result.summary)


@pytest.mark.parametrize(
    ("symbol", "shown"),
    [
        ("kws_arena", "kws arena"),
        ("kws_weights", "kws weights"),
        ("tensor_arena", "tensor_arena"),
        ("fir_weights", "fir_weights"),
        ("line$0", "line"),
        ("_ZN3app5frameE", "app::frame"),
        ("_ZL5frame", "frame"),
        ("_ZN12_GLOBAL__N_14ringE", "ring"),
        ("_ZZ6filterPfiE4taps", "filter::taps"),
        ("_ZNK3Fir4stepEf", "Fir::step"),
        ("_ZTV5Shape", "_ZTV5Shape"),
    ],
)
def test_an_occupant_is_named_as_in_its_source(tmp_path, symbol, shown):
    link(tmp_path, [("low", symbol, 21 * K, 16)])
    assert f"largest: {shown} 21,504\n" in check(tmp_path)[0].fault
