"""Finds the user's own modules that a model's Python file imports."""

import ast
import os
from collections.abc import Iterator
from pathlib import Path

from build_rules.base.errors import EdgeError


def package_root(file: Path) -> Path:
    """Return the folder from which a file is imported: its own, or the one above its outermost package."""
    return next((folder for folder in file.parents if not (folder / "__init__.py").is_file()), file.parent)


def module_name(file: Path) -> str:
    parts = file.relative_to(package_root(file)).with_suffix("").parts
    return ".".join(parts[:-1] if parts[-1] == "__init__" else parts)


def search_folders(file: Path) -> list[Path]:
    """Return the folders in which the file's imports are searched. For a project's file, they include the project."""
    return list(dict.fromkeys([package_root(file), file.parent, *([] if file.is_absolute() else [Path()])]))


def local_imports(file: Path) -> list[str]:
    """List the modules in the search folders that `file` imports, directly or not. They become the step's inputs."""
    folders = search_folders(file)
    found = list(dict.fromkeys([file, *_files_of(package_root(file), module_name(file).split("."))]))
    for importer in found:
        for level, parts in _imports(importer):
            for folder in list(importer.parents)[level - 1 : level] if level else folders:
                found += [each for each in _files_of(folder, parts) if each not in found]
    return [Path(os.path.relpath(each, file.parent)).as_posix() for each in found[1:]]


def _imports(file: Path) -> Iterator[tuple[int, list[str]]]:
    """Yield each import's number of leading dots and its dotted name. In `from a import b`, b may be a module too."""
    try:
        tree = ast.parse(file.read_bytes())
    except (SyntaxError, ValueError) as error:
        where = f"{file.as_posix()}:{getattr(error, 'lineno', 1)}"
        raise EdgeError(f"invalid Python: {getattr(error, 'msg', error)}", where=where) from None
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from ((0, alias.name.split(".")) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from ((node.level, [*filter(None, (node.module or "").split(".")), each.name]) for each in node.names)


def _files_of(folder: Path, parts: list[str]) -> Iterator[Path]:
    for part in parts:
        yield from filter(Path.is_file, [folder / part / "__init__.py", folder / f"{part}.py"])
        folder = folder / part
