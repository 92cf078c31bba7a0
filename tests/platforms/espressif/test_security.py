"""The real esptool, against virtual chips whose eFuses turn security features on."""

import struct

import pytest

from build_rules.base.errors import EdgeError
from build_rules.platforms.devices import loader_port
from build_rules.platforms.espressif import chips, esptool, virtual_chip
from tests.platforms.espressif.efuses import efuse_words
from tests.platforms.espressif.small_image import small_image

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("quick_flashers")]
# The eFuses, and the bit of APB_CTRL_DATE, by which an ESP32 shows revision 3.
REVISION_3 = efuse_words("esp32", CHIP_VER_REV2=1) | {0x3FF6607C: 1 << 31}


def write(folder, name, registers, loader=virtual_chip.Loader):
    """Return the refusal, or None if the image was written."""
    (image, hardware), flash = small_image(folder, name), bytearray(b"\x5a" * (4 << 20))

    def make_loader(flash, send):
        made = loader(flash, send, {"esp32": chips.ESP32, "esp32c3": chips.ESP32_C3, "esp32s3": chips.ESP32_S3}[name])
        made.registers |= registers
        return made

    with loader_port.serve(make_loader, flash) as port:
        try:
            esptool.write(image, hardware, port, print)
        except EdgeError as error:
            assert flash.count(0x5A) == len(flash), "nothing may be written"
            return error.what
    assert flash[image.manifest.offset :].startswith((folder / "firmware.bin").read_bytes())
    return None


@pytest.mark.parametrize(
    ("name", "registers", "features"),
    [
        ("esp32", efuse_words("esp32", FLASH_CRYPT_CNT=1), "flash encryption (eFuse FLASH_CRYPT_CNT)"),
        (
            "esp32",
            REVISION_3 | efuse_words("esp32", FLASH_CRYPT_CNT=0x7F, ABS_DONE_0=1, ABS_DONE_1=1),
            "flash encryption (eFuse FLASH_CRYPT_CNT) and secure boot (eFuse ABS_DONE_0)"
            " and secure boot (eFuse ABS_DONE_1)",
        ),
        ("esp32c3", efuse_words("esp32c3", SPI_BOOT_CRYPT_CNT=7), "flash encryption (eFuse SPI_BOOT_CRYPT_CNT)"),
        (
            "esp32c3",
            efuse_words("esp32c3", SPI_BOOT_CRYPT_CNT=3, SECURE_BOOT_EN=1),
            "secure boot (eFuse SECURE_BOOT_EN)",
        ),
        (
            "esp32s3",
            efuse_words("esp32s3", SPI_BOOT_CRYPT_CNT=1, SECURE_BOOT_EN=1),
            "flash encryption (eFuse SPI_BOOT_CRYPT_CNT) and secure boot (eFuse SECURE_BOOT_EN)",
        ),
    ],
)
def test_a_secured_chip_is_refused_before_anything_is_written(tmp_path, name, registers, features):
    assert write(tmp_path, name, registers).startswith(f"the chip has {features} turned on")


def test_encryption_that_was_turned_off_again_and_an_efuse_that_the_revision_ignores_are_no_obstacle(tmp_path):
    assert write(tmp_path, "esp32", efuse_words("esp32", FLASH_CRYPT_CNT=3, ABS_DONE_1=1)) is None


def test_the_rom_is_asked_when_the_chip_has_no_record(tmp_path, monkeypatch):
    class Secured(virtual_chip.Loader):
        """A mock of a ROM that reports secure boot, and a flash_crypt_cnt of 1."""

        def _execute(self, command, *rest):
            if command == 0x14:
                return self._answer(command, data=struct.pack("<IB7xII", 1, 1, 5, 0))
            return super()._execute(command, *rest)

    monkeypatch.delitem(chips.CHIPS, "esp32c3")
    assert "has secure boot and flash encryption turned on" in write(tmp_path, "esp32c3", {}, Secured)
