"""What a target asks of ESP-IDF or Zephyr."""

from msgspec import Struct


class Settings(Struct, frozen=True, kw_only=True):
    sdk: str
    file: str  # The target's TOML file, which error messages name.
    folder: str  # The SDK's work folder, which is kept from one build to the next.
    app: str | None  # The application's folder. With None, the export's example is built.
    library: str  # The name of the exported library.
    chip: str
    board: str | None  # Zephyr's name for the board.
    cpu_mhz: int | None  # None leaves it to the SDK.
    flash_mode: str | None = None  # Likewise these two.
    flash_mhz: int | None = None
    flash_size: int
    psram: bool  # Whether the arenas go in PSRAM.
    octal_psram: bool = False
    chip_has_psram: bool

    @property
    def memory_choices(self) -> list[str]:
        """The Kconfig symbols to turn on for the flash and the PSRAM.

        ESP-IDF (esptool_py/Kconfig.projbuild, esp_psram/esp32s3/Kconfig.spiram) and Zephyr (Kconfig.esptool and
        Kconfig.spiram in soc/espressif/common/) name them alike.
        """
        modes = [f"ESPTOOLPY_FLASHMODE_{self.flash_mode.upper()}"] if self.flash_mode else []
        modes += ["SPIRAM_MODE_OCT"] * self.octal_psram
        return modes + [f"ESPTOOLPY_FLASHFREQ_{self.flash_mhz}M"] * bool(self.flash_mhz)
