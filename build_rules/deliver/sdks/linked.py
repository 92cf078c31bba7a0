"""The folder `build/T/linked/`, in which an SDK's build leaves its results for the later steps."""

from pathlib import Path

import msgspec

from build_rules.platforms.devices.image import Part

RECORD = "sdk.json"


class Linked(msgspec.Struct, frozen=True, kw_only=True):
    schema: int = 1
    sdk: str
    version: str
    complete: bool  # False where the SDK stopped because the firmware does not fit.
    parts: tuple[Part, ...] = ()  # In order of offset. Their files are in the folder.
    app: str = ""  # The file of the part that is the application.
    table: str = ""  # The file of the part that is the partition table, if there is one.

    @classmethod
    def read(cls, folder: Path) -> "Linked":
        return msgspec.json.decode((folder / RECORD).read_bytes(), type=cls)
