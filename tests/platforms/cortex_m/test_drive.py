"""Flashing through a debug probe's drive. Folders stand for the drives."""

from types import SimpleNamespace

import pytest

from build_rules.base.errors import EdgeError
from build_rules.platforms.cortex_m import drive
from build_rules.platforms.devices import ports, usb
from build_rules.platforms.devices.image import Image, Manifest
from build_rules.project.board import Hardware
from build_rules.project.targets import load_board

BOARD = load_board("nucleo-f446re")
# As in the tests of mbed-os-tools.
PAGE = '<html><meta http-equiv="refresh" content="0; url=http://mbed.org/device/?code={}0200656A9A955A0F0CB8"/></html>'


@pytest.fixture
def mount(tmp_path, monkeypatch):
    partitions = []
    monkeypatch.setattr(drive.psutil, "disk_partitions", lambda all: partitions)

    def mount(name, board_id=None, fstype="vfat"):
        (tmp_path / name).mkdir()
        if board_id:
            (tmp_path / name / "MBED.HTM").write_text(PAGE.format(board_id))
        partitions.append(SimpleNamespace(mountpoint=str(tmp_path / name), fstype=fstype))
        return tmp_path / name

    return mount


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.setattr(drive, "_PROGRAMMING_SECONDS", 0.01)
    (tmp_path / "firmware.bin").write_bytes(b"image")

    def write():
        said, image = [], Image(tmp_path, Manifest(build_id="", offset=0, parts=()))
        drive.write(image, Hardware(BOARD, 115_200, 1 << 19, "t.toml", ""), "COM3", said.append)
        return "\n".join(said)

    return write


def test_only_the_boards_own_drive_is_written_to(mount, write):
    others = [mount("stick"), mount("other board", "0710"), mount("server", "0777", "nfs")]
    ours = mount("NOD_F446RE", "0777")
    (ours / "FAIL.TXT").write_text("An earlier failure, on a drive that the system has not read again.")
    assert "has not shown the result" in write()
    assert (ours / "firmware.bin").read_bytes() == b"image"
    assert not [file for other in others for file in other.glob("*.bin")]


def test_a_daplink_is_found_by_its_details(mount):
    details = "# DAPLink Firmware - see https://mbed.com/daplink\r\nUnique ID: 9900000031634e45\r\nHIC ID: 97969901\r\n"
    (mount("MICROBIT") / "DETAILS.TXT").write_text(details)
    assert drive.find("9900", drive.mounted()).name == "MICROBIT"


def test_no_drive_and_several_are_explained(mount, write):
    mount("other board", "0710")
    with pytest.raises(EdgeError, match=r"(?s)no drive .* 0777 is mounted.*other board belongs to .* 0710.*udisksctl"):
        write()
    mount("first", "0777"), mount("second", "0777")
    with pytest.raises(EdgeError, match=r"(?s)several drives.*first.*second.*unplug"):
        write()


def test_a_drive_that_takes_no_file_is_explained(mount, write):
    (mount("board", "0777") / "firmware.bin").mkdir()
    with pytest.raises(EdgeError, match="the image cannot be copied"):
        write()


def test_the_probes_failure_is_quoted(mount, write, monkeypatch):
    ours = mount("board", "0777")

    def remount(seconds):
        (ours / "FAIL.TXT").write_text("The interface firmware FAILED to reset/halt the target MCU\r\n")
        (ours / "firmware.bin").unlink()

    monkeypatch.setattr(drive, "time", SimpleNamespace(monotonic=lambda: 0, sleep=remount))
    with pytest.raises(EdgeError, match=r"FAIL.TXT: the debug probe could not flash the chip: The interface .* MCU"):
        write()


def test_the_st_links_port_is_found_and_a_break_restarts_the_board(monkeypatch):
    found = [SimpleNamespace(device=f"COM{vid}", vid=vid, description="") for vid in (0x10C4, 0x0483)]
    monkeypatch.setattr(usb, "serial_ports", lambda: found)
    monkeypatch.delenv("DOIT_EDGE_PORT", raising=False)
    assert ports.choose(None, print, None, BOARD.wiring.usb_vendor) == found[1].device
    assert ports.choose(None, print) == found[0].device

    seen = []
    port = SimpleNamespace(reset_input_buffer=lambda: seen.append("empty"), send_break=lambda: seen.append("break"))
    ports.SerialLink(port, "mock").restart(BOARD.wiring)
    assert seen == ["empty", "break"]
