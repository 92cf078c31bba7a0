"""Lists the libraries in a firmware, from its linker map, its bundle's manifest and its SDK's record."""

import os
import re
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path

import msgspec
from msgspec import Struct

from build_rules.base.text import read_output
from build_rules.deliver.release.pins import managed_version
from build_rules.deliver.sdks.linked import Linked
from build_rules.engine.files import sha256
from build_rules.tools import process

# GNU ld and LLD both write a linked member of an archive as ARCHIVE(MEMBER).
_ARCHIVE = re.compile(r"([^\s()]+\.a)\([^()\s]+\)")
_PICOLIBC = ("picolibc", "BSD-style: see COPYING.picolibc")  # That file lists dozens of licences.
_LLVM = "Apache-2.0 WITH LLVM-exception"
# The name and licence of a library from a Debian package, by the first word of the package's name.
_KNOWN = {
    "gcc": ("libgcc", "GPL-3.0-or-later WITH GCC-exception-3.1"),
    "picolibc": _PICOLIBC,
}
# For each archive that Zig compiles, by its path in our maps: its name, its licence and its tool environment.
_MANAGED = {
    "sysroot/libc.a": (*_PICOLIBC, "picolibc"),
    "sysroot/builtins.a": ("zig-compiler-rt", "MIT", "zig"),
    "zig/libcompiler_rt.a": ("zig-compiler-rt", "MIT", "zig"),
    "zig/libc_nonshared.a": ("zig-glibc-nonshared", "LGPL-2.1-or-later, with a linking exception", "zig"),
    **{f"zig/{name}.a": (f"zig-{name}", _LLVM, "zig") for name in ("libc++", "libc++abi", "libunwind")},
}


class Library(Struct, frozen=True):
    name: str
    version: str = ""
    licence: str = ""
    sha256: str = ""
    wheel: str = ""  # "name==version", for a library that was taken from a wheel.
    package: str = ""  # The Debian package that it was taken from.
    archive: str = ""  # The archive file that the linker read.
    linked: str = "dynamically"


class _Bundle(Struct):
    libraries: tuple[Library, ...] = ()
    board_libraries: tuple[str, ...] = ()


def find(files: Mapping[str, Path]) -> list[Library]:
    """`files` are those that `firmware:T` and `image:T` wrote, by their path within the target's folder."""
    found: dict[tuple[str, str], Library] = {}
    for path, file in sorted(files.items()):
        if reader := _READERS.get(path):
            found |= {(library.name, library.archive): library for library in reader(file)}
    return list(found.values())


def _of_bundle(file: Path) -> Iterator[Library]:
    bundle = msgspec.json.decode(file.read_bytes(), type=_Bundle)
    yield from bundle.libraries
    yield from (Library(soname, linked="dynamically, to the board's own copy") for soname in bundle.board_libraries)


def _of_sdk(file: Path) -> Iterator[Library]:
    sdk = Linked.read(file.parent)
    yield Library(sdk.sdk, sdk.version, linked="statically")


def _of_map(file: Path) -> Iterator[Library]:
    """An unknown archive, such as an SDK's, gets no hash: if the build made it, its hash differs every time."""
    for archive in sorted(set(_ARCHIVE.findall(read_output(file)))):
        name = re.split(r"[/\\]", archive)[-1]
        if archive in _MANAGED:
            project, licence, environment = _MANAGED[archive]
            yield Library(project, managed_version(environment), licence, archive=name, linked="statically")
        elif owner := _owner(archive):
            package, version = owner
            project, licence = _KNOWN.get(package.partition("-")[0], (name, ""))
            yield Library(project, version, licence, sha256(archive), "", package, name, "statically")
        else:
            yield Library(name, linked="statically")


def _owner(path: str) -> tuple[str, str] | None:
    """Return the name and version of the Debian package that installed this file."""
    if not (os.path.isabs(path) and os.path.isfile(path) and shutil.which("dpkg-query")):
        return None
    code, output = process.run(["dpkg-query", "--search", os.path.realpath(path)], timeout=60)
    if code != 0 or not (owner := re.search(r"^([a-z0-9][a-z0-9+.-]+)(:\w+)?: /", output, re.M)):
        return None
    code, version = process.run(["dpkg-query", "--show", "--showformat=${Version}", owner[1] + (owner[2] or "")])
    return (owner[1], version) if code == 0 else None


_READERS = {"bundle/bundle.json": _of_bundle, "linked/sdk.json": _of_sdk, "firmware.map": _of_map}
