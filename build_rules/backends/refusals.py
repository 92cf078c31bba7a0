"""Makes a backend's errors name the user's own file, and not the copy in `build/` that the backend reads."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from build_rules.base.errors import EdgeError
from build_rules.project.model import Preprocessing


@contextlib.contextmanager
def naming_users_file(path: Path, declared: Preprocessing | None = None) -> Iterator[None]:
    """An error that names no file, or `path`, names `declared.file` instead. Without `declared`, it names `path`.

    `declared.file` is the model's TOML file, or the model itself where it has none.
    """
    try:
        yield
    except EdgeError as error:
        if not error.where or Path(error.where) == path:
            error.where = declared.file if declared else path.as_posix()
        raise
