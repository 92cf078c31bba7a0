"""The `flash` task: write the image, start it, and show what it reports."""

import time
from collections.abc import Sequence
from pathlib import Path

from build_rules.base.errors import EdgeError
from build_rules.platforms.devices import bench, connection, console, ports
from build_rules.platforms.devices.image import Image
from build_rules.platforms.devices.link import Link, Say
from build_rules.project.board import Hardware

# An app may run for ever, so only the start of its output is shown.
_APP_SECONDS = 5.0
_VECTORS_AT_FAULT = "the vector kernels are at fault"  # From firmware/apps/builtin/edge_self_test.c.
_APP_LINES = 200
_UNFINISHED_LINE = 200  # The most characters to show of a line that the app has not ended.


def flash(
    *,
    hardware: Hardware,
    files: Sequence[Path],
    own_app: bool,
    port: str | None,
    say: Say,
    by_sdk: bool = False,
    has_banner: bool = True,
) -> None:
    image = Image.among(files)
    port = ports.choose_to_flash(port, say, hardware.wiring)
    virtual = port == ports.VIRTUAL
    say(f"flashing build {image.build_id} to {'a virtual chip' if virtual else port}")
    bench.write_image(image, hardware, port, say)
    if virtual and by_sdk:
        say("written, but not booted: the emulator has no model of the peripherals that the SDK drives")
        return
    say("booting the virtual chip's flash in the emulator" if virtual else "restarting the board")
    # The built-in app prints little, so the emulator can afford to run the real UART driver, which is slow.
    with bench.start(hardware, port, exact_uart=not own_app) as link:
        if own_app or not has_banner:
            _show_app(link, image, hardware, port, say, has_banner)
        else:
            _show_self_tests(link, image, hardware, port, say)


def _show_self_tests(link: Link, image: Image, hardware: Hardware, port: str, say: Say) -> None:
    running = connection.connect(link, image, hardware, port)
    say(f"the firmware reports build {running.build_id}, CPU at {running.cpu_mhz} MHz")
    for warning in running.warnings:
        say(warning)
    verdicts = running.self_tests()
    for verdict in verdicts:
        if verdict.passed:
            say(verdict.words)
    if failures := [verdict.words for verdict in verdicts if not verdict.passed]:
        fix = "run the target's verify task: if that passes in the emulator, suspect the board's supply or clock"
        if all(_VECTORS_AT_FAULT in words for words in failures):
            fix = (
                "please report this; until then, run `doit-edge copy-board`, and add -DEDGE_PORTABLE to its model_flags"
            )
        raise EdgeError("the firmware failed its self-test", details=failures, fix=fix)


def _show_app(link: Link, image: Image, hardware: Hardware, port: str, say: Say, has_banner: bool) -> None:
    link.end_input()
    lines, shown = console.Lines(), 0
    deadline = time.monotonic() + connection.START_SECONDS + hardware.wiring.boot_seconds
    while shown < _APP_LINES and (left := deadline - time.monotonic()) > 0:
        try:
            data = link.read(left)
        except EOFError:
            break  # The app waits for input.
        for line in lines.feed(data):
            if not shown and not has_banner:
                deadline = time.monotonic() + _APP_SECONDS
            elif not shown:
                # Other output before the banner is the ROM's, and may be at another baud rate.
                if slower := console.SLOWER_FLASH.search(line):
                    say(slower[1])
                if not (banner := console.BANNER.search(line)):
                    continue
                connection.check_build(banner["build_id"], image)
                line, deadline = banner[0], time.monotonic() + _APP_SECONDS
            if fault := console.fault_in(f"{line}\n", image, hardware.board.toolchain):
                raise fault
            if shown < _APP_LINES:
                say(line)
                shown += 1
                if console.EXIT.match(line):
                    return
    if not shown:
        raise connection.not_started(port)
    if shown < _APP_LINES:
        for line in lines.flush():
            say(line[:_UNFINISHED_LINE])
    say("the app is still running; the target's monitor task shows more of its output, and sends it input")
