"""The ELF check, on libraries that this machine's compiler makes. Its loader is the oracle for what can be found."""

import re
import subprocess

import pytest
from msgspec.structs import replace

from build_rules.platforms.linux.check import Board, faults_of
from build_rules.platforms.linux.elf import Elf, number, read_elf
from build_rules.project.linux import Platform, host_arch
from tests.platforms.linux.test_apps import shared_library

PLATFORM = Platform(host_arch(), "any", 1, "2.99", "3.4.99")


def faults(files, **platform):
    board = Board(replace(PLATFORM, **platform), frozenset({"libc.so.6", "libstdc++.so.6"}), "targets/t.toml")
    return [str(fault) for name in files for fault in faults_of(name, files, board)]


@pytest.mark.parametrize(
    ("rpath", "named_by_program", "loads"),
    [("$ORIGIN", False, True), ("${ORIGIN}/../lib", False, True), ("$ORIGIN/../x", False, False), ("", True, True)],
)
def test_a_library_is_found_where_the_loader_finds_it(tmp_path, rpath, named_by_program, loads):
    lib, program = tmp_path / "lib", tmp_path / "bin/app"
    program.parent.mkdir()
    shared_library(lib / "libb.so", "int b(void) { return 0; }")
    shared_library(
        lib / "liba.so", "int b(void); int a(void) { return b(); }", f"-L{lib}", "-lb", f"-Wl,-rpath={rpath}"
    )
    flags = [f"-Wl,--no-as-needed,--enable-new-dtags,-rpath=$ORIGIN/../lib,-rpath-link={lib}", f"-L{lib}", "-la"]
    command = ["cc", "-xc", "-", "-o", program, *flags, *["-lb"] * named_by_program]
    subprocess.run(command, input=b"int a(void); int main(void) { return a(); }", check=True)
    files = {path.relative_to(tmp_path).as_posix(): read_elf(path) for path in (program, *lib.iterdir())}

    assert (subprocess.run([program], capture_output=True).returncode == 0) == loads
    assert [fault.partition(":")[0] for fault in faults(files)] == ["lib/liba.so will not find lib/libb.so"] * (
        not loads
    )
    del files["lib/libb.so"]
    assert "lib/liba.so needs libb.so, which is neither in the bundle nor" in faults(files)[-1]


def test_a_library_that_is_needed_by_its_path_is_refused(tmp_path):
    shared_library(tmp_path / "libb.so", "int b(void) { return 0; }")
    shared_library(tmp_path / "liba.so", "int b(void); int a(void) { return b(); }", tmp_path / "libb.so")
    (fault,) = faults({"lib/liba.so": read_elf(tmp_path / "liba.so")})
    assert f"needs {tmp_path}/libb.so, a path of the machine that built it\n  fix: " in fault


def test_the_newest_glibc_is_the_one_that_readelf_shows(tmp_path):
    source = "#define _GNU_SOURCE\n#include <unistd.h>\nint f(void) { return gettid() + getpid(); }"
    shared_library(tmp_path / "liba.so", source)
    shown = re.findall(r"GLIBC_([\d.]+)", subprocess.check_output(["readelf", "-V", tmp_path / "liba.so"], text=True))
    assert max(shown, key=number) == "2.30"
    files = {"lib/liba.so": read_elf(tmp_path / "liba.so")}
    assert not faults(files, glibc="2.30")
    (fault,) = faults(files, glibc="2.27")
    assert fault.startswith("lib/liba.so needs GLIBC_2.30, and the board has glibc 2.27\n  fix: ")
    other = "aarch64" if host_arch() == "x86_64" else "x86_64"
    assert faults(files, arch=other)[0].startswith(f"lib/liba.so is built for {host_arch()}, and the board is {other}")


@pytest.mark.parametrize(
    ("needed", "board", "complaint"),
    [
        ("GLIBCXX_3.4.9", {"glibcxx": "3.4.28"}, None),
        ("GLIBCXX_3.4.30", {"glibcxx": "3.4.28"}, "GLIBCXX_3.4.30"),
        ("CXXABI_1.3.13", {"glibcxx": "3.4.28"}, "GLIBCXX_3.4.29"),
        ("GLIBC_2.4", {"glibc": "2.31"}, None),
        ("GLIBC_ABI_DT_RELR", {"glibc": "2.35"}, "GLIBC_2.36"),
    ],
)
def test_versions_compare_as_numbers_and_by_their_release(needed, board, complaint):
    found = faults({"lib/a": Elf(host_arch(), "a", (), (), {"any": (needed,)}, ())}, **board)
    assert [fault.split()[2].rstrip(",") for fault in found] == ([complaint] if complaint else [])
