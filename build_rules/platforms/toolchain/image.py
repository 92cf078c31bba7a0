"""The parts that every flasher's `pack` action shares: require a passed memory check, and write `image.json`."""

from pathlib import Path

import msgspec

from build_rules.base.errors import EdgeError
from build_rules.base.json_file import json_bytes
from build_rules.base.result import Result
from build_rules.platforms.devices.image import Manifest, Part
from build_rules.platforms.toolchain import elf_file


def require_room(memory: Path, *, complete: bool = True) -> None:
    """Refuse firmware that failed its memory check. `complete` is False if an SDK stopped because it does not fit."""
    if not complete or not msgspec.json.decode(memory.read_bytes())["ok"]:
        raise EdgeError("the firmware failed its memory check, so there is no image", where=memory.as_posix())


def describe(elf: Path, manifest: Path, parts: tuple[Part, ...]) -> Result:
    described = Manifest(build_id=elf_file.build_id(elf), offset=parts[0].offset, parts=parts)
    manifest.write_bytes(json_bytes(described))
    return Result(summary=", ".join(f"{part.file} {part.size:,} bytes at {part.offset:#x}" for part in parts))
