"""A firmware's image: the files that `image:T` makes."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec

from build_rules.base.errors import EdgeError

ERASED = b"\xff"


class Part(msgspec.Struct, frozen=True):
    """One file of an image. Each is flashed separately, so that an unchanged one can be skipped."""

    file: str
    offset: int
    size: int


class Manifest(msgspec.Struct, frozen=True, kw_only=True):
    """The contents of `image.json`. `offset` is the flash offset of `firmware.bin`, which holds all the parts."""

    schema: int = 1
    build_id: str
    offset: int
    parts: tuple[Part, ...]


@dataclass(frozen=True)
class Image:
    folder: Path
    manifest: Manifest

    @classmethod
    def among(cls, files: Sequence[Path]) -> "Image":
        manifest = next(file for file in files if file.name == "image.json")
        return cls(manifest.parent, msgspec.json.decode(manifest.read_bytes(), type=Manifest))

    @property
    def build_id(self) -> str:
        return self.manifest.build_id

    @property
    def elf(self) -> Path:
        return self.folder / "firmware.elf"

    def flash_contents(self) -> bytes:
        """Return a blank flash with `firmware.bin` at its offset. This omits any header that the flasher adds."""
        return ERASED * self.manifest.offset + (self.folder / "firmware.bin").read_bytes()


def cannot_boot(reason: str) -> EdgeError:
    return EdgeError(f"the chip cannot boot: {reason}", fix="flash it again")
