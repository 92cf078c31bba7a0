"""A copy of the project for the second build: its sources are there, and nothing that the first build made."""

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


def lay_out(
    root: Path, recipe: Recipe, repository: Repository | None, made: Iterable[str], steps: Iterable[Step]
) -> Path:
    """Make the copy under `root`, and return the place of the project in it.

    Sources are copied, and so is what git tracks, so that `git describe --dirty` answers the same. The rest is linked,
    since dodo.py may read any of it and a data set can be large. So is what any of the `steps` names outside,
    each where its relative path leads: the project must load as a whole.
    """
    project = Path.cwd()
    top = repository.top if repository else project
    tracked = repository.tracked if repository else set()
    copied = tracked | {project / source.path for source in recipe.sources if not source.shipped}
    outputs = {project / path for path in made}
    unlinked = {project / "build", project / "dist"}
    written = {folder for path in outputs | unlinked for folder in path.parents}
    holding = {folder for path in copied for folder in path.parents}

    def place(path: Path) -> Path:
        return root / path.relative_to(path.anchor)

    def visit(folder: Path, *, linking: bool) -> None:
        place(folder).mkdir(parents=True)
        for entry in folder.iterdir():
            is_plain = not (entry.is_symlink() and entry in tracked)
            if entry in outputs or entry.name.startswith((".doit.db", "__pycache__")):
                continue
            if entry.is_dir() and (entry in written or (entry in holding and is_plain)):
                visit(entry, linking=linking and entry not in unlinked)
            elif entry in copied and entry.is_file() and is_plain:
                shutil.copy(entry, place(entry))
            elif linking and entry not in unlinked:
                _link(entry, place(entry), top)

    visit(top, linking=True)
    # A folder's own files come after it, and so are found to be there.
    for path in sorted(_named(recipe, steps)):
        if path.exists() and not path.is_relative_to(top) and not os.path.lexists(place(path)):
            place(path).parent.mkdir(parents=True, exist_ok=True)
            _link(path, place(path), top)
    return place(project)


def _named(recipe: Recipe, steps: Iterable[Step]) -> set[Path]:
    paths = {Path(source.path) for source in recipe.sources}
    for step in steps:
        paths |= set(map(Path, input_paths(step)))
        paths |= {Path(tool.folder) for tool in step.tools if isinstance(tool, BoardRoot)}
        # The whole environment: Python looks for its packages beside the path that it was started by.
        paths |= {Path(tool.chosen).parent.parent for tool in step.tools if isinstance(tool, TorchInterpreter)}
    return {path for path in paths if path.is_absolute()}


def _link(path: Path, place: Path, top: Path) -> None:
    try:
        place.symlink_to(_aim(path, top), target_is_directory=path.is_dir())
    except OSError:
        # Windows lets few users make links.
        with contextlib.suppress(OSError):
            if path.is_dir():
                shutil.copytree(path, place, ignore=shutil.ignore_patterns("site-packages"))
            else:
                shutil.copy(path, place)


def _aim(path: Path, top: Path) -> str:
    """A link of the repository stays as git has it, unless it would then lead nowhere."""
    if path.is_symlink() and path.is_relative_to(top):
        aim = os.readlink(path)
        if os.path.isabs(aim) or Path(os.path.realpath(path)).is_relative_to(top):
            return aim
    return str(path)
