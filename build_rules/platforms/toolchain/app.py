"""Finds and compiles the sources in a folder, such as a user's app, for any toolchain or SDK."""

from collections.abc import Callable, Sequence
from pathlib import Path

from build_rules.base.errors import EdgeError
from build_rules.base.result import Result
from build_rules.platforms.toolchain.gcc import sources_in

Compiler = Callable[[Path, Path], list[str]]  # Takes a source and its object file. Returns the warnings.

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


def compile_folder(compiler: Compiler, folder: Path, objects: Path, leave_out: str = "") -> tuple[str, ...]:
    """Compile the sources in a folder, except those with the name `leave_out`, and return the warnings."""
    sources = [source for source in sources_in(folder) if source.name != leave_out]
    return tuple(line for source in sources for line in compiler(source, objects / f"{source.relative_to(folder)}.o"))


def compile_with_library(
    compiler: Compiler, archive: Callable[[Path, list[Path]], None], app: Path, include: Sequence[Path], objects: Path
) -> Result:
    """Compile a user's app. The sources in its `include` folders become an archive, so only those in use are linked."""
    library = library_sources(app, include)
    warnings = list(compile_folder(compiler, app, objects))
    members = [Path("library", f"{number}-{source.name}.o") for number, source in enumerate(library)]
    try:
        for source, member in zip(library, members, strict=True):
            warnings += compiler(source, member)
    except EdgeError as error:
        error.details += (_WHOLE_LIBRARY,)
        raise
    if members:
        archive(objects / "include.a", members)
    return Result(warnings=tuple(dict.fromkeys(warnings)))
