"""The libraries of a bundle: those that it carries, and those that the board must have."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from build_rules.base.errors import EdgeError, unknown
from build_rules.platforms.linux.elf import require_arch
from build_rules.platforms.linux.manifest import Library
from build_rules.platforms.linux.needs import BoardLibrary, Needs, read_needs
from build_rules.platforms.linux.runtime import Kit, Runtime
from build_rules.project.linux import Arch
from build_rules.tools import identity

USERS_OWN = "shared.libraries"  # The subfolder of a folder of objects that holds the user's shared libraries.


@dataclass(frozen=True)
class Carried:
    """A library that the bundle carries. `files` has the paths to copy from, by soname."""

    library: Library
    files: dict[str, Path]
    indirect: tuple[str, ...] = ()


def needs_of(objects: Sequence[Path]) -> Needs:
    """Combine the needs of these folders of objects."""
    parts = [read_needs(folder) for folder in objects]
    return Needs(
        runtimes=tuple(name for part in parts for name in part.runtimes),
        board_libraries=tuple(library for part in parts for library in part.board_libraries),
    )


def carried_by(objects: Sequence[Path], runtimes: Sequence[Runtime]) -> list[Carried]:
    """Return the runtimes that these folders of objects need, and the user's shared libraries in them."""
    by_name, carried = {runtime.name: runtime for runtime in runtimes}, list[Carried]()
    for name in dict.fromkeys(needs_of(objects).runtimes):
        if name not in by_name:
            raise EdgeError(unknown("runtime", name, by_name), where="needs.json")
        carried += _from_package(by_name[name])
    for file in (file for folder in objects for file in sorted((folder / USERS_OWN).glob("*"))):
        carried.append(Carried(Library(file.name, "", "NOASSERTION", (f"lib/{file.name}",)), {file.name: file}))
    names = [name for each in carried for name in each.files]
    if twice := [name for name in names if names.count(name) > 1]:
        raise EdgeError(f"the app has a {twice[0]}, and so has the runtime", fix="remove the app's copy")
    return carried


def kits_copy(library: BoardLibrary, kits: Sequence[Kit], arch: Arch) -> tuple[str, Path]:
    """Find a board's library in the vendor's kit on this machine, and return its soname and its file."""
    kit = next(kit for kit in kits if kit.name == library.kit)
    file = Path(identity.prepared[kit.name][0], kit.lib, library.soname)
    return require_arch(file, arch, fix=f"set {kit.variable} to the {arch} build of the kit").soname, file


def expected_of_board(objects: Sequence[Path], kits: Sequence[Kit], arch: Arch) -> list[str]:
    """Return the sonames of the driver libraries that these folders of objects need from the board."""
    return [kits_copy(each, kits, arch)[0] if each.kit else each.soname for each in needs_of(objects).board_libraries]


def _from_package(runtime: Runtime) -> Iterator[Carried]:
    origin = runtime.requirement, runtime.sha256
    if runtime.libraries:
        folder = Path(identity.prepared[runtime.name][0], "lib")
        name, version = runtime.component or (runtime.name, runtime.version)
        library = Library(name, version, runtime.licence, tuple(f"lib/{each}" for each in runtime.libraries), *origin)
        yield Carried(library, {soname: folder / soname for soname in runtime.libraries}, runtime.indirect)
    for each in runtime.static:
        yield Carried(Library(each.name, each.version, each.licence, (), *origin, linked="statically"), {})
