"""The real esptool, against a virtual ESP32-C3 behind a mock of its own USB port."""

import os
import select
import threading
import time
import tty
from types import SimpleNamespace

import pytest
from serial.tools import list_ports

from build_rules.base.errors import EdgeError
from build_rules.platforms.devices import bench, usb
from build_rules.platforms.espressif import chips, virtual_chip
from tests.platforms.espressif.small_image import small_image

# ESP-IDF 5.5.1, soc/esp32c3/register/soc/rtc_cntl_reg.h.
WDTCONFIG0, WDT_EN, WDTWPROTECT = 0x60008090, 1 << 31, 0x600080A8


def listed(device, serial_number, ids=(0x303A, 0x1001)):
    return SimpleNamespace(device=device, vid=ids[0], pid=ids[1], serial_number=serial_number, location="1-1")


class MockUsbChip:
    """A chip that was started with BOOT held. Only its watchdog can end download mode, and that renames its port."""

    def __init__(self, folder, ids):
        self.flash = bytearray(b"\xff" * (4 << 20))
        self.left_download_mode = False
        self.old_name, self.new_name = str(folder / "ttyACM0"), str(folder / "ttyACM2")
        self.ports = [listed(str(folder / "ttyACM1"), "another board"), listed(self.old_name, "ours", ids)]
        self.ours, self._theirs = os.openpty()
        tty.setraw(self._theirs)
        os.symlink(os.ttyname(self._theirs), self.old_name)
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._serve)
        self._thread.start()

    def _serve(self):
        loader = virtual_chip.Loader(self.flash, lambda data: os.write(self.ours, data), chips.ESP32_C3)
        while not (loader.registers.get(WDTCONFIG0, 0) & WDT_EN and loader.registers[WDTWPROTECT] == 0):
            if self._closing.is_set():
                return
            if select.select([self.ours], [], [], 0.01)[0]:
                loader.receive(os.read(self.ours, 65536))
        self.left_download_mode = True
        del self.ports[1]
        os.remove(self.old_name)
        time.sleep(0.9)  # Longer than esptool waits.
        os.symlink(os.ttyname(self._theirs), self.new_name)
        self.ports.append(listed(self.new_name, "ours"))

    def close(self):
        self._closing.set()
        self._thread.join()
        os.close(self.ours)
        os.close(self._theirs)


@pytest.fixture(autouse=True)
def _nothing_tracked(monkeypatch):
    monkeypatch.setattr(usb, "_tracked", {})


@pytest.fixture
def chip(request, tmp_path, monkeypatch):
    made = MockUsbChip(tmp_path, request.param)
    monkeypatch.setattr(list_ports, "comports", lambda: list(made.ports))
    yield made
    made.close()


@pytest.mark.slow
@pytest.mark.parametrize("chip", [(0x303A, 0x1001)], indirect=True)
def test_the_chip_leaves_download_mode_and_its_renamed_port_is_reopened(chip, tmp_path):
    (image, hardware), said = small_image(tmp_path, "esp32c3"), []
    bench.write_image(image, hardware, chip.old_name, said.append)
    assert chip.flash.startswith(image.flash_contents())
    assert chip.left_download_mode
    assert f"the chip's USB port is now {chip.new_name}" in said
    with bench.start(hardware, chip.old_name) as link:
        os.write(chip.ours, b"!")
        assert link.read(10) == b"!"


@pytest.mark.slow
@pytest.mark.parametrize("chip", [(0x10C4, 0xEA60)], indirect=True)
def test_a_chip_behind_a_bridge_is_not_reset_by_its_watchdog(chip, tmp_path, quick_flashers):
    image, hardware = small_image(tmp_path, "esp32c3")
    bench.write_image(image, hardware, chip.old_name, print)
    assert chip.flash.startswith(image.flash_contents())
    assert not chip.left_download_mode


def test_a_link_is_followed_and_another_board_is_never_taken_for_the_one_that_left(tmp_path, monkeypatch):
    device, link = tmp_path / "ttyACM0", tmp_path / "by-id"
    device.touch()
    link.symlink_to(device)
    monkeypatch.setattr(usb, "_RECONNECT_SECONDS", 0.01)
    monkeypatch.setattr(list_ports, "comports", lambda: [listed(str(device), "ours")])
    usb.track(str(link))
    assert usb.wait_for(str(link)) == str(device)
    monkeypatch.setattr(list_ports, "comports", lambda: [listed(str(device), "another board")])
    with pytest.raises(EdgeError, match="its USB port did not come back"):
        usb.wait_for(str(link))
