"""The action of `image:T` for firmware whose flash parts an SDK has made."""

import hashlib
import shutil
from pathlib import Path

from msgspec.structs import replace

from build_rules.base.errors import EdgeError
from build_rules.base.json_file import json_bytes
from build_rules.base.result import Result
from build_rules.deliver.sdks.linked import Linked
from build_rules.platforms.devices.image import ERASED, Manifest
from build_rules.platforms.toolchain.image import require_room
from build_rules.project.sizes import show_size

_ID_DIGITS = 16


def make_image(
    *, linked: Path, memory: Path, whole: Path, manifest: Path, parts: Path, flash_size: int, file: str
) -> Result:
    """Copy the parts unchanged, and also join them into one file."""
    record = Linked.read(linked)
    require_room(memory, complete=record.complete)
    start, data = record.parts[0].offset, b""
    for part in record.parts:
        if start + len(data) > part.offset:
            fix = "enlarge the partition of the part before it"
            raise EdgeError(f"{part.file} at {part.offset:#x} would overwrite the part before it", fix=fix)
        if part.offset + part.size > flash_size:
            what = f"{part.file} ends at {part.offset + part.size:#x}, beyond the {show_size(flash_size)} of flash"
            raise EdgeError(what, fix=f"if the module has more, set `flash_size` in {file}")
        data = data.ljust(part.offset - start, ERASED) + (linked / part.file).read_bytes()
        shutil.copyfile(linked / part.file, parts / part.file)
    whole.write_bytes(data)
    listed = tuple(replace(part, file=f"{parts.name}/{part.file}") for part in record.parts)
    build_id = hashlib.sha256(data).hexdigest()[:_ID_DIGITS]
    manifest.write_bytes(json_bytes(Manifest(build_id=build_id, offset=start, parts=listed)))
    return Result(", ".join(f"{part.file} {part.size:,} bytes at {part.offset:#x}" for part in record.parts))
