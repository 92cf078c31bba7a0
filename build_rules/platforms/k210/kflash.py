"""Runs kflash as a separate program. It gets a time limit, because it can retry a write for ever."""

import io
import json
import sys
import zipfile
from pathlib import Path

from build_rules.base.errors import EdgeError
from build_rules.platforms.devices.image import Image
from build_rules.platforms.devices.link import Say
from build_rules.platforms.k210 import boot_rom
from build_rules.project.board import Hardware
from build_rules.tools import process

# kflash opens only serial devices. This launcher lets it open pyserial URLs too, such as the virtual chip's.
_LAUNCHER = Path(__file__).with_name("kflash_main.py")
# kflash's own examples use the first rate. The fallback is the ROM's own rate.
_BAUDS = (1_500_000, 115_200)
# Time for kflash to try four kinds of reset up to fifteen times, and then to upload its stub at the ROM's rate.
_CONNECT_SECONDS = 120.0
_SLOWEST_BYTES_PER_SECOND = 25_000  # The rate at which a slow flash chip erases and writes.

_CABLE_FIX = "try a shorter cable or another USB socket: a weak power supply can interrupt a write"


def package(firmware: bytes) -> bytes:
    """Return a .kfpkg: a zip with a list of files. It is reproducible, having no timestamp, owner or compression."""
    # kflash rewrites "address" with a regex, which needs that key on its own line and followed by a comma.
    listing = {"version": "0.1.0", "files": [{"address": 0, "bin": "firmware.bin", "sha256Prefix": True}]}
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as files:
        for name, data in {"flash-list.json": json.dumps(listing, indent=2).encode(), "firmware.bin": firmware}.items():
            member = zipfile.ZipInfo(name)
            member.create_system, member.external_attr = 3, 0o100644 << 16  # A plain file on Unix.
            files.writestr(member, data)
    return archive.getvalue()


def as_written(image: Image) -> bytes:
    return boot_rom.with_header_and_hash(image.flash_contents())


def write(image: Image, hardware: Hardware, port: str, say: Say) -> None:
    (part,), package_file = image.manifest.parts, image.folder / "firmware.kfpkg"
    preset = ["--Board", hardware.preset] if hardware.preset else []
    settings = ["--noansi", "--port", port, f"--iomode={hardware.board.chip.flash_mode}", *preset]
    say(f"writing with kflash, {f'preset {hardware.preset}' if hardware.preset else 'which tries each kind of board'}")
    for baud in _BAUDS:
        seconds = _CONNECT_SECONDS + part.size * (2 * 10 / baud + 1 / _SLOWEST_BYTES_PER_SECOND)
        # -P keeps the launcher's folder, which has a kflash.py of its own, off the module path.
        command = [sys.executable, "-P", str(_LAUNCHER), *settings, "--baudrate", str(baud), str(package_file)]
        try:
            code, output = process.run(command, timeout=seconds)
        except EdgeError:
            what = f"kflash did not finish within {seconds:.0f} s, and was stopped; the flash may be half written"
            raise EdgeError(what, where=port, fix=_CABLE_FIX) from None
        if code == 0:
            say(f"  {part.file}, {part.size:,} bytes at {part.offset:#x}: written")
            return
        if error := _explain(output, hardware, port):
            raise error
        say(f"the write failed at {baud:,} baud")
    raise EdgeError("kflash could not write the flash", where=port, details=_last_lines(output), fix=_CABLE_FIX)


def _explain(output: str, hardware: Hardware, port: str) -> EdgeError | None:
    """Explain a failure that a lower baud rate would not fix, or return None. The phrases are from kflash 1.1.6."""
    if "No valid Kendryte K210 found" in output:
        presets = ", ".join(hardware.board.presets)
        return EdgeError(
            "no K210 answers on this port",
            where=port,
            details=[f"kflash reset it as a {hardware.preset}"] if hardware.preset else [],
            fix=f"check that it is the board's port (some have two), and that `preset` in {hardware.file} suits it"
            f" ({presets}); or hold BOOT (IO16 low) and tap RESET as kflash starts",
        )
    if "Greeting Message Detected" not in output:
        fix = "close any monitor that has the port open; its bridge must have the lines DTR and RTS"
        return EdgeError("kflash could not reach the chip", where=port, details=_last_lines(output), fix=fix)
    if "Failed to initialize flash" in output:
        return EdgeError("the chip cannot reach its flash", where=port, fix="check the board's supply, and its flash")
    return None


def _last_lines(output: str) -> list[str]:
    return [line.strip() for line in output.splitlines() if line.strip() and "% " not in line][-3:]
