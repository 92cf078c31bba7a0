"""Flashing through an MPS3's SD card. Folders stand for the drives, and a list for the controller's port."""

from contextlib import nullcontext
from types import SimpleNamespace

import pytest

from build_rules.base.errors import EdgeError
from build_rules.platforms.cortex_m.mps3 import card
from build_rules.platforms.devices import ports, usb
from build_rules.platforms.devices.image import Image, Manifest
from build_rules.project.board import Hardware
from build_rules.project.targets import load_board

BOARD = load_board("corstone-300")
PORTS = [SimpleNamespace(device=f"COM{n}", vid=0x0403, pid=0x6011, serial_number="A", description="") for n in range(4)]


@pytest.fixture
def mount(tmp_path, monkeypatch):
    drives = []
    monkeypatch.setattr(card, "mounted", lambda: drives)

    def mount(name, design="AN547", selected="APPFILE: AN547\\an547_v3.txt ;Please select"):
        drives.append(drive := tmp_path / name)
        for folder in ("SOFTWARE", f"MB/HBI0309B/{design}"):
            (drive / folder).mkdir(parents=True)
        (drive / f"MB/HBI0309B/{design}/images.txt").write_text("Arm's")
        (drive / "MB/HBI0309B/board.txt").write_text(f"[APPLICATION NOTE]\r\n{selected}\r\n")
        return drive

    return mount


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Returns what was typed at each port."""
    typed = {}
    monkeypatch.setattr(card, "_SECONDS_FOR_A_KEY", 0)
    monkeypatch.setattr(usb, "serial_ports", lambda: PORTS)
    monkeypatch.setattr(
        ports,
        "open_port",
        lambda name, _: nullcontext(SimpleNamespace(write=typed.setdefault(name, bytearray()).extend)),
    )
    monkeypatch.delenv("DOIT_EDGE_PORT", raising=False)
    (tmp_path / "firmware.bin").write_bytes(b"image")

    def write(port=None):
        image = Image(tmp_path, Manifest(build_id="", offset=0, parts=()))
        port = ports.choose(port, print, BOARD.wiring.twin_port, BOARD.wiring.usb_vendor)
        card.write(image, Hardware(BOARD, 115_200, 1 << 19, "t.toml", ""), port, print)
        return typed

    return write


def test_the_image_is_copied_and_listed_and_the_board_is_rebooted(mount, write):
    other, ours = mount("other", "AN552"), mount("V2M-MPS3")
    assert write() == {"COM0": b"\rreboot\r"}
    write()
    assert (ours / "SOFTWARE/firmware.bin").read_bytes() == b"image"
    listed = (ours / "MB/HBI0309B/AN547/images.txt").read_bytes()
    assert b"IMAGE0ADDRESS: 0x00000000\r\nIMAGE0FILE: \\SOFTWARE\\firmware.bin\r\n" in listed
    assert (ours / "MB/HBI0309B/AN547/images.old").read_text() == "Arm's"
    assert not any((other / "SOFTWARE").iterdir())


def test_no_card_and_several_are_explained(mount, write):
    with pytest.raises(EdgeError, match=r"(?s)no mounted drive has .*AN547.*usb_on"):
        write()
    mount("first"), mount("second")
    with pytest.raises(EdgeError, match=r"(?s)several drives.*first.*second"):
        write()


@pytest.mark.parametrize("remark", [";APPFILE", "; APPFILE"])
def test_a_board_that_loads_another_design_is_left_alone(remark, mount, write):
    drive = mount("V2M-MPS3", selected=f"{remark}: AN547\\an547.txt\r\nAPPFILE: AN524\\an524.txt")
    with pytest.raises(EdgeError, match=r"(?s)not set to load the FPGA image AN547.*board\.txt"):
        write()
    assert not any((drive / "SOFTWARE").iterdir())


def test_a_port_that_is_not_the_console_is_named(mount, write):
    mount("V2M-MPS3")
    with pytest.raises(EdgeError, match="not the second of the board's four serial ports"):
        write("COM2")
