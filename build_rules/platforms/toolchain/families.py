"""The two kinds of toolchain, behind one interface: a system's GCC with GNU ld, and Zig's Clang with LLD."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from build_rules.platforms import catalog
from build_rules.platforms.toolchain.link_messages import LinkMessages, from_gnu_ld, from_lld
from build_rules.tools import process, zig
from build_rules.tools.sysroot import Sysroot

_INCBIN = re.compile(rb'\.(?:incbin|include)\s+\\?"([^"\\]+)')


@dataclass(frozen=True)
class LinkJob:
    """What to link, and where to put it."""

    objects: Sequence[Path]
    archives: Sequence[Path]
    script: Path
    elf: Path
    map_file: Path
    flags: Sequence[str]  # The board's flags, in the compiler's syntax.


@dataclass(frozen=True)
class Gnu:
    tools: catalog.Toolchain
    links_despite_overflow = True

    def compile(self, arguments: process.Arguments, made: Path) -> tuple[int, str, list[str]]:
        """Return the exit code, the output, and the files that were read, except the toolchain's own headers."""
        # The preprocessor and the assembler each list what they read.
        rules = made.with_suffix(".cpp.d"), made.with_suffix(".as.d")
        listing: process.Arguments = ["-MMD", "-MF", rules[0], "-Xassembler", f"--MD={rules[1]}"]
        mapping = f"-fdebug-prefix-map={_working_folder()}=."
        code, output = _run(self.tools.gcc.path(), [mapping, *arguments, *listing, "-o", made])
        return code, output, [file for rule in rules for file in take_prerequisites(rule)]

    def link(self, job: LinkJob, *, despite_errors: bool = False) -> tuple[int, LinkMessages]:
        arguments: process.Arguments = [
            *job.flags,
            *self.tools.link_flags,
            *("-nostdlib", "-fno-use-linker-plugin", "-Wl,--gc-sections,-z,noexecstack"),
            *("-T", job.script, "-Xlinker", f"-Map={job.map_file}", "-o", job.elf),
            *job.objects,
            "-Wl,--start-group",
            *job.archives,
            *("-lm", "-lc", "-lgcc", "-Wl,--end-group"),
            *["-Wl,--noinhibit-exec"] * despite_errors,
        ]
        code, output = _run(self.tools.gcc.path(), arguments)
        return code, from_gnu_ld(output)

    def binutil(self, name: str, arguments: process.Arguments) -> tuple[int, str]:
        return _run(self.tools.binutil(name).path(), arguments)


@dataclass(frozen=True)
class Llvm:
    sysroot: Sysroot
    links_despite_overflow = False  # Even with --noinhibit-exec, LLD writes nothing.

    def compile(self, arguments: process.Arguments, made: Path) -> tuple[int, str, list[str]]:
        clang, rule = self.sysroot.compiler(self.sysroot.path()), made.with_suffix(".cpp.d")
        if not os.fspath(arguments[-1]).endswith((".S", ".s")):
            # Drop the assembler's -I flags: in C, Clang would search those folders for <headers> too.
            pairs = pairwise(["", *arguments])
            arguments = [word for before, word in pairs if "-Xassembler" not in (before, word)]
        quiet = ["-fno-color-diagnostics", "-Wno-unused-command-line-argument", "-fdebug-compilation-dir=."]
        code, output = zig.run([*clang, *quiet, *arguments, "-MMD", "-MF", rule, "-o", made])
        # Clang's assembler does not list the files that it reads, so look for .incbin and .include in the sources.
        read = take_prerequisites(rule) or [os.fspath(arguments[-1])]
        texts = [Path(file).read_bytes() for file in read if os.path.isfile(file)]
        return code, output, read + [os.fsdecode(name) for text in texts for name in _INCBIN.findall(text)]

    def link(self, job: LinkJob, *, despite_errors: bool = False) -> tuple[int, LinkMessages]:
        folder = self.sysroot.path()
        arguments: process.Arguments = [
            *("ld.lld", "--gc-sections", "--error-limit=0", "--threads=1"),
            *("-T", job.script, f"-Map={job.map_file}", "-o", job.elf),
            # The script matches paths by their slashes, on Windows too.
            *(file.as_posix() for file in (*job.objects, *job.archives, folder / "libc.a", folder / "builtins.a")),
            *["--no-check-sections"] * despite_errors,
        ]
        code, output = zig.run(arguments)
        if job.map_file.is_file():  # The map must not depend on where the tools are installed.
            job.map_file.write_bytes(job.map_file.read_bytes().replace(os.fsencode(folder.as_posix()), b"sysroot"))
        return code, from_lld(output.replace(folder.as_posix(), "sysroot"))

    def binutil(self, name: str, arguments: process.Arguments) -> tuple[int, str]:
        self.sysroot.path()
        return zig.run([name, *arguments])


def of(toolchain: str) -> Gnu | Llvm:
    tools = catalog.toolchain(toolchain)
    return Llvm(tools) if isinstance(tools, Sysroot) else Gnu(tools)


def _run(program: Path, arguments: process.Arguments) -> tuple[int, str]:
    """Run a GNU tool with English messages, which we parse, and a fixed __DATE__."""
    unset = ("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH")
    env = {name: value for name, value in os.environ.items() if name not in unset}
    env |= {"LC_ALL": "C", "SOURCE_DATE_EPOCH": "0", "PWD": _working_folder()}
    return process.run([program, *arguments], env=env)


def _working_folder() -> str:
    """Return a name for the working folder that -fdebug-prefix-map can remove. `as` cannot map a path that has "="."""
    return "/proc/self/cwd" if os.path.isdir("/proc/self/cwd") else os.getcwd()


def take_prerequisites(rule: Path) -> list[str]:
    """Return the files that a dependency file (.d) lists, and delete it."""
    if not rule.is_file():
        return []
    words = re.findall(r"(?:\\.|[^\s\\])+", os.fsdecode(rule.read_bytes()).partition(": ")[2], re.ASCII)
    rule.unlink()
    return [re.sub(r"\\([ \t#])|\$(\$)", r"\1\2", word) for word in words]
