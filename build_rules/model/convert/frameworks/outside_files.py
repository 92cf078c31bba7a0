"""Warns of files that a user's code reads but that are not inputs of the build step, so that a change goes unseen."""

import contextlib
import importlib.util
import os
import site
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

_SYSTEM = ("/dev", "/etc", "/proc", "/sys", "/usr")
_NAMES_SHOWN = 3


@contextlib.contextmanager
def warn_of_outside_files(warnings: list[str]) -> Iterator[None]:
    """Such a file is opened by an absolute path, or belongs to a package that is installed as editable."""
    opened: set[str] = set()
    watching = True

    def note(event: str, arguments: tuple[Any, ...]) -> None:
        if watching and event == "open" and isinstance(arguments[0], str | os.PathLike):
            path, _, flags = arguments
            if not flags & (os.O_WRONLY | os.O_RDWR):
                opened.add(os.path.abspath(path))

    sys.addaudithook(note)
    try:
        yield
    finally:
        watching = False  # A hook cannot be removed.
    python = [sys.prefix, sys.base_prefix, site.getusersitepackages()]
    python += [folder for folder in sys.path if folder.endswith(("site-packages", "dist-packages"))]
    roots = {Path(folder).resolve() for folder in (os.getcwd(), os.path.dirname(__file__), *python, *_SYSTEM)}
    files = {Path(_source_of(path)).resolve() for path in opened}
    outside = {file for file in files if file.is_file() and roots.isdisjoint(file.parents)}
    if names := sorted({f"{file.parent.name}/{file.name}" for file in outside}):
        more = f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else ""
        warnings.append(
            f"the model's code reads {', '.join(names[:_NAMES_SHOWN])}{more} from outside the build, so a change there"
            " will not export it again; name weights as `weights`, and a `source` that lies within its own package"
        )


def _source_of(path: str) -> str:
    try:
        return importlib.util.source_from_cache(path)
    except ValueError:
        return path
