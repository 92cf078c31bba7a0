"""Real kflash, against the virtual chip."""

import hashlib
import os
import struct
import sys
import zipfile

import pytest

from build_rules.base.errors import EdgeError
from build_rules.platforms.devices import loader_port
from build_rules.platforms.devices.image import Image
from build_rules.platforms.k210 import boot_rom, kflash, virtual_chip
from build_rules.tools import process
from tests.platforms.k210.conftest import write_project

pytestmark = pytest.mark.usefixtures("quick_flashers")
slow = pytest.mark.slow


def write(project, loader=virtual_chip.Loader):
    (hardware, files), flash, said = project.built(), bytearray(b"\0" * (1 << 20)), []
    with loader_port.serve(loader, flash) as port:
        kflash.write(Image.among(files), hardware, port, said.append)
    return flash, said


def failing_to_write(answer):
    """A mock of a faulty chip. `answer` gives the status for a write to flash, or None for silence."""

    class Faulty(virtual_chip.Loader):
        def _program(self, address, data):
            return answer(lambda: super(Faulty, self)._program(address, data))

    return Faulty


@slow
def test_flash_writes_the_virtual_chip_and_boots_those_bytes(project):
    output = project.doit("flash:k", "--port", "virtual")
    assert "writing with kflash, preset dan" in output
    assert "m: self-test passed" in output
    firmware, flash = ((project / f"build/k/{name}.bin").read_bytes() for name in ("firmware", "virtual-flash"))
    assert flash.ljust(len(firmware) + 37, b"\xff") == boot_rom.with_header_and_hash(firmware)

    project.write("build/k/virtual-flash.bin", flash[:9000] + bytes([flash[9000] ^ 1]) + flash[9001:])
    assert "the image's SHA-256 is wrong" in project.fails("monitor:k", "--port", "virtual")


@slow
def test_the_image_and_its_package_are_the_same_from_any_folder(project, tmp_path):
    other = write_project(tmp_path / "else where" / "é", empty_store=True)
    other.doit("image:k", env={"TZ": "Asia/Tokyo"})
    for name in ("firmware.bin", "firmware.kfpkg", "firmware.elf"):
        assert (other / "build/k" / name).read_bytes() == (project / "build/k" / name).read_bytes()
    with zipfile.ZipFile(other / "build/k/firmware.kfpkg") as package:
        assert package.read("firmware.bin") == (other / "build/k/firmware.bin").read_bytes()


@slow
def test_a_write_that_fails_is_tried_again_at_the_roms_rate(project):
    statuses = [0xE6] * 11  # kflash gives up after so many.
    flash, said = write(project, failing_to_write(lambda program: statuses.pop() if statuses else program()))
    assert "the write failed at 1,500,000 baud" in said
    assert boot_rom.load(bytes(flash)) == (project / "build/k/firmware.bin").read_bytes()


@slow
def test_kflash_is_stopped_when_it_would_retry_for_ever(project, monkeypatch):
    monkeypatch.setattr(kflash, "_CONNECT_SECONDS", 0.5)
    with pytest.raises(EdgeError, match=r"did not finish within \d s, and was stopped"):
        write(project, failing_to_write(lambda program: 0xE7))  # Busy.


@slow
def test_a_port_on_which_nothing_answers_gets_advice_on_presets(project, quick_flashers):
    quick_flashers("time.time = lambda now=time.time: now() * 1000")  # Each wait for an answer then ends at once.

    class Deaf(virtual_chip.Loader):
        def receive(self, data):
            pass

    with pytest.raises(EdgeError, match=r"(?s)no K210 answers.*as a dan.*`preset` in targets/k.toml.*maixduino"):
        write(project, Deaf)


@slow
def test_a_port_without_reset_lines_is_not_tried_again(project):
    (hardware, files), (ours, theirs), said = project.built(), os.openpty(), []
    with pytest.raises(EdgeError, match=r"(?s)could not reach the chip.*DTR and RTS"):
        kflash.write(Image.among(files), hardware, os.ttyname(theirs), said.append)
    os.close(ours)
    os.close(theirs)
    assert len(said) == 1


@slow
def test_kflash_knows_every_preset(project):
    _, usage = process.run([sys.executable, "-m", "kflash", "--help"])
    assert set(usage.partition("-B {")[2].partition("}")[0].split(",")) == set(project.built()[0].board.presets)


def image(flags=2, firmware=b"code"):
    head = struct.pack("<BI", flags, len(firmware)) + firmware
    return head + hashlib.sha256(head).digest()


@pytest.mark.parametrize(
    ("flash", "complaint"),
    [(b"\xff" * 64, "no image"), (b"", "no image"), (image()[:-1], "SHA-256"), (image(flags=3), "encrypted")],
)
def test_the_rom_boots_only_a_whole_image(flash, complaint):
    assert boot_rom.load(image() + b"\xff" * 9) == b"code"
    with pytest.raises(EdgeError, match=complaint):
        boot_rom.load(flash)
