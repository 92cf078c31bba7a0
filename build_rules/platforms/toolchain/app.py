"""Finds and compiles the sources of a user's app and its `include` folders, for any toolchain or SDK."""

from collections.abc import Callable, Sequence
from pathlib import Path

from build_rules.base.errors import EdgeError
from build_rules.platforms.toolchain.gcc import sources_in

_WHOLE_LIBRARY = "every source under `include` is compiled: to leave out a library's tests, name its other folders"


def library_sources(app: Path, include: Sequence[Path]) -> list[Path]:
    """Return the sources under `include` that are not in `app`. Refuse folders that cannot make an app."""
    for key, folder in [("app", app), *(("include", folder) for folder in include)]:
        if folder.is_file():
            fix = "name the folder that holds it"
            raise EdgeError(f"this is a file, and `{key}` takes a folder", where=folder.as_posix(), fix=fix)
    if not (own := set(sources_in(app))):
        fix = "make `app` name a folder with a file that defines `int main(void)`"
        raise EdgeError("the app has no .c, .cc, .cpp or .S file", where=app.as_posix(), fix=fix)
    return list(dict.fromkeys(source for folder in include for source in sources_in(folder) if source not in own))


def staging_flags(folders: Sequence[Path]) -> list[str]:
    """Keep the engine's staging folders out of the debug information, which link errors and crash reports quote."""
    return [f"-ffile-prefix-map={folder.parent}/=" for folder in folders if folder.parts[:1] == ("_outside",)]


def compile_library(
    sources: Sequence[Path], compile_file: Callable[[Path, Path], list[str]]
) -> tuple[list[Path], list[str]]:
    """Compile sources for an archive, and return the objects and the warnings.

    `compile_file` takes (source, object).
    """
    members = [Path("library", f"{number}-{source.name}.o") for number, source in enumerate(sources)]
    try:
        return members, [warning for pair in zip(sources, members, strict=True) for warning in compile_file(*pair)]
    except EdgeError as error:
        details = [*error.details, _WHOLE_LIBRARY]
        raise EdgeError(error.what, where=error.where, details=details, fix=error.fix) from None
