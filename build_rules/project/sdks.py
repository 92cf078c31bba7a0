"""The vendors' SDKs that a target can name. Shared code reads these records, and never tests an SDK's name."""

from msgspec import Struct

from build_rules.base.dotted import Dotted


class Sdk(Struct, frozen=True):
    build: Dotted  # The action of `firmware:T`.
    owns_layout: bool = False  # Whether the regions, the start-up code and the image are the SDK's, not the board's.
    names_boards: bool = False  # Whether it has its own names for boards, which a target gives in `sdk_board`.
    slowest_mhz: int = 0  # The lowest `cpu_mhz` that it can set.
    usual_mhz: int | None = None  # The CPU clock that an estimate assumes, if the target leaves that to the SDK.


SDKS = {
    # 40 MHz is for FPGAs only (ESP-IDF 5.5.1, components/esp_system/port/soc/CHIP/Kconfig.cpu).
    "esp-idf": Sdk("build_rules.deliver.sdks.esp_idf:build", owns_layout=True, slowest_mhz=80, usual_mhz=160),
    "zephyr": Sdk("build_rules.deliver.sdks.zephyr:build", owns_layout=True, names_boards=True, usual_mhz=160),
    "kendryte": Sdk("build_rules.deliver.sdks.kendryte:build"),
}


def owns_layout(sdk: str | None) -> bool:
    return sdk in SDKS and SDKS[sdk].owns_layout
