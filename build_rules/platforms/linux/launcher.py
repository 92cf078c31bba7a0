"""Ways to start a bundle's program: on the board, under QEMU, or natively on this machine."""

import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from build_rules.base.errors import EdgeError
from build_rules.platforms import catalog
from build_rules.platforms.linux.board_root import BoardRoot
from build_rules.platforms.linux.manifest import Manifest
from build_rules.project.linux import Platform, host_arch
from build_rules.tools import process

# The "CPU part" of /proc/cpuinfo, from Linux's arch/arm64/include/asm/cputype.h. Runtimes choose their kernels by it.
_PARTS = {
    "cortex-a35": 0xD04,
    "cortex-a53": 0xD03,
    "cortex-a55": 0xD05,
    "cortex-a57": 0xD07,
    "cortex-a72": 0xD08,
    "cortex-a73": 0xD09,
    "cortex-a76": 0xD0B,
    "neoverse-n1": 0xD0C,
}


@dataclass(frozen=True)
class Launcher:
    # Takes a program's path in the bundle and its arguments. Returns the command to run on this machine.
    command: Callable[[Sequence[str]], list[str]]
    ran_on: Literal["board", "emulator", "simulator"]
    place: str  # Where the program runs, for messages: "on pi@board", "under qemu-aarch64 ...".


def runs_here(platform: Platform) -> bool:
    return host_arch() == platform.arch


def native(bundle: Path, ran_on: Literal["board", "simulator"], place: str) -> Launcher:
    return Launcher(lambda words: [str(bundle.absolute() / words[0]), *words[1:]], ran_on, place)


@contextmanager
def emulated(bundle: Path, manifest: Manifest, root: BoardRoot | None = None) -> Iterator[Launcher]:
    """Run a bundle without its board, with the emulator that its manifest names."""
    if manifest.emulator == "qemu-user":
        with under_qemu(bundle, manifest.platform, root) as launcher:
            yield launcher
    elif manifest.emulator == "host" and runs_here(manifest.platform):
        yield native(bundle, "simulator", "on this machine, in the board's place")
    else:
        what = f'nothing here can stand in for {manifest.board} with backend "{manifest.backend}"'
        raise EdgeError(what, fix="give --port user@host:folder; or, on the board itself, --port FOLDER")


@contextmanager
def under_qemu(bundle: Path, platform: Platform, root: BoardRoot | None = None) -> Iterator[Launcher]:
    """Run under QEMU, with the sysroot's libraries or else those of this machine's cross packages."""
    qemu = str(catalog.QEMU_USER.path())
    if root:
        libraries = root.shared_libraries()
    else:
        (folder,) = {library.path().parent for library in catalog.QEMU_LIBRARIES}
        libraries = {file.name: file for file in folder.glob("*.so*")}
    cpu = platform.cpu if platform.cpu in process.run([qemu, "-cpu", "help"])[1].split() else "max"
    place = f"under qemu-aarch64, as a {cpu}" if cpu != "max" else f"under qemu-aarch64, which has no {platform.cpu}"
    with tempfile.TemporaryDirectory() as temporary:
        # QEMU looks for each absolute path here first.
        for name in ("lib", "proc"):
            Path(temporary, name).mkdir()
        for name, file in libraries.items():
            Path(temporary, "lib", name).symlink_to(file.absolute())
        Path(temporary, "lib64").symlink_to("lib")
        Path(temporary, "proc", "cpuinfo").write_text(_cpuinfo(platform))
        start = [qemu, "-cpu", cpu, "-L", temporary]
        yield Launcher(lambda words: [*start, str(bundle.absolute() / words[0]), *words[1:]], "emulator", place)


def _cpuinfo(platform: Platform) -> str:
    """Make a /proc/cpuinfo for the board's CPU.

    Before version 8.1, QEMU shows the host's, which crashes LiteRT and onnxruntime. The core count matches the host's
    /sys.
    """
    core = (
        "BogoMIPS\t: 48.00\nFeatures\t: fp asimd evtstrm crc32 cpuid\nCPU implementer\t: 0x41\nCPU architecture: 8\n"
        f"CPU variant\t: 0x0\nCPU part\t: {_PARTS.get(platform.cpu, _PARTS['cortex-a53']):#05x}\nCPU revision\t: 4\n"
    )
    return "".join(f"processor\t: {number}\n{core}\n" for number in range(os.cpu_count() or 1))
