"""Reads the project in the current folder."""

from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path

from msgspec import Struct

from build_rules.base.errors import EdgeError, as_edge_error
from build_rules.project.document import Document
from build_rules.project.linux import LinuxTarget
from build_rules.project.listing import UNFIT_FOR_TASKS, files_in, is_toml, name_fault, refuse_generated
from build_rules.project.model import Model
from build_rules.project.models import load_models
from build_rules.project.target import Target
from build_rules.project.targets import load_target

_RESERVED = ("models", "last-run.json")  # A target's results go to build/NAME, and these two are taken.


class RefusedTarget(Struct, frozen=True):
    error: EdgeError
    default: bool = True  # False only if its file can be read, and says so.


class Project(Struct, frozen=True):
    models: tuple[Model, ...]
    targets: tuple[Target | LinuxTarget, ...]
    refused_models: Mapping[str, EdgeError] = {}
    refused_targets: Mapping[str, RefusedTarget] = {}
    generated: frozenset[Path] = frozenset()  # What the user's steps write.


def load_project(generated: Iterable[Path] = (), *, strict: bool = True) -> Project:
    """`generated` are the files that the user's steps will write, which count as models before they exist.

    With `strict`, the first faulty TOML file raises its error. Without, its model or target is listed as refused.
    """
    written = frozenset(generated)
    models = load_models(written, strict=strict)
    files = list(filter(is_toml, files_in("targets", written)))
    names = Counter(path.stem for path in files)
    targets, refused = [], {}
    for path in files:
        document = None
        try:
            refuse_generated(path, written)
            document = Document(path)
            _check_name(document, taken=names[path.stem] > 1)
            target = load_target(document, models)
            refuse_generated(Path("firmware", "boards", target.board_name, "board.toml"), written)
            targets.append(target)
        except (EdgeError, OSError) as error:
            if strict:
                raise
            is_default = document is None or document.data.get("default") is not False
            # Even a target that no task can name needs tasks, so that a bare `doit` fails. No other name has a slash.
            refused[UNFIT_FOR_TASKS.sub("/", path.stem)] = RefusedTarget(as_edge_error(error), is_default)
    return Project(
        tuple(model for model in models.values() if isinstance(model, Model)),
        tuple(targets),
        {name: each for name, each in models.items() if isinstance(each, EdgeError) and not name_fault(name)},
        refused,
        written,
    )


def _check_name(document: Document, *, taken: bool) -> None:
    name = document.path.stem
    if fault := f'a target cannot be called "{name.lower()}"' if name.lower() in _RESERVED else name_fault(name):
        raise document.error((), fault, "rename the file")
    if taken:
        raise document.error((), f'two files define the target "{name}"', "rename one")
