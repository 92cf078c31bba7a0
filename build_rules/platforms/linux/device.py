"""Runs a bundle where `--port` says: on a board, in a local folder, or under QEMU."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from build_rules.base.errors import EdgeError
from build_rules.platforms.devices.link import Say
from build_rules.platforms.devices.ports import VIRTUAL
from build_rules.platforms.linux.board_root import BoardRoot, prepared_root
from build_rules.platforms.linux.client import Served, serve
from build_rules.platforms.linux.launcher import Launcher, emulated, native, runs_here
from build_rules.platforms.linux.manifest import Manifest, read_manifest
from build_rules.platforms.linux.site import Site, find_site
from build_rules.project.linux import LinuxHardware


@contextmanager
def open_bundle(hardware: LinuxHardware, files: Sequence[Path], port: str | None, say: Say) -> Iterator[Served]:
    """Start a bundle's built-in program, and connect to it.

    `files[0]` is the bundle that ships. `files[-1]` runs when there is no port; it is a build for this machine if QEMU
    cannot run the first. With a port, the bundle is copied beside the `current` one, which stays in use.
    """
    if port in (None, VIRTUAL):
        manifest = read_manifest(files[-1])
        launching = emulated(files[-1], manifest, _root(hardware.sysroot, manifest))
    else:
        manifest, site = read_manifest(files[0]), find_site(port, Path(hardware.virtual))
        site.receive(files[0], manifest, say)
        launching = launcher_at(site, site.path_of(manifest), manifest, hardware.sysroot)
    with launching as launcher, serve(launcher) as served:
        if served.build_id != manifest.build_id:
            raise EdgeError(f"the program {served.place} is build {served.build_id}, not {manifest.build_id}")
        yield served


def can_run(site: Site, manifest: Manifest) -> bool:
    is_board = bool(site.login) or (runs_here(manifest.platform) and not site.virtual)
    return (
        is_board or manifest.emulator == "qemu-user" or (manifest.emulator == "host" and runs_here(manifest.platform))
    )


@contextmanager
def launcher_at(site: Site, path: str, manifest: Manifest, sysroot: str = "") -> Iterator[Launcher]:
    """Yield a launcher for the bundle at `path`.

    A local folder counts as the board if this machine can run the bundle.
    """
    if site.login:
        yield Launcher(lambda words: site.command([f"{path}/{words[0]}", *words[1:]]), "board", f"on {site.login}")
    elif runs_here(manifest.platform) and not site.virtual:
        yield native(Path(path), "board", "on this machine")
    else:
        with emulated(Path(path), manifest, _root(sysroot, manifest)) as launcher:
            yield launcher


def _root(sysroot: str, manifest: Manifest) -> BoardRoot | None:
    return BoardRoot(sysroot, manifest.platform.arch) if sysroot else prepared_root(manifest.platform.arch)
