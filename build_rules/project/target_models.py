"""Reads the keys that every target has, and prepares its models for its backend."""

from collections.abc import Mapping
from typing import Any

from msgspec.structs import asdict, replace

from build_rules.base.errors import EdgeError
from build_rules.project.backends import BACKENDS
from build_rules.project.cambricon import CardModel
from build_rules.project.change_limits import checked_limits
from build_rules.project.document import Document
from build_rules.project.model import Model
from build_rules.project.schema import CommonTargetFile, LinuxTargetFile
from build_rules.project.spelling import composed


def common_fields(
    document: Document, file: CommonTargetFile, backend: str, models: Mapping[str, Model | EdgeError]
) -> dict[str, Any]:
    """Return the fields of a CommonTarget."""
    return {
        "name": document.path.stem,
        "file": document.name,
        "board_name": file.board,
        "models": _choose_models(document, file, backend, models),
        "app": document.optional(file.app, "app"),
        "include": tuple(document.named(folder, "include") for folder in file.include),
        "default": file.default,
        "max_ms": file.max_ms,
        "compare": checked_limits(document, file.compare),
    }


def _choose_models(
    document: Document, file: CommonTargetFile, backend: str, models: Mapping[str, Model | EdgeError]
) -> tuple[Model, ...]:
    keys = ("models",)
    if not file.models or not models:
        raise document.error(keys, "there is no model to build", "put a model file in models/, and list its stem here")
    chosen: dict[str, Model] = {}
    for name in file.models:
        model = models[document.choose(keys, "model", name, models, composed)]
        if isinstance(model, EdgeError):
            raise EdgeError(
                model.what, where=model.where or document.where(*keys), details=model.details, fix=model.fix
            )
        _check_format(document, file, backend, model)
        _check_int16(document, file, backend, model)
        # Macros are upper case, so names that differ only in case collide too.
        macro = model.prefix.upper()
        if other := chosen.get(macro):
            if other.name == model.name:
                raise document.error(keys, f'"{name}" is listed twice')
            raise document.error(keys, f'"{other.name}" and "{name}" would both be {macro}_ in C', "rename one")
        if macro.partition("_")[0] == "EDGE":
            raise document.error(keys, f'"{name}" would collide in C with the edge_ names of the runtime', "rename it")
        chosen[macro] = _for_backend(model, document.path.stem, file, backend)
    return tuple(chosen.values())


def check_precision(document: Document, file: CommonTargetFile, backend: str, subject: str, advice: str = "") -> None:
    """Refuse a precision that the backend lacks. `subject` starts the message, and `advice` ends its fix."""
    record = BACKENDS[backend]
    if file.precision is None or file.precision in record.precisions:
        return
    what = f'cannot run precision "{file.precision}"'
    if record.accelerator:
        what = f"{file.board} {what}: its {record.accelerator.name} computes in 8 bits"
        raise document.error(("precision",), what, "remove `precision`")
    choices = " or ".join(f'"{each}"' for each in record.precisions)
    raise document.error(("precision",), f"{subject} {what}", f"choose {choices}{advice}")


def _check_format(document: Document, file: CommonTargetFile, backend: str, model: Model) -> None:
    if model.format in BACKENDS[backend].reads:
        return
    source, accelerator = model.source.path, BACKENDS[backend].accelerator
    if accelerator and accelerator.sources:
        what = f'{accelerator.compiler} cannot read "{model.name}", which is {source.name}'
        raise document.error(("models",), what, f"give {accelerator.sources}")
    what = f'"{model.name}" is a {source.suffix} model, which only the {model.format.backend} backend reads'
    raise document.error(("models",), what, f"give {file.board} the model as ONNX or TFLite, or in its framework")


def _check_int16(document: Document, file: CommonTargetFile, backend: str, model: Model) -> None:
    accelerator, settings = BACKENDS[backend].accelerator, model.quantise
    if file.without_int16 and not accelerator:
        fix = "remove `without_int16`; each model's [quantise] decides"
        raise document.error(("without_int16",), "`without_int16` is for a board with an 8-bit accelerator", fix)
    is_asked = settings.int16 not in ("none", ()) or "int16" in (settings.inputs, settings.outputs)
    if BACKENDS[backend].int16 or file.without_int16 or not is_asked:
        return
    what = f"cannot run int16, which [quantise] in {model.file} asks for"
    if accelerator:
        what = f"{file.board} {what}: its {accelerator.name} computes in 8 bits"
        fix = f"set without_int16 = true in this target, and {accelerator.compiler} quantises the model its own way"
        raise document.error(("models",), what, f"{fix}; other targets keep their int16")
    if file.precision == "int8":  # Otherwise the model stays in float.
        fix = 'set backend = "tvm"; or remove `precision`, to run the model in float'
        raise document.error(("precision",), f'backend "{backend}" {what}', fix)


def _for_backend(model: Model, target: str, file: CommonTargetFile, backend: str) -> Model:
    if accelerator := BACKENDS[backend].accelerator:
        model = replace(model, compiled_for=target, compiled_format=accelerator.format.exports)
        return CardModel(**asdict(model)) if accelerator.is_card else model
    runtime = backend if BACKENDS[backend].interprets else ""
    return replace(
        model, precision=file.precision, runtime=runtime, flex=isinstance(file, LinuxTargetFile) and file.flex
    )
