"""Links a Linux program so that it finds its libraries wherever the bundle is put."""

import re
import shutil
from pathlib import Path

from build_rules.base.errors import ToolError
from build_rules.base.result import Result
from build_rules.platforms.linux.board_root import prepared_root, real_platform
from build_rules.platforms.linux.compiler import target_flags
from build_rules.platforms.linux.libraries import carried_by, kits_copy, needs_of
from build_rules.platforms.linux.needs import BoardLibrary
from build_rules.platforms.linux.runtime import Kit, Runtime
from build_rules.platforms.toolchain.gcc import CXX_SUFFIXES, plain_path
from build_rules.platforms.toolchain.link_messages import from_lld
from build_rules.project.linux import Platform
from build_rules.tools import identity, process, zig

_FLAGS = (
    # Strip the program: Zig's own libraries have debug information with this machine's paths. The map keeps the
    # symbols.
    *("-O2", "-s", "-Wl,--print-map"),
    "-Wl,-rpath,$ORIGIN/../lib",
    # If a library needs a newer glibc, the ELF check explains that better than the linker.
    "-Wl,--allow-shlib-undefined",
    # Keep a library even if no symbol of it is used. TensorFlow registers its Flex operators from constructors.
    "-Wl,--no-as-needed",
)
_CXX_SYMBOL = re.compile(r"std::|^operator |^__cxa_|^__gxx_|^_Unwind_|__cxxabiv1|^typeinfo |^__dynamic_cast")
_SHOWN_LINES = 20


def link(
    *,
    objects: list[Path],
    elf: Path,
    map_file: Path,
    platform: Platform,
    runtimes: list[Runtime],
    kits: list[Kit],
    libraries: list[str],
) -> Result:
    """Link the objects in these folders, the libraries that they need, and the sysroot's `libraries`."""
    root, platform = prepared_root(platform.arch), real_platform(platform)
    shared = {
        soname: file
        for each in carried_by(objects, runtimes)
        for soname, file in each.files.items()
        if soname not in each.indirect
    }
    for driver in needs_of(objects).board_libraries:
        shared[driver.soname] = kits_copy(driver, kits, platform.arch)[1] if driver.kit else _stub(driver, platform)
    made = [file for folder in objects for file in sorted(folder.rglob("*.o"))]
    archives = [file for folder in objects for file in sorted(folder.glob("*.a"))]
    if root:
        shared |= {file.name: file for file in map(root.library, libraries)}
        if root.cxx_header_folders() and any(Path(file.stem).suffix in CXX_SUFFIXES for file in made):
            shared |= {file.name: file for file in map(root.library, ("stdc++", "gcc_s"))}
    arguments: process.Arguments = [
        *target_flags(platform),
        *_FLAGS,
        *("-o", plain_path(elf)),
        *made,
        *archives,
        *(_by_bare_name(name, file) for name, file in shared.items()),
    ]

    code, output = zig.run(["cc", *arguments])
    if code != 0 and any(map(_CXX_SYMBOL.search, from_lld(output).undefined)):
        # Link as C++ only when needed: the first time, Zig takes a minute or two to build libc++.
        code, output = zig.run(["c++", "-w", *arguments])
    if code != 0:
        messages = from_lld(output)
        # Zig also prints the map, and what it says while it builds its own libraries.
        messages.errors = [line for line in output.splitlines() if "error" in line] or output.splitlines()
        raise messages.as_error(lambda name: _advice_on_undefined(name, platform))
    map_file.write_bytes(_portable_map(output).encode())
    return Result(summary=f"{elf.stat().st_size:,} bytes, for {platform.cpu} and glibc {platform.glibc}")


def _by_bare_name(name: str, file: Path) -> str:
    """Make a library available under a bare name.

    If it has no soname, the linker records the path that it was given.
    """
    try:
        Path(name).symlink_to(file.absolute())
    except OSError:  # Windows allows few users to make links.
        shutil.copyfile(file, name)
    return name


def _stub(library: BoardLibrary, platform: Platform) -> Path:
    """Make a stub to link against: it has the names of the board library's functions, and none of their code."""
    source, made = Path("empty.c"), Path(f"empty-{library.soname}")
    source.write_text("".join(f"void {name}(void) {{}}\n" for name in library.functions))
    flags = ["-O2", "-s", "-shared", "-nostdlib", f"-Wl,-soname,{library.soname}"]
    code, output = zig.run(["cc", *target_flags(platform), *flags, source, "-o", made])
    if code != 0:
        raise ToolError(f"cannot make an empty {library.soname}", details=output.splitlines()[:_SHOWN_LINES])
    return made


def _portable_map(output: str) -> str:
    """Extract the map from Zig's output, and remove the path of Zig's cache from it."""
    cache = re.escape(identity.prepared[zig.ZIG.name][1])
    rows = (
        line for line in output.splitlines() if re.match(r" *(VMA +LMA|[0-9a-f]+ +[0-9a-f]+ +[0-9a-f]+ +\d+) ", line)
    )
    return re.sub(rf"(?:\.\.[\\/])*[\\/]?{cache.lstrip('/')}[\\/]o[\\/]\w+[\\/]", "zig/", "\n".join(rows) + "\n")


def _advice_on_undefined(name: str, platform: Platform) -> str:
    supply = "put its source or its library in the app's folder, or set `sysroot` and `libraries` in the target's file"
    if "std::__1" in name:
        return "a library built with g++ uses libstdc++'s types: set `sysroot` to one that has the C++ headers"
    if "(" in name:
        return f'{supply}; if it is written in C, declare it extern "C"'
    return f"{supply}; if it belongs to the C library, glibc {platform.glibc} lacks it"
