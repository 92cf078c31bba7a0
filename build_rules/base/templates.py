"""Configures Jinja for all generated files."""

from collections.abc import Callable
from pathlib import Path

import jinja2
from jinja2.bccache import Bucket


class _CompiledTemplates(jinja2.BytecodeCache):
    """Keeps compiled templates for the life of the process. Jinja ignores an entry whose source has changed."""

    def __init__(self) -> None:
        self._code: dict[str, bytes] = {}

    def load_bytecode(self, bucket: Bucket) -> None:
        bucket.bytecode_from_string(self._code.get(bucket.key, b""))

    def dump_bytecode(self, bucket: Bucket) -> None:
        self._code[bucket.key] = bucket.bytecode_to_string()


_COMPILED = _CompiledTemplates()


def environment(*folders: Path, **filters: Callable[..., object]) -> jinja2.Environment:
    """Make an environment in which an undefined name is an error, and a line with only a tag leaves no blank line."""
    jinja = jinja2.Environment(
        loader=jinja2.FileSystemLoader(folders),
        bytecode_cache=_COMPILED,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    jinja.filters.update(filters)
    return jinja
