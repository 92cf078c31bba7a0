"""Reads from a program or shared library what the dynamic loader needs to know."""

from dataclasses import dataclass
from pathlib import Path

from elftools.common.exceptions import ELFError
from elftools.elf.dynamic import DynamicSection
from elftools.elf.elffile import ELFFile
from elftools.elf.gnuversions import GNUVerDefSection, GNUVerNeedSection

from build_rules.base.errors import EdgeError

_ARCHES = {("EM_AARCH64", 64): "aarch64", ("EM_X86_64", 64): "x86_64"}
_WEAK = 2  # VER_FLG_WEAK: the loader goes on if such a version is missing.


@dataclass(frozen=True)
class Elf:
    arch: str
    soname: str  # The file's name, if it declares no soname.
    needed: tuple[str, ...]
    rpath: tuple[str, ...]  # RUNPATH, or else RPATH.
    versions: dict[str, tuple[str, ...]]  # The symbol versions that it needs, such as GLIBC_2.34, by library.
    defines: tuple[str, ...]  # The symbol versions that it defines.


def read_elf(path: Path) -> Elf:
    try:
        with open(path, "rb") as stream:
            return _read(ELFFile(stream), path.name)
    except ELFError as error:
        fix = "replace it with the library itself; a copy may have lost a symbolic link, or been cut short"
        raise EdgeError(f"this is not an ELF file: {error}", where=path.as_posix(), fix=fix) from None


def require_arch(path: Path, arch: str, fix: str) -> Elf:
    if (elf := read_elf(path)).arch != arch:
        raise EdgeError(f"this is built for {elf.arch}, and the board is {arch}", where=path.as_posix(), fix=fix)
    return elf


def _read(file: ELFFile, name: str) -> Elf:
    tags: dict[str, list[str]] = {"soname": [], "needed": [], "rpath": [], "runpath": []}
    versions, defines = {}, []
    for section in file.iter_sections():
        if isinstance(section, DynamicSection):
            for tag in section.iter_tags():
                if (kind := str(tag["d_tag"]).removeprefix("DT_").lower()) in tags:
                    tags[kind].append(getattr(tag, kind))
        elif isinstance(section, GNUVerNeedSection):
            for library, entries in section.iter_versions():
                versions[str(library.name)] = tuple(each.name for each in entries if not each["vna_flags"] & _WEAK)
        elif isinstance(section, GNUVerDefSection):
            defines = [next(entries).name for _, entries in section.iter_versions()]
    return Elf(
        arch=_ARCHES.get((file["e_machine"], file.elfclass), f"{file.elfclass}-bit {file.get_machine_arch()}"),
        soname=next(iter(tags["soname"]), name),
        needed=tuple(tags["needed"]),
        rpath=tuple(folder for entry in tags["runpath"] or tags["rpath"] for folder in entry.split(":") if folder),
        versions=versions,
        defines=tuple(defines),
    )


def number(version: str) -> tuple[int, ...]:
    """Turn a version such as "2.34" or "GLIBC_2.34" into a sortable tuple. "GLIBC_PRIVATE" gives an empty one."""
    digits = version.rpartition("_")[2].split(".")
    return tuple(map(int, digits)) if all(map(str.isdecimal, digits)) else ()
