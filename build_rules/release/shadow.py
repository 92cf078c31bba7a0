"""A copy of the project for the second build: its sources are there, and nothing that the first build made."""

import contextlib
import os
import shutil
from collections.abc import Iterable
from pathlib import Path

from build_rules.engine.step import is_outside
from build_rules.release.git import Repository
from build_rules.release.recipe import Recipe
from build_rules.tools.interpreter import TorchInterpreter


def lay_out(root: Path, recipe: Recipe, repository: Repository | None, made: Iterable[str]) -> Path:
    """Make the copy under `root`, and return the place of the project in it.

    Sources are copied, and so is what git tracks, so that `git describe --dirty` answers the same. The rest is linked,
    since dodo.py may read any of it and a data set can be large. So are inputs outside the project, each where its
    relative path leads.
    """
    project = Path.cwd()
    left_out = {project / path for path in (*made, "build", "dist")}
    copied = {project / source.path for source in recipe.sources if not (source.shipped or is_outside(source.path))}
    tracked = repository.tracked if repository else set()
    copied |= {file for file in tracked if project in file.parents and not left_out.intersection(file.parents)}
    real_folders = {folder for path in copied | left_out for folder in path.parents}

    def place(path: Path) -> Path:
        return root / path.relative_to(path.anchor)

    def visit(folder: Path) -> None:
        place(folder).mkdir(parents=True)
        for entry in folder.iterdir():
            if entry.name.startswith(".doit.db") or entry.name == "__pycache__":
                continue
            if entry in real_folders and entry.is_dir():
                visit(entry)
            elif entry in left_out:
                continue
            elif entry in copied and entry.is_file() and not (entry.is_symlink() and entry in tracked):
                shutil.copy(entry, place(entry))
            elif folder not in left_out and not left_out.intersection(folder.parents):
                _link(entry, place(entry))

    visit(project)
    # A folder's own files come after it, and so are found to be there.
    for path in sorted(_beside(recipe, repository, project)):
        if path.exists() and not os.path.lexists(place(path)):
            place(path).parent.mkdir(parents=True, exist_ok=True)
            _link(path, place(path))
    return place(project)


def _beside(recipe: Recipe, repository: Repository | None, project: Path) -> set[Path]:
    paths = {Path(path) for path in (*recipe.declared, *(each.path for each in recipe.sources)) if is_outside(path)}
    for step, _ in recipe.jobs:
        # The whole environment: Python looks for its packages beside the path that it was started by.
        pythons = [Path(tool.chosen) for tool in step.tools if isinstance(tool, TorchInterpreter)]
        paths |= {python.parent.parent for python in pythons if python.is_absolute()}
    if repository:
        above = {folder for folder in project.parents if folder.is_relative_to(repository.top)}
        paths |= {entry for folder in above for entry in folder.iterdir()}
    return paths


def _link(path: Path, place: Path) -> None:
    try:
        # A link of the project's own stays as git has it, unless it would then lead nowhere.
        inward = path.is_symlink() and path.resolve().is_relative_to(Path.cwd())
        place.symlink_to(os.readlink(path) if inward else path, target_is_directory=path.is_dir())
    except OSError:
        # Windows lets few users make links.
        with contextlib.suppress(OSError):
            if path.is_dir():
                shutil.copytree(path, place, ignore=shutil.ignore_patterns(".git", "site-packages"))
            else:
                shutil.copy(path, place)
