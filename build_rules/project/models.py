"""Finds the models in `models/`, and decides which files belong to each."""

import os
from collections import defaultdict
from collections.abc import Container, Iterable
from pathlib import Path

from build_rules.base import limits
from build_rules.base.errors import EdgeError, as_edge_error
from build_rules.project.document import Document
from build_rules.project.formats import format_of, model_name
from build_rules.project.listing import files_in, is_toml, name_fault, refuse_generated
from build_rules.project.model import Model
from build_rules.project.model_file import read_bare, read_declared
from build_rules.project.wake_word import looks_like_manifest


def load_models(generated: Iterable[Path], *, strict: bool = True) -> dict[str, Model | EdgeError]:
    """Return each model by name, or the error to raise when it is used.

    `generated` are the files that steps will write. With `strict`, a faulty TOML file raises its error at once.
    """
    written = set(generated)
    files = files_in("models", written)
    declared: dict[Path, Model] = {}
    faulty: dict[str, EdgeError] = {}
    for path in filter(is_toml, files):
        try:
            refuse_generated(path, written)
            declared[path] = read_declared(Document(path), written)
        except (EdgeError, OSError) as error:
            if strict:
                raise
            faulty[path.stem] = as_edge_error(error)
    claimed = {named.path for model in declared.values() for named in (model.source, model.weights) if named}
    claimed |= {model.manifest for model in declared.values() if model.manifest}
    by_name: defaultdict[str, list[Model]] = defaultdict(list)
    taken = {path.stem for path in filter(is_toml, files)}
    for path in filter(looks_like_manifest, (each for each in files if each not in claimed and each.stem not in taken)):
        try:
            refuse_generated(path, written)
            if (model := read_bare(path)).source.path not in claimed:
                by_name[path.stem].append(model)
        except EdgeError as error:
            faulty[path.stem] = error
    # hey.json stands for hey.tflite. A model of another name stays a model of its own too.
    claimed |= {model.source.path for name, (model, *_) in by_name.items() if model.source.path.stem == name}
    for path in files:
        if path in declared:
            by_name[path.stem].append(declared[path])
        elif path not in claimed and format_of(path):
            by_name[model_name(path)].append(read_bare(path))
    # A faulty kws.toml hides kws.onnx, which would otherwise be built without its settings.
    return {name: _the_one(name, models, written) for name, models in by_name.items()} | faulty


def _the_one(name: str, models: list[Model], generated: Container[Path]) -> Model | EdgeError:
    if fault := name_fault(name):
        return EdgeError(fault, where=models[0].file, fix="rename the file")
    if len(models) > 1:
        files = " and ".join(model.file for model in models)
        return EdgeError(
            f'the model "{name}" could be {files}', fix="rename one, or name it as `source` in a TOML file"
        )
    try:
        return _within_limit(models[0], generated)
    except EdgeError as error:
        return error


def _within_limit(model: Model, generated: Container[Path] = ()) -> Model:
    """Refuse a model that is too large before it is hashed or copied, unless a step may yet replace its file."""
    for named in (model.source, model.weights, model.front_end):
        if named and named.path not in generated:
            path = named.path
            parts = [path / "saved_model.pb", *path.glob("variables/*")] if os.path.isdir(path) else [path]
            size = sum(os.path.getsize(part) for part in parts if os.path.isfile(part))
            limits.MODEL_BYTES.require(size, "the model has", path.as_posix())
    return model


def bare_model(path: Path) -> Model:
    """Return the model of a file that has no TOML file."""
    return _within_limit(read_bare(path))


def declared_model(document: Document) -> Model:
    return _within_limit(read_declared(document))
