"""The one set-up of Jinja for generated files."""

from collections.abc import Callable
from pathlib import Path

import jinja2


def environment(*folders: Path, **filters: Callable[..., object]) -> jinja2.Environment:
    """An undefined name is an error, and a line that holds only a tag leaves nothing."""
    jinja = jinja2.Environment(
        loader=jinja2.FileSystemLoader(folders),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    jinja.filters.update(filters)
    return jinja
