"""Copies the project for the second build. The copy has the sources, and none of the first build's outputs."""

import contextlib
import os
import shutil
from collections.abc import Iterable
from pathlib import Path

from build_rules.deliver.release.git import Repository
from build_rules.deliver.release.recipe import Recipe
from build_rules.engine.step import Step, input_paths
from build_rules.platforms.linux.board_root import BoardRoot
from build_rules.tools.interpreter import TorchInterpreter


def make(root: Path, recipe: Recipe, repository: Repository | None, made: Iterable[str], steps: Iterable[Step]) -> Path:
    """Make the copy under `root`, and return the project's folder in it.

    Sources are copied. So are the files that git tracks, so that `git describe --dirty` gives the same answer.
    Other files get symbolic links, because dodo.py may read any of them and a data set can be large. Paths outside
    the project that any of the `steps` names get links too, so that the whole project still loads.
    """
    project = Path.cwd()
    top = repository.top if repository else project
    tracked = repository.tracked if repository else set()
    copied = tracked | {project / source.path for source in recipe.sources if not source.shipped}
    outputs = {project / path for path in made}
    unlinked = {project / "build", project / "dist"}
    written = {folder for path in outputs | unlinked for folder in path.parents}
    holding = {folder for path in copied for folder in path.parents}

    def in_copy(path: Path) -> Path:
        return root / path.relative_to(path.anchor)

    def visit(folder: Path, *, linking: bool) -> None:
        in_copy(folder).mkdir(parents=True)
        for entry in folder.iterdir():
            is_plain = not (entry.is_symlink() and entry in tracked)
            if entry in outputs or entry.name.startswith((".doit.db", "__pycache__")):
                continue
            if entry.is_dir() and (entry in written or (entry in holding and is_plain)):
                visit(entry, linking=linking and entry not in unlinked)
            elif entry in copied and entry.is_file() and is_plain:
                shutil.copy(entry, in_copy(entry))
            elif linking and entry not in unlinked:
                _link(entry, in_copy(entry), top)

    visit(top, linking=True)
    # Sorting puts a folder before its files, which then exist through the folder's link.
    for path in sorted(_named_paths(recipe, steps)):
        if path.exists() and not path.is_relative_to(top) and not os.path.lexists(in_copy(path)):
            in_copy(path).parent.mkdir(parents=True, exist_ok=True)
            _link(path, in_copy(path), top)
    return in_copy(project)


def _named_paths(recipe: Recipe, steps: Iterable[Step]) -> set[Path]:
    paths = {Path(source.path) for source in recipe.sources}
    for step in steps:
        paths |= set(map(Path, input_paths(step)))
        paths |= {Path(tool.folder) for tool in step.tools if isinstance(tool, BoardRoot)}
        # Link the whole virtual environment: Python looks for packages relative to the path that started it.
        paths |= {Path(tool.chosen).parent.parent for tool in step.tools if isinstance(tool, TorchInterpreter)}
    return {path for path in paths if path.is_absolute()}


def _link(path: Path, link: Path, top: Path) -> None:
    try:
        link.symlink_to(_link_target(path, top), target_is_directory=path.is_dir())
    except OSError:
        # Windows lets few users make links.
        with contextlib.suppress(OSError):
            if path.is_dir():
                shutil.copytree(path, link, ignore=shutil.ignore_patterns("site-packages"))
            else:
                shutil.copy(path, link)


def _link_target(path: Path, top: Path) -> str:
    """Keep the target of a symbolic link in the repository, unless the link would be broken in the copy."""
    if path.is_symlink() and path.is_relative_to(top):
        target = os.readlink(path)
        if os.path.isabs(target) or Path(os.path.realpath(path)).is_relative_to(top):
            return target
    return str(path)
