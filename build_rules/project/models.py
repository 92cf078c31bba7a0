"""Finds and reads the models in `models/`."""

import glob
import math
import os
import re
from collections import defaultdict
from collections.abc import Container, Iterable
from pathlib import Path

import msgspec
from msgspec.structs import replace

from build_rules.base import limits
from build_rules.base.errors import EdgeError, as_edge_error
from build_rules.project.audio import check_audio, names_a_model
from build_rules.project.document import Document
from build_rules.project.formats import CAFFE, KNOWN, MXNET, MXNET_END, TORCH_CODE, Format, format_of, model_name
from build_rules.project.model import Model, Named
from build_rules.project.schema import Audio, InputSpec, ModelFile, Trigger
from build_rules.project.wake_word import beneath, looks_like_manifest, names_manifest, read_manifest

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
            declared[path] = _declared(Document(path), written)
        except (EdgeError, OSError) as error:
            if strict:
                raise
            faulty[path.stem] = as_edge_error(error)
    claimed = {named.path for model in declared.values() for named in (model.source, model.weights) if named}
    claimed |= {model.manifest for model in declared.values() if model.manifest}
    by_name: defaultdict[str, list[Model]] = defaultdict(list)
    taken = {path.stem for path in filter(is_toml, files)}
    for path in (
        each for each in files if each not in claimed and each.stem not in taken and looks_like_manifest(each)
    ):
        try:
            refuse_generated(path, written)
            if (model := _bare(path)).source.path not in claimed:
                by_name[path.stem].append(model)
        except EdgeError as error:
            faulty[path.stem] = error
    # hey.json stands for hey.tflite. A model of another name stays a model of its own too.
    claimed |= {model.source.path for name, (model, *_) in by_name.items() if model.source.path.stem == name}
    for path in files:
        if path in declared:
            by_name[path.stem].append(declared[path])
        elif path not in claimed and format_of(path):
            by_name[model_name(path)].append(_bare(path))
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
    return _within_limit(_bare(path))


def declared_model(document: Document) -> Model:
    return _within_limit(_declared(document))


def _bare(path: Path) -> Model:
    if names_manifest(path):
        manifest = read_manifest(path)
        return replace(
            _bare(manifest.model.path),
            name=path.stem,
            file=path.as_posix(),
            source=manifest.model,
            manifest=path,
            audio=msgspec.convert(manifest.tables["audio"], Audio),
            trigger=msgspec.convert(manifest.tables["trigger"], Trigger),
        )
    if path.suffix.lower().partition(":")[0] in (".py", ".pth", ".ckpt", ".safetensors"):
        fix = 'write a TOML file in models/ with source = "net.py:build", `weights`, and `shape` under [input]'
        raise EdgeError("a PyTorch model needs its code, its weights and its input's shape", where=str(path), fix=fix)
    if (found := format_of(path)) is None:
        raise EdgeError("cannot read a model from this", where=str(path), fix=f"give {KNOWN}")
    weights = _weights_beside(found, path, path.as_posix())
    return Model(name=model_name(path), file=path.as_posix(), source=Named(path, ""), format=found, weights=weights)


def _declared(document: Document, generated: Container[Path] = ()) -> Model:
    text = document.data.get("source")
    if not (isinstance(text, str) and names_manifest(Path(text))):
        return _from_table(document)
    named = document.named(text, "source")
    refuse_generated(named.path, generated)
    if not named.path.is_file():
        raise document.error(("source",), f"{named.path.as_posix()} does not exist")
    manifest = read_manifest(named.path)
    document.data = beneath(document.data, manifest)
    return replace(_from_table(document, manifest.model), manifest=named.path)


def _from_table(document: Document, source: Named | None = None) -> Model:
    file = document.convert(ModelFile)
    path, _, function = file.source.rpartition(".py:")
    source = source or document.named(f"{path}.py" if path else file.source, "source")
    found = TORCH_CODE if path else format_of(source.path, may_be_missing=True)
    if found is None or (path and not function.isidentifier()):
        raise document.error(("source",), f"cannot read a model from {file.source}", f"give {KNOWN}")
    if file.weights is not None and not found.takes_weights:
        raise document.error(("weights",), f"{source.path.name} holds its own weights", "remove `weights`")
    weights = document.optional(file.weights, "weights") or _weights_beside(found, source.path, source.origin)
    if file.audio and file.sensor:
        raise document.error(("sensor",), "a model cannot have both [audio] and [sensor]", "remove one")
    if file.audio:
        check_audio(document, file.audio)
    if file.trigger and not math.isfinite(file.trigger.threshold):
        raise document.error(("trigger", "threshold"), "threshold must be finite")
    for gate in ("min_hits", "max_false_triggers"):
        if getattr(file.verify, gate) is not None and not file.trigger:
            raise document.error(("verify", gate), f"{gate} counts events, and there is no [trigger]", "add that table")
    _check_vision(document, file)
    labels = document.optional(file.labels, "labels")
    if file.python is not None and not {"/", "\\"} & set(file.python):  # A command on PATH, as in a shell.
        python: Named | None = Named(Path(file.python), document.where("python"))
    else:
        python = document.optional(file.python, "python")
    return Model(
        name=document.path.stem,
        file=document.name,
        source=source,
        format=found,
        function=function if path else "",
        weights=weights,
        python=python,
        labels=None if file.detect else labels,
        box_labels=labels if file.detect else None,
        inputs=_input_specs(document, file),
        audio=file.audio,
        sensor=file.sensor,
        front_end=_front_end(document, file),
        camera=file.camera,
        trigger=file.trigger,
        detect=file.detect,
        calibration=document.optional(file.data.calibration, "data", "calibration"),
        test=document.optional(file.data.test, "data", "test"),
        quantise=file.quantise,
        gates=file.verify,
    )


def _check_vision(document: Document, file: ModelFile) -> None:
    own, other = "detect" if file.detect else "camera", "audio" if file.audio else "sensor"
    if (file.camera or file.detect) and (file.audio or file.sensor):
        raise document.error((own,), f"a model cannot have both [{own}] and [{other}]", "remove one")
    if file.camera and file.camera.format.startswith("YUV422") and file.camera.width % 2:
        raise document.error(("camera", "width"), "a YUV422 frame has an even width")
    if not (table := file.detect):
        for gate in ("min_boxes_kept", "max_boxes_added"):
            if getattr(file.verify, gate) is not None:
                raise document.error(("verify", gate), f"{gate} needs [detect]", "add that table")
        return
    if file.trigger:
        raise document.error(("trigger",), "a model cannot have both [trigger] and [detect]", "remove one")
    unused = {
        "coordinates": table.coordinates and table.decoder not in ("yolov5", "yolov8"),
        "transposed": table.transposed and table.decoder == "ssd",
        "max_overlap": table.max_overlap is not None and table.decoder == "fomo",
    }
    for key in filter(unused.get, unused):
        raise document.error(("detect", key), f'{key} does not apply to decoder = "{table.decoder}"', "remove it")


def _front_end(document: Document, file: ModelFile) -> Named | None:
    is_file = file.audio and names_a_model(file.audio)
    return document.named(file.audio.features, "audio", "features") if file.audio and is_file else None


def _weights_beside(found: Format, source: Path, origin: str) -> Named | None:
    """For a format that keeps its weights in a second file, return that file's usual path."""
    if found is CAFFE:
        return Named(source.with_suffix(".caffemodel"), origin)
    return _parameters_beside(source, origin) if found is MXNET else None


def _parameters_beside(symbol: Path, origin: str) -> Named:
    """Find the .params file that MXNet wrote beside a symbol file. If there are several epochs, the user chooses."""
    stem = symbol.name.removesuffix(MXNET_END)
    epochs = sorted(symbol.parent.glob(f"{glob.escape(stem)}-[0-9][0-9][0-9][0-9].params"))
    if len(epochs) > 1:
        # This file does not exist, so any step that needs it fails, with this advice in its message.
        choices = ", ".join(path.name for path in epochs)
        return Named(symbol.with_name(f"{stem}-EPOCH.params"), f"{origin}: set `weights` to one of {choices}")
    return Named(epochs[0] if epochs else symbol.with_name(f"{stem}-0000.params"), origin)


def _input_specs(document: Document, file: ModelFile) -> dict[str, InputSpec]:
    named = [name for name, value in file.input.items() if isinstance(value, dict)]
    if named and len(named) < len(file.input):
        raise document.error(("input",), "[input] has keys of its own beside [input.NAME]", "move them under a name")
    specs = {}
    for name in named or ([""] if file.input else []):
        keys = ("input", name) if name else ("input",)
        spec = specs[name] = document.convert(InputSpec, *keys)
        numbers = {"range": spec.range or (), "mean": spec.mean, "std": spec.std}
        for key, value in numbers.items():
            values = value if isinstance(value, tuple) else (value,)
            if not all(map(math.isfinite, values)) or (key == "std" and 0 in values):
                raise document.error((*keys, key), f"{key} must be finite{' and not 0' if key == 'std' else ''}")
        if spec.resize != "letterbox" and (spec.fill or spec.align != "centre"):
            key = "fill" if spec.fill else "align"
            raise document.error((*keys, key), f"{key} applies only to a letterbox", 'set resize = "letterbox"')
        if spec.range and spec.range[0] == spec.range[1]:
            raise document.error((*keys, "range"), "range would make every pixel the same")
    return specs
