"""Reads one model's settings, from its TOML file or from the name of its source."""

import glob
import math
from collections.abc import Container
from pathlib import Path

import msgspec
from msgspec.structs import replace

from build_rules.base.errors import EdgeError
from build_rules.project.audio import check_audio, names_a_model
from build_rules.project.document import Document
from build_rules.project.formats import CAFFE, KNOWN, MXNET, MXNET_END, TORCH_CODE, Format, format_of, model_name
from build_rules.project.listing import refuse_generated
from build_rules.project.model import Model, Named
from build_rules.project.schema import Audio, InputSpec, ModelFile, Trigger
from build_rules.project.vision import check_vision
from build_rules.project.wake_word import beneath, names_manifest, read_manifest


def read_bare(path: Path) -> Model:
    """Describe a model file or a manifest that has no TOML file."""
    if names_manifest(path):
        manifest = read_manifest(path)
        return replace(
            read_bare(manifest.model.path),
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


def read_declared(document: Document, generated: Container[Path] = ()) -> Model:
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
    check_vision(document, file)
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


def _front_end(document: Document, file: ModelFile) -> Named | None:
    if file.audio and names_a_model(file.audio):
        return document.named(file.audio.features, "audio", "features")
    return None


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
