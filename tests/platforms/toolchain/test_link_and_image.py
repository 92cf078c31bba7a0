import re
import subprocess
import sys

import pytest

from build_rules.base.errors import EdgeError
from tests.firmware.workshop import BOARD, Probe


def output(*words):
    return subprocess.check_output(list(map(str, words)), text=True)


def symbols(firmware):
    """Address and size by name, as binutils reads them."""
    lines = map(str.split, output("xtensa-lx106-elf-nm", "-S", firmware.elf).splitlines())
    return {words[3]: (int(words[0], 16), int(words[1], 16)) for words in lines if len(words) == 4}


def test_an_overflowing_heap_still_links_and_the_map_keeps_the_true_regions(workshop):
    firmware = workshop.build(heap=216 * 1024)
    start, size = symbols(firmware)["edge_heap"]
    assert start + size - (0x3FFE5230 + 0x1ADD0) == 111_152
    assert symbols(firmware)["edge_stack"] == (0x3FFB0000, 8192)
    memory = re.findall(r"^(\w+_seg) +0x(\w+) +0x(\w+)", (firmware.folder / "firmware.map").read_text(), re.M)
    assert [(name, int(origin, 16), int(length, 16)) for name, origin, length in memory] == [
        (region.name, region.origin, region.length) for region in BOARD.regions_with(4 << 20)
    ]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "symbol", "size"),
    [
        ({"heap": 16 << 20}, "edge_heap", 16 << 20),  # It reaches across IRAM.
        ({"models": [Probe(size=900_000, weight_bytes=900_000)], "flash_size": 1 << 20}, "probe_arena", 900_016),
        (
            {"files": {"app/a.S": ".text\n.align 4\n.global main\nmain: .skip 700000\n.size main, 700000\n"}},
            "main",
            700_000,
        ),
    ],
)
def test_any_region_may_overflow_by_far(workshop, options, symbol, size):
    assert symbols(workshop.build(**options))[symbol][1] == size


def test_iram_holds_nothing_that_is_read_by_the_byte(workshop):
    table = output("xtensa-lx106-elf-objdump", "-t", workshop.standard.elf)
    text = (workshop.standard.folder / "firmware.map").read_text()
    placed = text[text.index("\n.iram0.text") : text.index("\n.stack")]
    assert set(re.findall(r"^ \.(\w+)", placed, re.M)) == {"vectors", "literal", "text"}
    assert re.search(r" O \.dram0\.data\b", table)
    assert not re.search(r" O \.iram0\.text\b", table)


@pytest.mark.slow
def test_firmware_that_failed_its_memory_check_gets_no_image(workshop):
    firmware = workshop.app("int main(void) { return 0; }")
    with pytest.raises(EdgeError, match="failed its memory check"):
        firmware.pack(fits=False)
    assert list(firmware.folder.glob("*.bin")) == []


@pytest.mark.slow
def test_the_whole_image_is_what_esptool_merges_from_the_parts(workshop, tmp_path):
    image = workshop.build(flash_size=2 << 20).image
    esptool = (sys.executable, "-m", "esptool", "--chip", "esp32")
    parts = [word for part in image.manifest.parts for word in (part.offset, image.folder / part.file)]
    output(*esptool, "merge-bin", "--target-offset", "0x1000", "-o", tmp_path / "merged.bin", *parts)
    assert (image.folder / "firmware.bin").read_bytes().rstrip(b"\xff") == (
        tmp_path / "merged.bin"
    ).read_bytes().rstrip(b"\xff")
    assert (image.folder / "weights.bin").read_bytes() == Probe().weights
    info = output(*esptool, "image-info", image.folder / "firmware.bin")
    assert "Flash size: 2MB" in info
    assert info.count("(valid)") == 2


@pytest.mark.slow
def test_the_build_id_follows_what_is_in_memory_and_nothing_else(workshop):
    source = "int main(void) { return 1; }"
    plain = workshop.app(source).image.build_id
    assert workshop.app(f"/* moved */\n\n{source}", name="other.c").image.build_id == plain
    others = [
        workshop.app(source.replace("1", "2")),
        workshop.app(source, heap=16),
        workshop.standard,
        workshop.build([Probe(weight_bytes=70_001)]),
    ]
    assert len({plain, *(firmware.image.build_id for firmware in others)}) == 5


@pytest.mark.parametrize(("flash_size", "length"), [(1 << 20, 0xB0000), (4 << 20, 0x3B0000), (16 << 20, 0x400000)])
def test_the_flash_window_is_what_the_flash_and_the_mmu_both_allow(flash_size, length):
    assert BOARD.regions_with(flash_size)[-1].length == length
