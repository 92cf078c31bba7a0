"""Matches the `[input]` tables of a model's TOML file with the inputs that the model has."""

from collections.abc import Mapping, Sequence
from typing import TypeVar

from build_rules.base import limits
from build_rules.base.errors import EdgeError, unknown

T = TypeVar("T")


def by_input(declared: Mapping[str, T], names: Sequence[str], file: str) -> list[T | None]:
    """Return what is declared for each input, or None. An `[input]` table without a name has the key ""."""
    if "" in declared:
        if len(names) > 1:
            tables = ", ".join(f'[input."{name}"]' for name in names)
            raise EdgeError(
                f"the model has {len(names)} inputs, so [input] is ambiguous", where=file, fix=f"use {tables}"
            )
        return [declared[""]]
    for name in declared:
        if name not in names:
            raise EdgeError(unknown("input", name, names), where=file)
    return [declared.get(name) for name in names]


def pin_shape(name: str, shape: Sequence[int | str], declared: Sequence[int] | None, file: str) -> tuple[int, ...]:
    """Return an input's fixed shape. A string in `shape` is a symbolic dimension; a symbolic batch becomes 1."""
    shown = f"[{', '.join(map(str, shape))}]"
    if declared is not None:
        pairs = zip(shape, declared, strict=False)
        if len(declared) != len(shape) or any(isinstance(own, int) and own != asked for own, asked in pairs):
            what = f'shape = {list(declared)} does not fit the input "{name}", which is {shown}'
            raise EdgeError(what, where=file, fix="correct or remove `shape`")
        limits.require_shape(declared, name, file)
        return tuple(declared)
    if any(isinstance(size, str) for size in shape[1:]):
        raise missing_shape(f'the input "{name}" has a symbolic dimension: {shown}', file)
    return tuple(size if isinstance(size, int) else 1 for size in shape)


def missing_shape(what: str, file: str) -> EdgeError:
    return EdgeError(
        what, where=file, fix=f"give every dimension as `shape = [...]` under [input] in {settings_file(file)}"
    )


def settings_file(file: str) -> str:
    """Name the file in which the user should put a model's key. `file` is its TOML file, or else the model."""
    return file if file.endswith(".toml") else "a TOML file that names this one as its `source`"
