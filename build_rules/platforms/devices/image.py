"""A firmware's image: the files that `image:T` makes."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec

ERASED = b"\xff"


class Part(msgspec.Struct, frozen=True):
    """A file that is flashed by itself, so that it can be skipped when it has not changed."""

    file: str
    offset: int
    size: int


class Manifest(msgspec.Struct, frozen=True, kw_only=True):
    """`image.json`. `offset` is where `firmware.bin`, which holds all the parts, belongs in flash."""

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
        """`firmware.bin` at its offset in a blank flash. A flasher may wrap it in more."""
        return ERASED * self.manifest.offset + (self.folder / "firmware.bin").read_bytes()
