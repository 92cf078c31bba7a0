"""The Nucleo-F446RE's jobs, with no program of the system on PATH."""

import re
import shutil

import pytest

from build_rules.project.firmware import SHIPPED
from tests.firmware.workshop import read_until
from tests.platforms.cortex_m.qemu import in_qemu
from tests.projects import Project

pytestmark = pytest.mark.slow

BARE = {"env": {"PATH": ""}}
TARGET = 'board = "nucleo-f446re"\nmodels = ["digits"]\n'


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    return Project(tmp_path_factory.mktemp("nucleo") / "my project").add_example()


def test_it_is_flashed_and_verified_and_qemu_boots_the_same_image(project):
    project.write("targets/t.toml", TARGET)
    assert "self-test passed" in project.doit("flash:t", "--port", "virtual", **BARE)
    output = project.doit("verify:t", **BARE)
    assert re.search(r"(?s)equals tflite-micro bit for bit on 100 samples.*cpu_mhz = 180 for an estimated", output)
    digits = project.json("build/t/verify.json")["models"]["digits"]
    assert 0 <= digits["instructions"] - sum(layer["instructions"] for layer in digits["layers"]) < 100
    with in_qemu(project / "build/t/firmware.bin") as console:
        assert b"digits: self-test passed" in read_until(console, lambda data: b"ready" in data)


def test_an_overflow_is_explained_and_the_advice_fits(project):
    project.write("targets/full.toml", f'{TARGET}[memory]\nheap = "200K"\n')
    advice = re.search(r"(?s)ram overflowed by.*set heap to (\w+) or less", project.fails("image:full", **BARE))
    project.write("targets/full.toml", f'{TARGET}[memory]\nheap = "{advice[1]}"\n')
    project.doit("image:full", **BARE)


def test_a_copy_serves_a_chip_with_other_memory_and_another_uart(project):
    """The addresses are an nRF52840's."""
    folder = shutil.copytree(SHIPPED / "boards/nucleo-f446re", project / "firmware/boards/mine")
    described = (folder / "board.toml").read_text().replace("unicorn-stm32f4", "unicorn-cortex-m4")
    (folder / "board.toml").write_text(described.replace("0x08000000", "0").replace("0x20000\n", "0x40000\n"))
    for name in ("clock.c", "console.c", "stm32f446.h"):
        (folder / name).unlink()
    project.write(
        "firmware/boards/mine/board.c",
        """
        #include "edge_cortex_m.h"
        void edge_board_init(void) { DCB_DEMCR |= DCB_DEMCR_TRCENA; DWT_CTRL |= DWT_CTRL_CYCCNTENA; }
        uint32_t edge_cpu_mhz(void) { return EDGE_CPU_MHZ; }
        uint64_t edge_cycles(void) { return DWT_CYCCNT; }
        size_t edge_board_read(void *data, size_t size) { while (!REG(0x40002108)) {} return data && size; }
        void edge_board_write(const void *data, size_t size) { while (data && size && !REG(0x4000211C)) {} }
        """,
    )
    project.write("targets/mine.toml", 'board = "mine"\nmodels = ["digits"]\n[memory]\nheap = "200K"\n')
    assert re.search(r"(?s)bit for bit on 100 samples.*an estimated", project.doit("verify:mine", **BARE))
