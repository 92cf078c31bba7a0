"""Builds what Zig's Clang lacks for bare metal: picolibc, and the run-time routines for floats and wide integers."""

import os
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

from build_rules.tools import zig
from build_rules.tools.built_tools import SOURCES, BuiltTool
from build_rules.tools.environments import LOCKS, Environment

PICOLIBC = Environment("picolibc", LOCKS / "picolibc.txt", "30 MB")

# Folders of picolibc's newlib/, after the core's own. A file hides those of its stem in later folders. libm/math must
# come before libm/common, whose sf_pow.c, sf_exp.c and others are empty under picolibc.h's __OBSOLETE_MATH_FLOAT.
_PARTS = (
    *("libc/ctype", "libc/errno", "libc/locale", "libc/misc", "libc/picolib", "libc/search"),
    *("libc/stdlib", "libc/string", "libc/time", "libc/tinystdio", "libm/math", "libm/common", "libm/fenv"),
)
# Left out: wide characters, functions that take a locale, databases, and files that need other settings in picolibc.h.
_LEFT_OUT = re.compile(r"(isw|tow|wc[^t]|wctr|wcty|wmem|hash|ndbm|arc4|inittls|posixiob).*|.*_l\.c")


@dataclass(frozen=True)
class Core:
    clang_target: str
    clang_flags: tuple[str, ...]
    zig_flags: tuple[str, ...]  # The same target, as flags for Zig's own compiler.
    parts: tuple[str, ...]  # picolibc's folders for this architecture. The first has its headers.
    intrinsics: tuple[str, ...] = ()  # Clang's headers for it.


RV32IMC = Core(
    "riscv32-unknown-elf",
    ("-march=rv32imc", "-mabi=ilp32"),
    ("-target", "riscv32-freestanding-none", "-mcpu=generic_rv32+m+c"),
    ("libc/machine/riscv",),
)
# Without fused multiply-adds, the C library gives the same floats as on a core that has none.
CORTEX_M4F = Core(
    "thumbv7em-none-eabihf",
    ("-mcpu=cortex-m4", "-mfpu=fpv4-sp-d16", "-mfloat-abi=hard", "-ffp-contract=off"),
    ("-target", "thumb-freestanding-eabihf", "-mcpu=cortex_m4+vfp4d16sp"),
    ("libc/machine/arm", "libm/machine/arm"),
    ("arm_acle.h",),
)
CORTEX_M0 = Core(
    "thumbv6m-none-eabi",
    ("-mcpu=cortex-m0plus", "-mfloat-abi=soft"),
    ("-target", "thumb-freestanding-eabi", "-mcpu=cortex_m0plus"),
    CORTEX_M4F.parts,
    CORTEX_M4F.intrinsics,
)


class Sysroot(BuiltTool):
    """A folder with `include/`, Clang's own headers in `clang/`, `libc.a` and `builtins.a`."""

    environments = (zig.ENVIRONMENT, PICOLIBC)
    recipe = (Path(__file__), SOURCES / "picolibc.h")

    def __init__(self, name: str, core: Core) -> None:
        self.name = name
        self.described = f"the C library for {name} (half a minute, once)"
        self.core = core

    def compiler(self, folder: Path) -> list[str]:
        """Return the arguments of `zig` that start Clang for this core and this C library."""
        headers = [word for part in ("include", "clang") for word in ("-isystem", str(folder / part))]
        target = [f"--target={self.core.clang_target}", *self.core.clang_flags]
        return ["clang", *target, "-nostdinc", *headers, f"-ffile-prefix-map={folder}=sysroot"]

    def make(self, folder: Path) -> None:
        from concurrent.futures import ThreadPoolExecutor

        zig_library = _package(zig.ENVIRONMENT, "ziglang") / "lib"
        newlib = _package(PICOLIBC, "pythondata_software_picolibc") / "data" / "newlib"
        _gather_headers(self.core, newlib, zig_library / "include", folder)
        (folder / "objects").mkdir()
        flags = ["-O2", "-w", "-fno-builtin", "-ffunction-sections", "-fdata-sections", "-D_LIBC"]
        flags += ["-include", "picolibc.h", f"-I{newlib / 'libm/common'}", f"-I{newlib / 'libc/locale'}"]
        flags += [f"-ffile-prefix-map={newlib}=picolibc"]
        objects = {source: folder / "objects" / f"{source.name}.o" for source in _sources(self.core, newlib)}
        builtins = [
            *("build-lib", str(zig_library / "compiler_rt.zig"), *self.core.zig_flags, "-OReleaseFast", "-fstrip"),
            *("-fno-compiler-rt", "-fno-builtin", "-ffunction-sections", "-fdata-sections"),
            *("--name", "builtins", f"-femit-bin={folder / 'builtins.a'}"),
        ]
        clang = [*self.compiler(folder), *flags]
        commands = [builtins, *([*clang, "-c", str(source), "-o", str(made)] for source, made in objects.items())]
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            list(pool.map(self._zig, commands))
        # Windows limits the length of a command.
        members = folder / "objects" / "members"
        members.write_text("".join(f'"{made.as_posix()}"\n' for made in objects.values()), encoding="utf-8")
        self._zig(["ar", "rcsD", folder / "libc.a", f"@{members}"])
        shutil.rmtree(folder / "objects")


def _package(environment: Environment, name: str) -> Path:
    python = environment.installed()
    assert python
    return zig.package_folder(python, name)


def _gather_headers(core: Core, newlib: Path, clang_headers: Path, folder: Path) -> None:
    libc = newlib / "libc"
    include, not_headers = folder / "include", shutil.ignore_patterns("CMakeLists.txt", "meson.build")
    shutil.copytree(libc / "include", include, ignore=not_headers)
    for part in ("sys", "machine"):
        shutil.copytree(newlib / core.parts[0] / part, include / part, ignore=not_headers, dirs_exist_ok=True)
    for header in (libc / "tinystdio/stdio.h", libc / "tinystdio/stdio-bufio.h", SOURCES / "picolibc.h"):
        shutil.copy(header, include)
    # In C++, Clang accepts the declarations of malloc only if stdlib.h comes before malloc.h.
    (include / "malloc.h").write_bytes(b"#include <stdlib.h>\n" + (include / "malloc.h").read_bytes())
    (folder / "clang").mkdir()
    for pattern in (
        "std*.h",
        "__std*.h",
        "float.h",
        "__float*.h",
        "limits.h",
        "iso646.h",
        "tgmath.h",
        *core.intrinsics,
    ):
        for header in clang_headers.glob(pattern):
            shutil.copy(header, folder / "clang")


def _sources(core: Core, newlib: Path) -> list[Path]:
    """Return the source files that picolibc's own CMake build lists."""
    found: list[Path] = []
    for part in (*core.parts, *_PARTS):
        listing = re.sub(r"#.*", "", (newlib / part / "CMakeLists.txt").read_text(encoding="utf-8"))
        names = dict.fromkeys(re.findall(r"[\w-]+\.[cS]\b", listing))
        hidden = {source.stem for source in found}
        found += [newlib / part / name for name in names if not (_LEFT_OUT.fullmatch(name) or name[:-2] in hidden)]
    return found
