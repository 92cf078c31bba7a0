"""A target's `sysroot`: a copy of the board's root folder. Steps take it as a tool, because it is too large to copy."""

import hashlib
import os
import re
from collections.abc import Callable
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from build_rules.base.errors import EdgeError, unknown
from build_rules.project.linux import Arch, Platform
from build_rules.tools import identity

NAME = "sysroot"
_COPY = "copy the board's /lib, /usr/lib and /usr/include into it: docs/linux.md has the command"
_MOST_LINKS = 40  # Linux follows at most this many symbolic links in a row.


class BoardRoot(Struct, frozen=True):
    folder: str
    arch: Arch
    origin: str = ""  # The file and line that set `sysroot`.
    libraries: tuple[str, ...] = ()  # The libraries to link, as `-l` names them.
    with_headers: bool = False  # Whether the step reads its headers too.
    name: str = NAME

    def identity(self, memory: identity.Memory) -> str:
        """Hash the names of all the shared libraries, and the contents of the files that the step reads."""
        shared = self.shared_libraries()
        if "libc.so.6" not in shared:
            raise EdgeError(f"the sysroot {self.folder} has no libc.so.6 for {self.arch}", where=self.origin, fix=_COPY)
        read = [shared[name] for name in ("libc.so.6", "libstdc++.so.6") if name in shared]
        read += map(self.library, self.libraries)
        words = [*sorted(shared), *map(memory.digest, read)]
        for folder in self.header_folders() if self.with_headers else ():
            files = sorted(file for file in folder.rglob("*") if file.is_file())
            words += [f"{file.relative_to(folder).as_posix()} {memory.digest(file)}" for file in files]
        return hashlib.sha256(os.fsencode("\n".join(words))).hexdigest()

    def prepare(self, log: Path, say: Callable[[str], None]) -> list[str]:
        return [os.path.abspath(self.folder)]

    def shared_libraries(self) -> dict[str, Path]:
        """Return the shared libraries by file name. The first of the loader's usual folders that has a name wins."""
        return {name: file for name, file in self._library_files().items() if ".so" in name}

    def library(self, name: str) -> Path:
        """Find the file for `-lNAME`. A board without the development package has only the versioned name."""
        files = self._library_files()
        versioned = sorted(file for file in files if file.startswith(f"lib{name}.so."))
        for file in (f"lib{name}.so", *versioned, f"lib{name}.a"):
            if file in files and not _is_script(files[file]):
                return files[file]
        known = {match[1] for file in files if (match := re.match(r"lib(.+?)\.(so|a$)", file))}
        fix = "install it on the board, and copy the sysroot again"
        raise EdgeError(unknown("library", name, known), where=self.origin, fix=fix)

    def header_folders(self) -> list[Path]:
        return self._folders("usr/local/include", f"usr/include/{self._triplet}", "usr/include")

    def cxx_header_folders(self) -> list[Path]:
        """Return the header folders of the newest libstdc++, if there is one."""
        found = [folder.name for folder in Path(self.folder, "usr/include/c++").glob("[0-9]*")]
        newest = max(found, key=lambda name: [int(part) for part in re.findall(r"\d+", name)], default="none")
        own, triplet = f"usr/include/c++/{newest}", self._triplet
        return self._folders(own, f"usr/include/{triplet}/c++/{newest}", f"{own}/{triplet}", f"{own}/backward")

    def platform(self, declared: Platform) -> Platform:
        """Return the declared platform, with the sysroot's versions of glibc and libstdc++."""
        from build_rules.platforms.linux.elf import number, read_elf, require_arch

        shared = self.shared_libraries()
        require_arch(shared["libc.so.6"], self.arch, fix="make `sysroot` name a copy of the board's own root folder")
        if not (glibc := re.search(rb"release version (2\.\d\d)", shared["libc.so.6"].read_bytes())):
            raise EdgeError(
                "cannot find the glibc version in this file", where=shared["libc.so.6"].as_posix(), fix=_COPY
            )
        offered = read_elf(shared["libstdc++.so.6"]).defines if "libstdc++.so.6" in shared else ()
        glibcxx = max((name for name in offered if name.startswith("GLIBCXX_3.4.")), key=number, default="3.4.0")
        return replace(declared, glibc=glibc[1].decode(), glibcxx=glibcxx.removeprefix("GLIBCXX_"))

    @property
    def _triplet(self) -> str:
        return f"{self.arch}-linux-gnu"

    def _library_files(self) -> dict[str, Path]:
        tails = (f"lib/{self._triplet}", "lib64", "lib")
        files: dict[str, Path] = {}
        for folder in self._folders(*(f"{head}{tail}" for head in ("", "usr/", "usr/local/") for tail in tails)):
            for name in os.listdir(folder):
                if name not in files and (file := self._follow(folder / name)).is_file():
                    files[name] = file
        return files

    def _folders(self, *names: str) -> list[Path]:
        folders = (self._follow(Path(self.folder, name)) for name in names)
        return [folder for folder in folders if folder.is_dir()]

    def _follow(self, path: Path) -> Path:
        """Follow symbolic links. An absolute link points into the sysroot, not into this machine's root."""
        for _ in range(_MOST_LINKS):
            if not path.is_symlink():
                break
            destination = os.readlink(path)
            path = (
                Path(self.folder, destination.lstrip("/")) if destination.startswith("/") else path.parent / destination
            )
        return path


def prepared_root(arch: Arch) -> BoardRoot | None:
    """Return the running step's sysroot, if it has one."""
    return BoardRoot(identity.prepared[NAME][0], arch) if NAME in identity.prepared else None


def real_platform(declared: Platform) -> Platform:
    root = prepared_root(declared.arch)
    return root.platform(declared) if root else declared


def _is_script(file: Path) -> bool:
    """Tell whether a library is a linker script, as libc.so is. Its paths are valid only on the board."""
    with open(file, "rb") as stream:
        return stream.read(4) not in (b"\x7fELF", b"!<ar")
