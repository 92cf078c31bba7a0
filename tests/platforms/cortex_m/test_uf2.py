"""Flashing through a UF2 bootloader. A mock stands for the Picos, their ports and their drives."""

from contextlib import contextmanager
from types import SimpleNamespace

import pytest

from build_rules.base.errors import EdgeError
from build_rules.platforms.cortex_m import drive
from build_rules.platforms.cortex_m.uf2 import bootloader
from build_rules.platforms.devices import bench, ports, usb
from build_rules.platforms.devices.image import Image, Manifest
from build_rules.project.board import Hardware
from build_rules.project.targets import load_board

HARDWARE = Hardware(load_board("pico"), 115_200, 2 << 20, "t.toml", "")


class Bus:
    """Each board is on a numbered socket, and is either a drive or a port. A port gets a new name each time."""

    def __init__(self, folder):
        self.folder, self.ports, self.drives, self.events = folder, {}, {}, []
        self.boots = self.mounts = True

    def run(self, socket):
        self.drives.pop(socket, None)
        name = f"COM{socket}{len(self.events)}"
        self.ports[socket] = SimpleNamespace(
            device=name, vid=0x2E8A, pid=10, serial_number=None, location=str(socket), description=""
        )

    def hold_bootsel(self, socket, board_id="RPI-RP2"):
        self.ports.pop(socket, None)
        self.drives[socket] = self.folder / str(socket)
        self.drives[socket].mkdir()
        (self.drives[socket] / "INFO_UF2.TXT").write_text(f"UF2 Bootloader v3.0\nModel: RP2\nBoard-ID: {board_id}\n")

    def store(self, path, data):
        self.events.append(("written", socket := int(path.parent.name)))
        if self.boots:
            self.run(socket)
        raise EdgeError("the drive has gone")  # As it can, before the file is closed.

    @contextmanager
    def open_port(self, name, baud, dtr=False):
        (socket,) = (socket for socket, port in self.ports.items() if port.device == usb.current_name(name))
        if baud == 1200 and self.mounts:
            self.hold_bootsel(socket)
        elif baud == 2400:
            self.events.append(("restarted", socket))
            self.run(socket)
        yield socket, dtr

    def flash(self, port=None):
        (self.folder / "firmware.uf2").write_bytes(b"image")
        port = ports.choose_to_flash(port, print, HARDWARE.wiring)
        bench.write_image(Image(self.folder, Manifest(build_id="", offset=0, parts=())), HARDWARE, port, print)
        with bench.start(HARDWARE, port) as opened:
            return opened


@pytest.fixture
def bus(tmp_path, monkeypatch):
    bus = Bus(tmp_path)

    def partitions(all):
        return [SimpleNamespace(mountpoint=str(each), fstype="vfat") for each in bus.drives.values()]

    monkeypatch.delenv("DOIT_EDGE_PORT", raising=False)
    monkeypatch.setattr(drive.psutil, "disk_partitions", partitions)
    monkeypatch.setattr(bootloader, "store", bus.store)
    monkeypatch.setattr(ports, "open_port", bus.open_port)
    monkeypatch.setattr(usb, "serial_ports", lambda: list(bus.ports.values()))
    monkeypatch.setattr(usb, "os", SimpleNamespace(name="nt", path=usb.os.path))
    monkeypatch.setattr(usb, "_tracked", {})
    for module, name in ((usb, "_RECONNECT_SECONDS"), (bench, "_DISCONNECT_SECONDS"), (bootloader, "_MOUNT_SECONDS")):
        monkeypatch.setattr(module, name, 0)
    return bus


def test_a_new_board_is_found_by_its_drive(bus):
    bus.hold_bootsel(1, "RPI-RP2350"), bus.hold_bootsel(2)
    assert bus.flash() == (2, True)
    assert bus.events == [("written", 2), ("restarted", 2)]


def test_a_running_board_is_sent_to_its_bootloader_and_the_others_are_left_alone(bus):
    bus.run(2), bus.run(3)
    with pytest.raises(EdgeError, match="several serial ports"):
        bus.flash()
    bus.hold_bootsel(1)
    assert bus.flash("COM30") == (3, True)
    assert bus.events == [("written", 3), ("restarted", 3)]


def test_the_only_running_board_needs_no_button(bus):
    bus.run(1)
    assert bus.flash() == (1, True)


def test_a_new_board_is_not_passed_over_for_one_that_runs(bus):
    bus.hold_bootsel(1), bus.run(2)
    assert bus.flash() == (1, True)


def test_no_drive_and_several_are_explained(bus):
    with pytest.raises(EdgeError, match=r"(?s)no drive of the bootloader RPI-RP2.*hold BOOTSEL"):
        bus.flash()
    bus.run(1)
    bus.mounts = False
    with pytest.raises(EdgeError, match=r"(?s)no drive.*udisksctl"):
        bus.flash()
    bus.hold_bootsel(1), bus.hold_bootsel(2)
    with pytest.raises(EdgeError, match="several drives"):
        bus.flash()


def test_a_copy_that_fails_is_reported(bus):
    bus.hold_bootsel(1)
    bus.boots = False
    with pytest.raises(EdgeError, match="the drive has gone"):
        bus.flash()
