"""Firmware that does not fit is explained, and never reaches a board."""

import re
import subprocess

import pytest

pytestmark = pytest.mark.slow


def linkers_overflow(project, heap):
    """Ask the linker alone: the project's script, and an object that holds just a heap of this size."""
    project.write("heap.s", f'.section .rodata\n.byte 0\n.section .edge_heap, "aw", @nobits\n.space {heap}\n')
    command = ["xtensa-lx106-elf-gcc", "-nostdlib", "-T", "build/esp32/link/firmware.ld", "heap.s", "-o", "heap.elf"]
    said = subprocess.run(command, cwd=project.folder, capture_output=True, text=True).stderr
    return int(re.search(r"region `dram0_1_seg' overflowed by (\d+) bytes", said)[1])


def test_a_heap_of_216k_fails_with_the_linkers_count_and_the_advice_fits(example):
    example.add_target("esp32", ["digits"], '[memory]\nheap = "216K"')
    output = example.fails("flash:esp32", "--port", "virtual")
    overflow = linkers_overflow(example, 216 * 1024)
    assert output.endswith(
        f"memory:esp32: dram0_1_seg overflowed by {overflow:,} bytes (221,184 of 110,032)\n"
        "  largest: app heap 221,184\n"
        "  fix: set heap to 107K or less under [memory] in targets/esp32.toml\n"
    )
    assert example.tasks_that("failed") == {"memory:esp32"}
    report = example.json("build/esp32/memory.json")
    assert not report["ok"]
    assert {row["name"]: row["overflow"] for row in report["regions"] if row["overflow"]} == {"dram0_1_seg": overflow}
    assert (example / "build/esp32/firmware.elf").exists()
    assert not list((example / "build/esp32").glob("*.bin"))

    assert f"overflowed by {overflow:,}" in example.fails()
    example.fails("--single", "image:esp32")
    for heap in ("107K", "50K"):
        example.add_target("esp32", ["digits"], f'[memory]\nheap = "{heap}"')
        example.doit()
    assert re.search(r"dram0_1_seg +51,200 +110,032 +46\.5% +\[#{9}\.{11}\]", example.doit("memory:esp32"))


def test_a_broken_budget_fails_and_the_default_room_keeps_it(example):
    used = {row["name"]: row["used"] for row in example.json("build/esp32/memory.json")["regions"]}["dram0_0_seg"]
    memory = f"[memory]\nbudget = {{ dram0_0_seg = {used - 100} }}\n"
    example.add_target("esp32", ["digits"], memory + 'max_arena = "1M"')
    output = example.fails()
    assert "dram0_0_seg is over its budget by 100 bytes" in output
    assert "fix: remove `max_arena` under [memory]" in output
    example.add_target("esp32", ["digits"], memory)
    assert "self-test passed" in example.doit("flash:esp32", "--port", "virtual")


def test_an_earlier_image_is_not_flashed_when_the_build_is_skipped_or_fails(example):
    example.write("models/digits.tflite", b"")
    assert "tflite:digits is not up to date" in example.fails("--single", "flash:esp32", "--port", "virtual")
    assert "models/digits.tflite: the file is empty" in example.fails("flash:esp32", "--port", "virtual")
    assert not list((example / "build/esp32").glob("*.bin"))
