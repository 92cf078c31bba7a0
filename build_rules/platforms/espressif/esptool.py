"""Runs esptool. It is GPL, so it is only ever run as a program."""

import os
import re
import sys
import tempfile
from pathlib import Path

from esp_pylib.constants import ESPRESSIF_VID, USB_JTAG_SERIAL_PID

from build_rules.base.errors import EdgeError
from build_rules.platforms.devices import usb
from build_rules.platforms.devices.image import Image
from build_rules.platforms.devices.link import Say
from build_rules.platforms.espressif.chips import CHIPS, Pins
from build_rules.project.board import Chip, Hardware
from build_rules.tools import process

_MEGABYTE = 1 << 20
# Most USB bridges and cables work at the first rate. The fallback is the ROM's own rate.
_BAUDS = (460_800, 115_200)
_HOLD_BOOT = "hold the board's BOOT button ({pins.boot} low), tap EN, and keep BOOT down until the writing starts"
_SECURED_FIX = "use a board without these features, or build with an SDK and flash with the SDK's own tool"

# Each row has a pattern for one of esptool's errors (from its loader.py and cmds.py), its meaning, and the fix.
_ADVICE = (
    (
        r"This chip is (\S+?),? not (\S+?)\.",
        "the chip is an {0}, but the target is for an {1}",
        "connect an {1}, or name another `board`; the chips of the family do not run each other's firmware",
    ),
    (r"Wrong boot mode detected \((\w+)\)", "the chip started in boot mode {0}, not in download mode", _HOLD_BOOT),
    (
        r"TX path seems to be down",
        "the chip is in download mode, but receives nothing",
        "check the wire from the adapter's TX to the chip's RX ({pins.rx})",
    ),
    (
        r"No serial data received",
        "nothing answers on this port",
        f"check that it is the board's port and that the board has power; then {_HOLD_BOOT}",
    ),
    (r"Failed to connect", "the chip did not enter download mode", _HOLD_BOOT),
    (
        r"(?i)secure boot|flash encryption|secure download",
        "the chip has secure boot or flash encryption turned on, so its bootloader must not be replaced",
        _SECURED_FIX,
    ),
    (r"Could not open", "the port cannot be opened", "close any monitor that has it open, and check the cable"),
)
_CABLE_FIX = "try a shorter cable or another USB socket: a weak power supply can interrupt a write"


def pack(elf: Path, made: Path, chip: Chip, flash_size: int) -> None:
    settings = [f"--flash-mode={chip.flash_mode}", f"--flash-freq={chip.flash_mhz}m"]
    settings += ["--flash-size", f"{flash_size // _MEGABYTE}MB"]
    code, output = _run(chip, ["elf2image", *settings, "--output", made, elf])
    if code != 0:
        raise EdgeError("esptool could not make the image", details=_last_lines(output))


def write(image: Image, hardware: Hardware, port: str, say: Say) -> None:
    """Check that the chip suits the image, and then write each part that is not in its flash already."""
    chip, parts = hardware.board.chip, image.manifest.parts
    report = _query(chip, port, "flash-id")
    _check_chip(report, hardware, port)
    # esptool itself refuses only release-mode encryption and secure boot V1: see write_flash in its cmds.py.
    if features := _security_features(report, chip, port):
        raise EdgeError(
            f"the chip has {' and '.join(features)} turned on, so it could not boot this image; nothing was written",
            where=port,
            fix=_SECURED_FIX,
        )

    say(f"writing with esptool; this replaces the board's bootloader at {chip.boot_offset:#x}, and any partition table")
    files = [word for part in parts for word in (f"{part.offset:#x}", image.folder / part.file)]
    by_watchdog = _needs_watchdog_reset(chip, port)
    if by_watchdog:
        usb.track(port)
    for baud in _BAUDS:
        name = usb.current_name(port)
        settings = ["--port", name, "--baud", str(baud), *(["--after", "watchdog-reset"] if by_watchdog else [])]
        code, output = _run(chip, [*settings, "write-flash", "--skip-flashed", *files])
        if code != 0 and (error := _explain(output, chip, port)):
            raise error
        # esptool resets the chip after a failed write too.
        if by_watchdog and (new_name := usb.wait_for(port)) != name:
            say(f"the chip's USB port is now {new_name}")
        if code == 0:
            break
        say(f"the write failed at {baud:,} baud")
    else:
        raise EdgeError("esptool could not write the flash", where=port, details=_last_lines(output), fix=_CABLE_FIX)
    skipped = {int(offset, 16) for offset in re.findall(r"at (0x\w+) already in flash", " ".join(output.split()))}
    for part in parts:
        outcome = "unchanged, skipped" if part.offset in skipped else "written and verified"
        say(f"  {part.file}, {part.size:,} bytes at {part.offset:#x}: {outcome}")


def _needs_watchdog_reset(chip: Chip, port: str) -> bool:
    """Whether the port is the chip's own USB-Serial-JTAG, and the chip can be reset by its watchdog instead.

    A reset through that port does not sample the boot pin again, so a chip that was started with BOOT held stays in
    download mode. A watchdog reset does sample the pin, but it makes the port reconnect. The source is "Leaving
    Download Mode in USB-Serial/JTAG Mode" in esptool's docs/en/troubleshooting.rst.
    """
    is_supported = chip.name in CHIPS and CHIPS[chip.name].resets_by_watchdog
    return is_supported and usb.ids(port) == (ESPRESSIF_VID, USB_JTAG_SERIAL_PID)


def _query(chip: Chip, port: str, *command: str | Path) -> str:
    """Run an esptool command that only reads from the chip, and return its output. The chip stays in download mode."""
    code, output = _run(chip, ["--port", usb.current_name(port), "--after", "no-reset", "--no-stub", *command])
    if code != 0:
        raise _explain(output, chip, port) or EdgeError("esptool failed", where=port, details=_last_lines(output))
    return output


def _security_features(report: str, chip: Chip, port: str) -> list[str]:
    """Name the security features that the chip's eFuses turn on. `report` is the output of `flash-id`."""
    if chip.name not in CHIPS:  # Every ROM after the ESP32's can report them itself.
        enabled = re.findall(r"(Secure Boot|Flash Encryption): Enabled", _query(chip, port, "get-security-info"))
        return [feature.lower() for feature in enabled]
    efuses = CHIPS[chip.name].security_efuses
    first, last = min(efuse.address for efuse in efuses), max(efuse.address for efuse in efuses)
    with tempfile.TemporaryDirectory() as folder:
        dump = Path(folder, "efuses.bin")
        _query(chip, port, "dump-mem", f"{first:#x}", str(last + 4 - first), dump)
        bits = int.from_bytes(dump.read_bytes(), "little")
    revision = re.search(r"revision v(\d+)", report)
    return [
        f"{efuse.feature} (eFuse {efuse.name})"
        for efuse in efuses
        if (bits >> 8 * (efuse.address - first) & efuse.mask).bit_count() % 2
        and not (revision and int(revision[1]) < efuse.first_revision)
    ]


def _check_chip(report: str, hardware: Hardware, port: str) -> None:
    wanted = hardware.board.chip.crystal_mhz
    if (crystal := re.search(r"Crystal frequency:\s*(\d+) ?MHz", report)) and int(crystal[1]) != wanted:
        raise EdgeError(
            f"the board has a {crystal[1]} MHz crystal, and the firmware's clock and baud rate need {wanted} MHz",
            where=port,
            fix=f"use a module with a {wanted} MHz crystal",
        )
    if re.search(r"Manufacturer: (?:ff|00)\s", report):
        fix = f"check that nothing else is wired to {_pins(hardware.board.chip).flash}"
        raise EdgeError("the chip cannot reach its flash", where=port, fix=fix)
    if (size := re.search(r"Detected flash size: (\d+)MB", report)) and int(size[1]) * _MEGABYTE < hardware.flash_size:
        raise EdgeError(
            f"the board has {size[1]} MB of flash, and the target is built for {hardware.flash_size // _MEGABYTE} MB",
            where=port,
            fix=f'set flash_size = "{size[1]}M" in {hardware.file}',
        )


def _explain(output: str, chip: Chip, port: str) -> EdgeError | None:
    # Keep only the text after "error:", and undo esptool's line wrapping.
    error = " ".join(re.split(r"(?i)\berror(?: occurred)?:", output, maxsplit=1)[-1].split())
    for pattern, what, fix in _ADVICE:
        if match := re.search(pattern, error):
            advice = fix.format(*match.groups(), pins=_pins(chip))
            return EdgeError(what.format(*match.groups()), where=port, fix=advice)
    return None


def _pins(chip: Chip) -> Pins:
    return CHIPS[chip.name].pins if chip.name in CHIPS else Pins()


def _last_lines(output: str) -> list[str]:
    return [line for line in output.splitlines() if line.strip()][-6:]


def _run(chip: Chip, arguments: process.Arguments) -> tuple[int, str]:
    # These variables would make esptool change the image's header as it writes.
    env = {name: value for name, value in os.environ.items() if name not in ("ESPTOOL_FF", "ESPTOOL_FM", "ESPTOOL_FS")}
    # -P stops a file in the project, such as serial.py, from shadowing a module that esptool imports.
    command = [sys.executable, "-P", "-m", "esptool", "--chip", chip.name, *arguments]
    return process.run(command, env=env | {"NO_COLOR": "1"}, timeout=900)
