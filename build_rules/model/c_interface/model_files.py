"""Writes a model's five C files. Every backend writes the same ones, and only `P.c` and the weights differ."""

import math
import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

import numpy as np

from build_rules.base.errors import EdgeError
from build_rules.base.json_file import json_bytes
from build_rules.base.signature import ModelCode, c_prefix
from build_rules.base.templates import environment
from build_rules.model.c_interface.part import NO_PART, Part

TEMPLATES = Path(__file__).with_name("templates")
C_TYPES = {
    "bool": "uint8_t",
    "float32": "float",
    **{f"{sign}int{bits}": f"{sign}int{bits}_t" for sign in ("", "u") for bits in (8, 16, 32, 64)},
}

# A model's header is on the include path. With one of these names, it would hide the real header from all C code.
_OTHER_HEADERS = (
    *("assert", "complex", "ctype", "errno", "features", "fenv", "float", "inttypes", "limits", "locale", "math"),
    *("signal", "stdarg", "stdbool", "stddef", "stdint", "stdio", "stdlib", "string", "strings", "time", "edge"),
)


def check_names(names: Iterable[str]) -> None:
    """Refuse models whose C names would clash. Names that differ only in case clash too, since macros are capitals."""
    owners = {header: f"the header {header}.h" for header in _OTHER_HEADERS}
    for name in names:
        prefix = c_prefix(name)
        if prefix.lower() in owners:
            raise EdgeError(
                f'the model "{name}" is called {prefix} in C, which clashes with {owners[prefix.lower()]}',
                fix="rename the model",
            )
        owners[prefix.lower()] = f'the model "{name}"'


def write_model(
    code: ModelCode,
    folder: Path,
    *,
    templates: Path,
    context: Mapping[str, object],
    filters: Mapping[str, Callable[..., object]] = {},
    weights: bytes,
    weight_alignment: int = 16,
    state_bytes: int = 0,
    processing: Part = NO_PART,
) -> None:
    """Write `P.h`, `P.c`, `P_weights.bin`, `P_weights.S` and `P.json`, where P is the model's C prefix.

    `P.c` comes from `model.c.j2` in the backend's `templates`, which is given `context` and `filters`.
    """
    prefix = c_prefix(code.name)
    jinja = environment(templates, TEMPLATES, **filters)
    jinja.filters.update(comment=comment, c_type=C_TYPES.get, float_literal=float_literal)
    values = {"prefix": prefix, "code": code, "processing": processing.header, **context}
    values |= {"weight_alignment": weight_alignment, "state_bytes": state_bytes}
    for template, suffix in (("model.h.j2", ".h"), ("model.c.j2", ".c"), ("weights.S.j2", "_weights.S")):
        text = jinja.get_template(template).render(values) + processing.code * (suffix == ".c")
        (folder / f"{prefix}{suffix}").write_bytes(text.encode("ascii"))
    (folder / f"{prefix}_weights.bin").write_bytes(weights)
    (folder / f"{prefix}.json").write_bytes(json_bytes(code))


def comment(text: object) -> str:
    """Return any text as one line of ASCII that is safe in a C comment. `*`, `?` and `\\` could end or extend it."""
    return re.sub(r"[^ -~]|[*?\\]", lambda match: f"<U+{ord(match[0]):04X}>", str(text))


def float_literal(value: float) -> str:
    """Return the shortest C literal that has the same float32 value."""
    if math.isnan(value):
        return "NAN"
    with np.errstate(over="ignore"):
        single = np.float32(value)
    return f"{single!s}f" if np.isfinite(single) else "INFINITY" if value > 0 else "-INFINITY"
