"""Lists the files of `models/` and `targets/`, and checks their names."""

import re
from collections.abc import Container, Iterable
from pathlib import Path

from build_rules.base.errors import EdgeError

# doit gives these three signs a meaning. The range is how Python keeps the bytes of a name that is not UTF-8.
UNFIT_FOR_TASKS = re.compile("[=*:\udc80-\udcff]")


def files_in(folder: str, generated: Iterable[Path]) -> list[Path]:
    """List a folder, with the files that steps will write to it, and without the hidden ones of editors and macOS."""
    paths = {*Path(folder).glob("*"), *(path for path in generated if path.parent == Path(folder))}
    return sorted(path for path in paths if not path.name.startswith("."))


def is_toml(path: Path) -> bool:
    return path.suffix.lower() == ".toml"


def name_fault(name: str) -> str:
    """Say why this name cannot be part of a task's name, if it cannot."""
    if not (found := UNFIT_FOR_TASKS.search(name)):
        return ""
    return f'a name cannot hold "{found[0]}"' if found[0].isascii() else "the file's name is not UTF-8"


def refuse_generated(path: Path, generated: Container[Path]) -> None:
    """TOML files decide which steps there are, so the build would be a run behind a step that wrote one."""
    if any(each in generated for each in (path, *path.parents)):
        fix = "write it by hand, or in dodo.py before project_tasks(); a Step may write the files that it names"
        raise EdgeError("a Step writes this file, but it is read before any step runs", where=path.as_posix(), fix=fix)
