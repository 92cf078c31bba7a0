"""Gets an image running in the emulator, on the virtual chip or on a board, and connects a `Device` to it."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from build_rules.base import dotted
from build_rules.base.errors import EdgeError
from build_rules.platforms import catalog
from build_rules.platforms.devices import bench, console, ports
from build_rules.platforms.devices.channel import PATIENCE, NoAnswerError
from build_rules.platforms.devices.client import Client
from build_rules.platforms.devices.device import Device
from build_rules.platforms.devices.image import Image
from build_rules.platforms.devices.link import EmulatorLink, Link, Say
from build_rules.platforms.timing.estimate import Estimator
from build_rules.platforms.timing.meter import Meter, UnmeterableError
from build_rules.project.board import Hardware

# How long to wait for a board to say which image it holds. This allows for a reset, but not for a self-test.
_PROBE_SECONDS = 2.0
# How long to wait for the banner after flashing. This gives the user time to press the reset button.
START_SECONDS = 15.0


def check_build(reported: str, image: Image) -> None:
    if reported != image.build_id:
        raise EdgeError(
            f"the board runs build {reported}, not {image.build_id}",
            fix="reset the board and try again; check that the port is that of the board which was flashed",
        )


def connect(link: Link, image: Image, hardware: Hardware, port: str | None, patience: float = PATIENCE) -> Device:
    """Wait until the firmware, which has just been started, answers. Check that it is `image`."""
    client = _client(link, image, hardware, patience)
    try:
        greeting = client.hello(image.build_id, START_SECONDS + hardware.wiring.boot_seconds if link.baud else None)
    except EdgeError as error:
        if client.announced_build is None:
            # No model has run yet. A copied board's start-up code may drive hardware that the emulator lacks.
            cause = not_started(port or "") if isinstance(error, NoAnswerError) else error
            cause.skippable = True
            raise cause from None
        check_build(client.announced_build, image)
        raise
    check_build(greeting.build_id, image)
    return Device(client, greeting, link if isinstance(link, EmulatorLink) else None)


def not_started(port: str) -> EdgeError:
    on_a_board = "let go of BOOT and tap EN or RESET; if you have set a clock, `flash_mode` or `baud`, try without"
    fix = on_a_board if port not in ("", ports.VIRTUAL) else "check the board's start-up code"
    return EdgeError("the image is in flash, but the firmware has not started", where=port, fix=fix)


@contextmanager
def open_device(
    hardware: Hardware,
    files: Sequence[Path],
    port: str | None,
    say: Say,
    *,
    patience: float = PATIENCE,
    estimate: bool = False,
) -> Iterator[Device]:
    """Get the image among `files` running, and connect to it.

    With no port it boots in the emulator, and nothing but `files` is touched. A board or the virtual chip is flashed
    first, unless it holds the image already. A model that runs for more than `patience` seconds counts as hung.
    With `estimate`, an emulator gets a meter.
    """
    image, board = Image.among(files), hardware.board
    if port is None or port == ports.VIRTUAL:
        if port:
            say(f"flashing build {image.build_id} to the virtual chip")
            bench.write_image(image, hardware, port, say)
        flash = bench.virtual_flash(hardware) if port else bench.as_written(image, board)
        with _emulated(flash, image, hardware, port, patience, estimate) as device:
            yield device
        return

    with ports.open_port(port, hardware.baud, dtr=hardware.wiring.on_chip_usb) as link:
        client = _client(link, image, hardware, patience)
        try:
            greeting = client.hello(image.build_id, _PROBE_SECONDS)
        except EdgeError:
            greeting = None  # Silence or a crash: either way the board is flashed, which skips what is there already.
        if greeting and greeting.build_id == image.build_id:
            yield Device(client, greeting)
            return
    held = greeting.build_id if greeting else client.announced_build
    say(f"the board holds {f'build {held}' if held else 'other firmware'}; flashing build {image.build_id}")
    bench.write_image(image, hardware, port, say)
    with bench.start(hardware, port) as restarted:
        yield connect(restarted, image, hardware, port, patience)


@contextmanager
def _emulated(
    flash: bytes, image: Image, hardware: Hardware, port: str | None, patience: float, estimate: bool
) -> Iterator[Device]:
    board, meter, speed = hardware.board, None, hardware.speed if estimate else None
    processor = dotted.load(catalog.emulator(board).processor)
    why_not = "that needs Zig, and a QEMU that loads plugins; run `doit-edge setup BOARD`"
    with ExitStack() as stack:
        if speed:
            try:
                meter = Meter(image.elf, processor, code_in_flash=speed.code_in_flash)
                stack.enter_context(meter.file)
            except UnmeterableError as error:
                why_not = str(error)
        device = connect(stack.enter_context(bench.boot(flash, board, meter=meter)), image, hardware, port, patience)
        if speed and meter and meter.is_fed:
            device.estimator, device.meter = Estimator(processor, board, speed), meter
        elif speed:
            device.warnings.append(f"there is no estimate of the time: {why_not}")
        yield device


def _client(link: Link, image: Image, hardware: Hardware, patience: float) -> Client:
    return Client(link, lambda text: console.fault_in(text, image, hardware.board.toolchain), patience)
