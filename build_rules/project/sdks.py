"""The vendors' SDKs that a target can name. Shared code reads these records, and never tests an SDK's name."""

from msgspec import Struct

from build_rules.base.dotted import Dotted


class Sdk(Struct, frozen=True):
    build: Dotted  # The action of `firmware:T`.
    owns_layout: bool = False  # Whether the regions, the start-up code and the image are the SDK's, not the board's.
    names_boards: bool = False  # Whether it has its own names for boards, which a target gives in `sdk_board`.


SDKS = {
    "esp-idf": Sdk("build_rules.deliver.sdks.esp_idf:build", owns_layout=True),
    "zephyr": Sdk("build_rules.deliver.sdks.zephyr:build", owns_layout=True, names_boards=True),
    "kendryte": Sdk("build_rules.deliver.sdks.kendryte:build"),
}


def owns_layout(sdk: str | None) -> bool:
    return sdk in SDKS and SDKS[sdk].owns_layout
