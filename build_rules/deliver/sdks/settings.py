"""What a target asks of ESP-IDF or Zephyr."""

from msgspec import Struct


class Settings(Struct, frozen=True, kw_only=True):
    sdk: str
    file: str  # The target's, for advice.
    folder: str  # It lasts from one build to the next.
    app: str | None  # Its folder. None stands for the export's example.
    library: str  # The export's name.
    chip: str
    board: str | None  # In Zephyr's terms.
    cpu_mhz: int | None  # None leaves it to the SDK.
    flash_size: int
    psram: bool  # Whether the arenas go there.
    chip_has_psram: bool
