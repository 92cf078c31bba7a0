"""The ROM keeps its data from 0x805FC000 up while it loads, so only what is not loaded may lie there."""

import subprocess

import pytest

from build_rules.base.errors import EdgeError
from build_rules.platforms.k210 import boot_rom
from build_rules.platforms.k210.image import make_image
from build_rules.project.targets import load_board

MOST = 0x805FC000 - 0x80000000


def pack(folder, loaded):
    """Link `loaded` bytes of data, with zeroed variables from there to the end of RAM, and return the image."""
    source = f".data\nedge_build_id_text: .fill {loaded}, 1, 48\n.bss\n.skip {0x600000 - loaded}\n"
    names = {"elf": "a.elf", "memory": "memory.json", "whole": "a.bin", "manifest": "image.json", "package": "a.kfpkg"}
    files = {role: folder / name for role, name in names.items()}
    command = [
        "riscv64-unknown-elf-gcc",
        "-nostdlib",
        "-Wl,-Tdata=0x80000000,-e0",
        "-xassembler",
        "-",
        "-o",
        files["elf"],
    ]
    subprocess.run(command, input=source.encode(), check=True)
    files["memory"].write_text('{"ok": true}')
    make_image(**files, board=load_board("k210"), flash_size=16 << 20)
    return files["whole"].read_bytes()


def test_memory_that_is_not_loaded_may_lie_over_the_roms_data(tmp_path):
    assert boot_rom.load(boot_rom.with_header_and_hash(pack(tmp_path, MOST))) == b"0" * MOST


def test_an_image_that_reaches_the_roms_data_is_refused(tmp_path):
    with pytest.raises(EdgeError, match=r"(?s)6,275,073 bytes, which is 1 more than the boot ROM can load.*0x805fc000"):
        pack(tmp_path, MOST + 1)
    assert not (tmp_path / "a.bin").exists()


def test_the_emulated_rom_does_not_boot_such_an_image():
    with pytest.raises(EdgeError, match="overwrite the ROM's own data"):
        boot_rom.load(boot_rom.with_header_and_hash(bytes(MOST + 1)))
