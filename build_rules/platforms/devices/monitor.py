"""The `monitor` task: restart the board, show what it prints, and send it what the user types."""

import os
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from build_rules.base.errors import EdgeError
from build_rules.platforms.devices import bench, console, ports
from build_rules.platforms.devices.image import Image
from build_rules.platforms.devices.link import Link, Say
from build_rules.project.board import Hardware

_POLL_SECONDS = 0.05
# An unfinished line is shown after this long, because it may be a prompt.
_PROMPT_SECONDS = 1.0


def monitor(*, hardware: Hardware, files: Sequence[Path], port: str | None, say: Say) -> None:
    port = ports.choose(port, say, hardware.wiring.twin_port, hardware.wiring.usb_vendor)
    virtual = port == ports.VIRTUAL
    built = Image.among(files) if all(file.is_file() for file in files) else None
    running = None
    with suppress(KeyboardInterrupt), bench.start(hardware, port) as link:
        say(f"{'the virtual chip, in the emulator' if virtual else f'{port} at {hardware.baud} baud'}; Ctrl-C ends")
        threading.Thread(target=_forward_input, args=(link,), daemon=True).start()
        for line in _lines(link):
            say(line)
            if banner := console.BANNER.search(line):
                # Another build's ELF would give the wrong names to a fault's addresses.
                running = built if built and built.build_id == banner["build_id"] else None
            fault = console.fault_in(f"{line}\n", running, hardware.board.toolchain)
            # The user can reset a real board, so keep listening to it. A virtual chip has halted permanently.
            if virtual and fault:
                raise fault
            if virtual and console.EXIT.match(line):
                return
            if fault:
                say(str(fault))


def _lines(link: Link) -> Iterator[str]:
    lines, line_began = console.Lines(), time.monotonic()
    with suppress(EOFError):
        while True:
            was_within_line = lines.within_line
            ended = lines.feed(link.read(_POLL_SECONDS))
            if ended or not was_within_line:
                line_began = time.monotonic()
            yield from lines.flush() if time.monotonic() - line_began > _PROMPT_SECONDS and not ended else ended
    yield from lines.flush()


def _forward_input(link: Link) -> None:
    """Send the user's input to the board. This has its own thread, since it blocks if the firmware reads nothing."""
    # Python cannot exit while a thread is reading sys.stdin, so use os.read. The link may be closed at any time.
    with suppress(OSError, ValueError, EdgeError):
        while data := os.read(0, 64):
            link.write(data)
    with suppress(OSError, ValueError):
        link.end_input()
