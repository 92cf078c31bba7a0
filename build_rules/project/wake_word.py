"""Reads a microWakeWord manifest, with the meaning that ESPHome gives it (esphome/components/micro_wake_word/)."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from build_rules.base import limits
from build_rules.base.errors import EdgeError
from build_rules.base.text import decode, read_text
from build_rules.engine.step import normalise
from build_rules.project.formats import MXNET_END
from build_rules.project.model import Named
from build_rules.project.schema import Share
from build_rules.project.spelling import spelt_as_on_disk

_Window = Annotated[int, Meta(ge=1, le=1000)]
_PAUSE_FRAMES = 100  # MIN_SLICES_BEFORE_DETECTION
_FIX = "correct it, or download the manifest again as a raw file"


class _Micro(Struct):
    probability_cutoff: Share
    sliding_window_average_size: _Window | None = None  # Version 1 has this, and version 2 the next two.
    sliding_window_size: _Window | None = None
    feature_step_size: Annotated[int, Meta(ge=1, le=30)] | None = None


class _File(Struct):
    type: Literal["micro"]
    version: Literal[1, 2]
    model: str
    micro: _Micro


class Manifest(Struct, frozen=True):
    model: Named
    tables: dict[str, dict[str, Any]]  # [audio] and [trigger], as a model's TOML file would have them.


def names_manifest(path: Path) -> bool:
    return path.suffix.lower() == ".json" and not path.name.endswith(MXNET_END)


def looks_like_manifest(path: Path) -> bool:
    """Tell a manifest, even a faulty one, from the other JSON files that lie beside models."""
    if not names_manifest(path) or not path.is_file() or path.stat().st_size > limits.TOML_BYTES.most:
        return False
    text = decode(path.read_bytes())
    return '"wake_word"' in text and bool(re.search('"micro"|"probability_cutoff"', text))


def read_manifest(path: Path) -> Manifest:
    where = path.as_posix()
    try:
        file = msgspec.json.decode(read_text(path, limits.TOML_BYTES), type=_File, strict=False)
    except (msgspec.DecodeError, RecursionError) as error:
        raise EdgeError(f"this is not a microWakeWord manifest: {error}", where=where, fix=_FIX) from None
    micro, is_first = file.micro, file.version == 1
    window = micro.sliding_window_average_size if is_first else micro.sliding_window_size
    step_ms = 20 if is_first else micro.feature_step_size
    if not window or not step_ms:
        keys = "sliding_window_average_size" if is_first else "sliding_window_size and feature_step_size"
        raise EdgeError(f'a manifest of version {file.version} needs {keys} under "micro"', where=where, fix=_FIX)
    if "://" in file.model or not file.model.isprintable() or not file.model.lower().endswith(".tflite"):
        fix = 'put the model beside the manifest, and give its file\'s name as "model"'
        raise EdgeError(f"the model {file.model[:200]!r} is not a local .tflite file", where=where, fix=fix)
    model = Path(normalise(spelt_as_on_disk(path.parent / file.model.replace("\\", "/"))))
    # ESPHome compares the output's bytes, each 1/256, with this integer.
    threshold = int(micro.probability_cutoff * 255) / 256
    pause = _PAUSE_FRAMES if is_first else -(-_PAUSE_FRAMES // 3)  # In runs. Version 2's models take 3 frames a run.
    return Manifest(
        Named(model, where),
        {
            "audio": {"features": "micro", "step_ms": step_ms, "scaling": "micro_speech"},
            "trigger": {"threshold": threshold, "window": window, "pause": pause},
        },
    )


def beneath(data: dict[str, Any], manifest: Manifest) -> dict[str, Any]:
    """Return a TOML file's data, with the manifest's keys wherever it has none of its own."""
    merged = dict(data)
    for name, table in manifest.tables.items():
        if isinstance(own := data.get(name, {}), dict):
            has_other_features = own.get("features", "micro") != "micro"
            merged[name] = {key: table[key] for key in table if not (has_other_features and key == "scaling")} | own
    return merged
