"""Makes a backend's errors name the user's own file, and not the copy in `build/` that the backend reads."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from build_rules.base.errors import EdgeError
from build_rules.project.model import Preprocessing


@contextlib.contextmanager
def naming_users_file(copy: Path, declared: Preprocessing | None) -> Iterator[None]:
    """`declared.file` is the model's TOML file, or the model itself where it has none."""
    try:
        yield
    except EdgeError as error:
        if not error.where or Path(error.where) == copy:
            error.where = declared.file if declared else copy.as_posix()
        raise
