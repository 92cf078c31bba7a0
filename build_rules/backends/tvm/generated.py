"""Reads and describes a folder of generated code. This needs no TVM."""

from collections.abc import Mapping
from pathlib import Path

import msgspec

from build_rules.base.json_file import json_bytes
from build_rules.base.outline import OutlinedCode, read_code
from build_rules.base.signature import c_prefix

_SCHEDULES = "tuned-schedules.json"  # A C prefix has no hyphen, so this is no model's file.


def write_schedules(schedules: Mapping[str, Mapping[str, int]], folder: Path) -> None:
    """Record a tuned target's schedules, for the steps that plan its models again."""
    if schedules:
        (folder / _SCHEDULES).write_bytes(json_bytes(schedules))


def read_schedules(folder: Path) -> dict[str, dict[str, int]]:
    file = folder / _SCHEDULES
    return msgspec.json.decode(file.read_bytes(), type=dict[str, dict[str, int]]) if file.exists() else {}


def summary(layers: int, code: OutlinedCode, memory: str = "") -> str:
    memory = memory or f"arena {code.arena_bytes:,} bytes"
    text = f"{layers} layer{'' if layers == 1 else 's'}, {memory}, weights {code.weight_bytes:,} bytes"
    if removed := sum(layer.removed_macs for layer in code.layers):
        whole = removed + sum(layer.macs * layer.turns for layer in code.layers)
        text += f"; without dead filters, {removed:,} fewer multiply-accumulates ({removed / whole:.1%})"
    return text


def summary_of(name: str, folder: Path) -> str:
    code = read_code(folder / f"{c_prefix(name)}.json")
    both = f"arenas {code.arena_bytes:,} and {code.second_arena_bytes:,} bytes" if code.second_arena_bytes else ""
    return f"{name}: {summary(len(code.layers), code, both)}"
