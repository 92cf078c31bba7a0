"""The analysis against GNU ld's own figures, on Xtensa, RISC-V and Arm."""

import random
import subprocess

import pytest

from build_rules.platforms.memory.analysis import LEVELS, analyse, breakdown
from tests.platforms.memory.links import PREFIXES, assemble, blob, link, random_link

ARM = "arm-none-eabi"
MEMORY = "MEMORY { ROM (rx) : ORIGIN = 0x8000000, LENGTH = 16K  RAM (rw) : ORIGIN = 0x20000000, LENGTH = 4K }\n"
USUAL = """SECTIONS {
  .text : { *(.text*) *(.rodata*) } > ROM
  .data : { *(.data*) } > RAM AT> ROM
  .bss : { *(.bss*) } > RAM
  .keep (NOLOAD) : { *(.keep) } > RAM
}"""


def agrees(analysis, verdict):
    assert {region.name: region.used for region in analysis.regions} == verdict.used
    assert {region.name: region.overflow for region in analysis.regions if region.overflow} == verdict.overflow


def build(folder, source, script=MEMORY + USUAL, *more, name="a"):
    (folder / "a.ld").write_text(script)
    assemble(folder, ARM, "main", source)
    return link(folder, ARM, "main.o", *more, name=name)


@pytest.mark.parametrize("prefix", PREFIXES)
@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(100, 160))])
def test_use_and_overflow_equal_the_linkers(tmp_path, prefix, seed):
    verdict = random_link(tmp_path, prefix, random.Random(f"{prefix} {seed}"))
    elf, listing, script = (tmp_path / name for name in ("a.elf", "a.map", "a.ld"))
    for files, scripts in [
        ((elf, None), [script]),
        ((None, listing), [script]),
        ((elf, listing), []),
        ((None, listing), []),
    ]:
        analysis = analyse(*files, scripts=scripts)
        agrees(analysis, verdict)
        for region in analysis.regions:
            for level in LEVELS:
                assert sum(breakdown(region.sections, level).values()) == sum(each.size for each in region.sections)


def test_an_overflow_that_lands_on_the_next_region_needs_the_script_and_says_so(tmp_path):
    script = """MEMORY { A : ORIGIN = 0x1000, LENGTH = 2K  B : ORIGIN = 0x1800, LENGTH = 2K }
    SECTIONS { .one : { *(.rodata.a) } > A  .two : ALIGN(64) { *(.rodata.b) } > A }"""
    verdict = build(tmp_path, blob(".rodata.a", "a", 2025) + blob(".rodata.b", "b", 300), script)
    assert verdict.overflow == {"A": 300}
    assert "may have overflowed into it from A" in analyse(None, tmp_path / "a.map").warnings[0]
    agrees(analyse(None, tmp_path / "a.map", scripts=[tmp_path / "a.ld"]), verdict)


def test_data_counts_where_it_runs_and_where_it_loads_but_noload_does_not(tmp_path, memory):
    source = blob(".text.f", "f", 100, "code") + blob(".data.d", "d", 40, "data") + blob(".bss.z", "z", 500, "zeros")
    verdict = build(tmp_path, source + blob(".keep", "k", 64, "data"))
    assert verdict.used == {"ROM": 140, "RAM": 604}
    for words in (["a.elf"], ["a.map"], ["a.elf", "--ld", "a.ld"]):
        said = memory(*words, "--json")
        assert (said.code, said.used) == (0, verdict.used)
        assert said.regions["ROM"]["symbols"] == {"f": 100, "d": 40}
        assert [each["copy"] for each in said.regions["ROM"]["sections"]] == [False, True]


def test_the_map_of_a_failed_link_explains_it(tmp_path, memory):
    build(tmp_path, blob(".bss.frame", "frame", 5000, "zeros") + blob(".bss.line", "line", 80, "zeros"))
    (tmp_path / "a.map").unlink()
    failed = subprocess.run([f"{ARM}-ld", "-T", "a.ld", "-Map=a.map", "-o", "a.elf", "main.o"], capture_output=True)
    assert b"will not fit in region `RAM'" in failed.stderr
    assert not (tmp_path / "a.elf").exists()
    assert "if the link failed, name its map: a.map" in memory("a.elf").err
    said = memory("a.map")
    assert said.code == 1
    assert said.err == "RAM overflowed by 984 bytes (5,080 of 4,096)\n  largest: frame 5,000, line 80\n"


def test_use_is_broken_down_by_archive_and_object(tmp_path, memory):
    for name, size in (("fft", 300), ("fir", 200)):
        assemble(tmp_path, ARM, name, blob(f".text.{name}", name, size, "code"))
    subprocess.run([f"{ARM}-ar", "rc", "lib dsp.a", "fft.o", "fir.o"], check=True)
    build(
        tmp_path,
        blob(".text.m", "main", 3, "code") + blob(".text.n", "n", 8, "code", 8),
        MEMORY + USUAL,
        "--whole-archive",
        "lib dsp.a",
    )
    rom = memory("a.elf", "--json").regions["ROM"]
    assert rom["archives"] == {"lib dsp.a": 500, "(no archive)": 11, "(padding)": 5}
    assert rom["objects"] == {"lib dsp.a(fft.o)": 300, "lib dsp.a(fir.o)": 200, "main.o": 11, "(padding)": 5}
    assert memory("a.map", "--by", "object", "--top", "1").out.endswith(
        "region  bytes  object\nROM       300  lib dsp.a(fft.o)\nROM       216  (3 more)\n"
    )


def test_a_diff_names_what_came_and_went(tmp_path, memory):
    build(tmp_path, blob(".bss.a", "kept", 8, "zeros") + blob(".bss.b", "gone", 100, "zeros"), name="old")
    build(tmp_path, blob(".bss.a", "kept", 8, "zeros") + blob(".bss.c", "come", 160, "zeros"))
    for old in ("old.map", "old.elf", "old.elf"):
        ram = memory("a.elf", "--diff", old, "--json").json["diff"]["regions"][1]
        assert (ram["name"], ram["used"], ram["by"]["symbol"]) == ("RAM", 60, {"come": 160, "gone": -100})
        if old == "old.elf":
            (tmp_path / "old.map").unlink(missing_ok=True)


def test_a_budget_gates_to_the_byte(tmp_path, memory):
    build(tmp_path, blob(".bss.a", "a", 2048, "zeros"))
    assert memory("a.map", "--budget", "RAM=50%").code == 0
    over = memory("a.map", "--budget", "RAM=2047", "--json")
    assert (over.code, over.json["ok"]) == (1, False)
    assert over.err.startswith("RAM is over its budget by 1 bytes")
    assert 'did you mean "RAM"' in memory("a.map", "--budget", "ram=1K").err
    assert 'unknown region ""' in memory("a.map", "--budget", "=1K").err
    assert "names no region" in memory("a.map", "--budget", "").err


def test_names_stay_text_in_markdown_and_in_a_terminal(tmp_path, memory):
    build(tmp_path, blob(".bss.a", "a|b`</script>\x1b[2J", 5000, "zeros"))
    said = memory("a.elf", "--by", "symbol", "--markdown")
    assert said.out.startswith("**Memory check failed**\n")
    assert "| `RAM` | 5,000 | `a\\|b'</script>\\x1b[2J` |\n" in said.out
    plain = memory("a.elf", "--by", "symbol")
    assert "\x1b" not in said.out + plain.out + plain.err


def test_an_elf_file_alone_shows_its_sections_and_a_stale_map_is_not_used(tmp_path, memory):
    build(tmp_path, blob(".bss.a", "a", 16, "zeros"), name="old")
    build(tmp_path, blob(".bss.a", "a", 32, "zeros"))
    (tmp_path / "old.map").replace(tmp_path / "a.map")
    said = memory("a.elf")
    assert (said.code, said.out.split()[-2:]) == (0, ["32", ".bss"])
    assert "a.map is left out" in said.err
    assert "names no memory regions" in said.err
    assert "not of the link that made" in memory("a.elf", "--map", "a.map").err
    assert "only a map tells the use by archive" in memory("a.elf", "--by", "archive").err


def test_a_targets_own_script_is_named_where_no_region_is_known(tmp_path, memory):
    build(tmp_path, blob(".bss.a", "a", 16, "zeros"))
    (tmp_path / "a.map").unlink()
    assert "name its script with --ld" in memory("a.elf").err
    (tmp_path / "link").mkdir()
    (tmp_path / "link/firmware.ld").touch()
    assert "add --ld link/firmware.ld" in memory("a.elf").err


def test_a_script_may_include_others_and_use_the_linkers_symbols(tmp_path, memory):
    (tmp_path / "sizes.ld").write_bytes(b"ram_size = DEFINED(big) ? 1M : 2K;\r\n")
    script = "INCLUDE sizes.ld\n" + MEMORY.replace("4K", "ram_size - boot") + USUAL
    build(tmp_path, blob(".bss.a", "a", 32, "zeros"), script, "--defsym=boot=0x100")
    assert memory("a.elf", "--ld", "a.ld", "--json").regions["RAM"]["length"] == 2048 - 0x100


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_a_map_and_a_script_may_have_a_byte_order_mark_and_windows_line_ends(tmp_path, memory, encoding):
    verdict = build(tmp_path, blob(".text.f", "f", 100, "code") + blob(".bss.a", "a", 32, "zeros"))
    for file in (tmp_path / "a.map", tmp_path / "a.ld"):
        file.write_text("\ufeff" + file.read_text(), encoding=encoding, newline="\r\n")
    for words in (["a.map"], ["a.map", "--ld", "a.ld"], ["a.elf", "--ld", "a.ld"]):
        assert memory(*words, "--json").used == verdict.used == {"ROM": 100, "RAM": 32}


def test_a_map_may_name_files_in_latin_1(tmp_path, memory):
    verdict = build(tmp_path, blob(".bss.a", "a", 32, "zeros"))
    (tmp_path / "a.map").write_bytes((tmp_path / "a.map").read_bytes().replace(b"main.o", b"m\xfcller.o"))
    assert memory("a.map", "--json").used == verdict.used


@pytest.mark.parametrize(
    ("script", "complaint"),
    [
        ('#include "a.h"\n', "b.ld:1: this script has not been preprocessed"),
        ("MEMORY {\n R : ORIGIN = base, LENGTH = 1K }", "b.ld:2: the symbol base is not defined"),
        ("MEMORY { R : ORIGIN = 0, LENGTH = 1 / 0 }", "divides by zero"),
        ("MEMORY { R : ORIGIN = 0, LENGTH = LENGTH(R) }", "depends on itself"),
        ("SECTIONS { }", "no MEMORY block"),
        ("INCLUDE b.ld", "includes itself"),
        ("x = " + "(" * 5000, "nests too deeply"),
    ],
)
def test_a_faulty_script_is_refused_with_its_cause(tmp_path, memory, script, complaint):
    build(tmp_path, blob(".bss.a", "a", 32, "zeros"))
    (tmp_path / "b.ld").write_text(script)
    said = memory("a.elf", "--ld", "b.ld")
    assert said.code == 1
    assert complaint in said.err


# As a vendor's project for a Cortex-M has it.
CORTEX_M = """
MEMORY { CCM (xrw) : ORIGIN = 0x10000000, LENGTH = 64K  RAM (xrw) : ORIGIN = 0x20000000, LENGTH = 128K
         FLASH (rx) : ORIGIN = 0x8000000, LENGTH = 1024K }
_estack = ORIGIN(RAM) + LENGTH(RAM);
SECTIONS {
  .text : { . = ALIGN(4); *(.text) *(.text*) KEEP (*(.init)) } >FLASH
  .rodata : { *(.rodata*) . = ALIGN(4); } >FLASH
  .ARM : { *(.ARM.exidx*) } >FLASH
  _sidata = LOADADDR(.data);
  .data : { . = ALIGN(4); *(.data*) . = ALIGN(4); } >RAM AT> FLASH
  .ccm : { . = ALIGN(4); *(.keep) . = ALIGN(4); } >CCM AT> FLASH
  . = ALIGN(4);
  .bss : { *(.bss*) *(COMMON) . = ALIGN(4); } >RAM
  ._user_heap_stack : { . = ALIGN(8); PROVIDE ( end = . ); . = . + 0x200; . = . + 0x400; . = ALIGN(8); } >RAM
  .ARM.attributes 0 : { *(.ARM.attributes) }
}"""
# As Zephyr has it for the ESP32: everything loads from a flash at address 0, and some of it is mapped.
MAPPED_FLASH = """
MEMORY { FLASH (R): org = 0x0, len = 4M - 0x100  iram(RX): org = 0x40080000, len = 128K
         dram(RW): org = 0x3FFB0000, len = 4K  irom(RX): org = 0x400D0000, len = 3M
         drom(R): org = 0x3F400000, len = 4M }
SECTIONS {
  .iram0.text : ALIGN(4) { *(.keep) } > iram AT > FLASH
  .dram0.data : ALIGN_WITH_INPUT { *(.data*) } > dram AT > FLASH
  .dram0.bss (NOLOAD) : { *(.bss*) . = ALIGN (8); } > dram
  .flash.rodata_dummy (NOLOAD) : { . = ALIGN(0x10000); } > FLASH
  .flash.rodata : ALIGN(0x10000) { *(.rodata*) } > drom AT > FLASH
  .flash.text_dummy (NOLOAD): { . = ALIGN(0x10000); } > FLASH
  .flash.text : ALIGN(0x10000) { *(.text*) } > irom AT > FLASH
  .debug_info 0 : { *(.debug_info) }
}"""


@pytest.mark.parametrize("script", [CORTEX_M, MAPPED_FLASH], ids=["cortex-m", "mapped-flash"])
def test_the_layouts_of_real_projects(tmp_path, script):
    source = blob(".text.f", "f", 101, "code") + blob(".rodata.r", "r", 33) + blob(".data.d", "d", 42, "data", 8)
    source += blob(".bss.z", "z", 5000, "zeros") + blob(".keep", "k", 64, "data")
    verdict = build(tmp_path, source + '.section .debug_info, "", %progbits\n.space 5000\n', script)
    elf, listing, scripts = tmp_path / "a.elf", tmp_path / "a.map", [tmp_path / "a.ld"]
    for analysis in (analyse(elf, listing), analyse(elf, scripts=scripts), analyse(None, listing)):
        agrees(analysis, verdict)
        assert not analysis.outside


def test_a_map_of_lld(tmp_path, memory):
    rows = [
        (0x8000000, 0x8000000, 0x30, ".text"),
        (0x8000000, 0x8000000, 0x30, "        libm.a(sin.o):(.text.sin)"),
        (0x8000000, 0x8000000, 0x30, "                sin"),
        (0x20000000, 0x8000030, 0x8, ".data"),
        (0x20000000, 0x8000030, 0x8, "        main.o:(.data.gain)"),
    ]
    lines = [f"{run:8x} {load:8x} {size:8x}     4 {text}\n" for run, load, size, text in rows]
    (tmp_path / "a.map").write_text("     VMA      LMA     Size Align Out     In      Symbol\n" + "".join(lines))
    (tmp_path / "a.ld").write_text(MEMORY + USUAL)
    said = memory("a.map", "--ld", "a.ld", "--json")
    assert said.used == {"ROM": 0x38, "RAM": 8}
    assert said.regions["ROM"]["objects"] == {"libm.a(sin.o)": 0x30, "main.o": 8}
