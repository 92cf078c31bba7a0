"""Reads the project in the current folder."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from msgspec import Struct

from build_rules.base.errors import EdgeError
from build_rules.project.document import Document
from build_rules.project.linux import LinuxTarget
from build_rules.project.model import Model, Target
from build_rules.project.models import files_in, load_models, name_fault
from build_rules.project.targets import load_target


class Project(Struct, frozen=True):
    models: tuple[Model, ...]
    targets: tuple[Target | LinuxTarget, ...]
    refused: Mapping[str, EdgeError] = {}  # The models that cannot be used, among those that a task could name.


def load_project(generated: Iterable[Path] = ()) -> Project:
    """`generated` are the files that the user's steps will write, which count as models before they exist."""
    models = load_models(generated)
    files = [path for path in files_in("targets") if path.suffix.lower() == ".toml"]
    return Project(
        models=tuple(model for model in models.values() if isinstance(model, Model)),
        targets=tuple(load_target(Document(path), models) for path in files),
        refused={name: each for name, each in models.items() if isinstance(each, EdgeError) and not name_fault(name)},
    )
