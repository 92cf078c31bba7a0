"""A virtual chip's debug probe: a folder that takes an image as the probe's USB drive does."""

import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from build_rules.platforms.cortex_m.drive import PAGE
from build_rules.platforms.devices.image import ERASED
from build_rules.project.board import Chip

_POLL_SECONDS = 0.02


def page_of(chip: Chip) -> str:
    """Return the line of MBED.HTM that names the board."""
    return f'<meta http-equiv="refresh" content="0; url=http://mbed.org/device/?code={chip.mbed_id}0221"/>\n'


@contextmanager
def serve(page: str, flash: bytearray) -> Iterator[str]:
    """Run a probe for a chip with this flash, and yield the folder that is its drive."""
    with tempfile.TemporaryDirectory() as folder:
        drive = Path(folder, "drive")
        drive.mkdir()
        (drive / PAGE).write_text(page, encoding="ascii")
        closing, taken = threading.Event(), Path(folder, "taken.bin")
        thread = threading.Thread(target=_take, args=(drive, taken, closing), daemon=True)
        thread.start()
        try:
            yield str(drive)
        finally:
            closing.set()
            thread.join()
        # Only now is the copy sure to be complete.
        flash[:] = taken.read_bytes().ljust(len(flash), ERASED)


def _take(drive: Path, taken: Path, closing: threading.Event) -> None:
    while not closing.wait(_POLL_SECONDS):
        for file in drive.glob("*.bin"):
            with suppress(PermissionError):  # Windows does not move a file that is still being written.
                file.replace(taken)
