"""The real esptool, against the virtual chip and a mock board."""

import random
import subprocess
import sys
from pathlib import Path

import pytest
from msgspec.structs import replace

from build_rules.base.errors import EdgeError
from build_rules.platforms.devices import bench, connection, flash, loader_port
from build_rules.platforms.espressif import chips, esptool, virtual_chip
from tests.firmware.workshop import MIX, Probe, order

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("quick_flashers")]
TALKATIVE = '#include <stdio.h>\nint main(void) { for (int i = 0;; i++) printf("line %d\\n", i); }'


def flash_to(port, firmware, own_app=False, **changes):
    said = []
    hardware = replace(firmware.hardware, **changes)
    flash.flash(hardware=hardware, files=firmware.files, own_app=own_app, port=port, say=said.append)
    return said


def written(said):
    return {line.split(",")[0].strip() for line in said if line.endswith("written and verified")}


def test_only_the_parts_that_changed_are_written_again(workshop, tmp_path):
    chip, first, second = tmp_path / "flash.bin", workshop.standard, workshop.app("int main(void) { return 4; }")
    said = flash_to("virtual", first, virtual_flash=str(chip))
    assert written(said) == {"boot.bin", "weights.bin", "constants.bin"}
    assert said[-2:] == [f"the firmware reports build {first.image.build_id}, CPU at 40 MHz", "probe: self-test passed"]
    assert "replaces the board's bootloader" in said[1]
    assert chip.read_bytes() == first.image.flash_contents().rstrip(b"\xff")

    def written_without_booting():
        said = []
        bench.write_image(first.image, replace(first.hardware, virtual_flash=str(chip)), "virtual", said.append)
        return written(said)

    assert written_without_booting() == set()
    assert flash_to("virtual", second, own_app=True, virtual_flash=str(chip))[-1] == "edge: exit 4"
    assert written_without_booting() == {"boot.bin"}


def test_inference_on_the_virtual_chip_runs_what_esptool_wrote(other_firmware):
    with other_firmware.device("virtual") as running:
        assert running.run(0, [order(MIX), bytes(300)]).outputs[0] == Probe(seed=3).weights[:300]
    assert running.ran_on == "emulator"
    assert Probe(seed=3).weights in Path(other_firmware.hardware.virtual_flash).read_bytes()


@pytest.mark.parametrize("loader", [[], ["--no-stub"]])
def test_esptool_reads_back_what_it_wrote_to_the_virtual_chip(tmp_path, loader):
    data, chip = random.Random(6).randbytes(5000) + b"\xc0\xdb" * 50, bytearray(b"\x00" * (1 << 20))
    (tmp_path / "in.bin").write_bytes(data)
    with loader_port.serve(virtual_chip.Loader, chip) as port:
        for words in (["write-flash", "0x20000", "in.bin"], ["read-flash", "0x20000", str(len(data)), "out.bin"]):
            subprocess.run([sys.executable, "-m", "esptool", "--port", port, *loader, *words], cwd=tmp_path, check=True)
    assert (tmp_path / "out.bin").read_bytes() == data
    assert chip[0x1FFFF:0x22001] == b"\0" + data.ljust(0x2000, b"\xff") + b"\0"


def test_a_board_is_flashed_and_its_self_test_read_back(workshop, plug_in):
    board = plug_in()
    assert flash_to(board.port, workshop.standard)[-1] == "probe: self-test passed"
    assert board.flash.startswith(workshop.standard.image.flash_contents())


@pytest.fixture
def already_flashed(monkeypatch):
    """Replaces the write with a mock, for tests of what follows it. Returns the virtual chip's port."""

    def write_image(image, hardware, port, say):
        Path(hardware.virtual_flash).write_bytes(image.flash_contents())

    monkeypatch.setattr(bench, "write_image", write_image)
    return "virtual"


def test_a_failed_self_test_fails_the_task(workshop, plug_in, already_flashed):
    firmware = workshop.build([Probe(expected=b"\x01" * 300)])
    with pytest.raises(EdgeError, match=r"failed its self-test\n  probe: self-test FAILED: element 0 of output 0"):
        flash_to(plug_in(firmware.image.flash_contents()).port, firmware)


@pytest.mark.parametrize("own_app", [False, True])
def test_another_build_on_the_board_fails_the_task(workshop, other_firmware, plug_in, monkeypatch, own_app):
    """With a mock of a write that has no effect."""
    monkeypatch.setattr(bench, "write_image", lambda *_: None)
    board = plug_in(workshop.standard.image.flash_contents())
    with pytest.raises(EdgeError, match=f"the board runs build {workshop.standard.image.build_id}, not "):
        flash_to(board.port, other_firmware, own_app)


@pytest.mark.parametrize("own_app", [False, True])
def test_a_board_that_stays_silent_fails_the_task(workshop, plug_in, monkeypatch, own_app):
    monkeypatch.setattr(bench, "write_image", lambda *_: None)
    monkeypatch.setattr(connection, "START_SECONDS", 0.3)
    with pytest.raises(EdgeError, match="has not started\n  fix: let go of BOOT"):
        flash_to(plug_in().port, workshop.standard, own_app)


def test_an_app_that_never_ends_is_shown_only_at_its_start(workshop, monkeypatch, already_flashed):
    monkeypatch.setattr(flash, "_APP_SECONDS", 120)
    said = flash_to(already_flashed, workshop.app(TALKATIVE), own_app=True)
    assert said[-200:-1] == [f"line {number}" for number in range(199)]
    assert said[-1].startswith("the app is still running")


def test_a_silent_app_is_left_running_and_the_roms_noise_is_not_shown(workshop, plug_in, monkeypatch, already_flashed):
    monkeypatch.setattr(flash, "_APP_SECONDS", 0.2)
    firmware = workshop.app("int main(void) { for (;;) {} }")
    said = flash_to(plug_in(firmware.image.flash_contents()).port, firmware, own_app=True)
    assert said[-3:-1] == ["restarting the board", f"edge: build {firmware.image.build_id}, CPU at 40 MHz"]


def test_an_app_that_crashes_fails_the_task(workshop, monkeypatch, already_flashed):
    monkeypatch.setattr(flash, "_APP_SECONDS", 120)
    with pytest.raises(EdgeError, match=r"(?s)crashed: trap.*is in main \(app/main.c:1\)"):
        flash_to(already_flashed, workshop.app("int main(void) { __builtin_trap(); }"), own_app=True)


@pytest.mark.parametrize(
    ("board", "message"),
    [
        ({"registers": {chips.CHIP_MAGIC: 0x7C6}}, "the chip is an ESP32-S2, but the target is for an ESP32\n"),
        ({"registers": {chips.UART_DIVIDER: 26_000_000 // 115_200}}, "has a 26 MHz crystal"),
        ({"flash_size": 2 << 20}, r'has 2 MB of flash.*\n  fix: set flash_size = "2M" in targets/t.toml'),
    ],
)
def test_the_wrong_board_is_refused_before_anything_is_written(workshop, plug_in, board, message):
    board = plug_in(**board)
    with pytest.raises(EdgeError, match=message):
        flash_to(board.port, workshop.standard)
    assert set(board.flash) == {0xFF}


def test_an_esp32_s3_is_refused(workshop, monkeypatch):
    """A mock S3: unlike the ESP32, it answers GET_SECURITY_INFO, with chip id 9."""
    obey = virtual_chip.Loader._execute

    def obey_as_s3(loader, command, *rest):
        if command == 0x14:
            return loader._answer(command, data=bytes(12) + (9).to_bytes(4, "little") + bytes(4))
        return obey(loader, command, *rest)

    monkeypatch.setattr(virtual_chip.Loader, "_execute", obey_as_s3)
    with pytest.raises(EdgeError, match="the chip is an ESP32-S3, but the target is for an ESP32\n"):
        flash_to("virtual", workshop.standard)


def test_a_port_where_nothing_answers_gets_advice(workshop, plug_in, monkeypatch):
    monkeypatch.setenv("ESPTOOL_CONNECT_ATTEMPTS", "1")
    board = plug_in()
    board.to_host = lambda data: b""
    with pytest.raises(EdgeError, match=r"nothing answers on this port\n  fix: .*BOOT"):
        flash_to(board.port, workshop.standard)


def test_the_wrong_boot_mode_gets_advice(workshop, tmp_path, monkeypatch, quick_flashers):
    """esptool looks for the boot log only just after its reset, which a pty cannot carry. So it gets a mock port."""
    (tmp_path / "protocol_booting.py").write_text(Path(__file__).with_name("mock_booting_port.py").read_text())
    quick_flashers(f"import serial.urlhandler\nserial.urlhandler.__path__.append({str(tmp_path)!r})")
    monkeypatch.setenv("ESPTOOL_CONNECT_ATTEMPTS", "1")
    with pytest.raises(EdgeError, match="boot mode 0x13, not in download mode\n  fix: hold the board's BOOT button"):
        esptool.write(workshop.standard.image, workshop.standard.hardware, "booting://", print)
