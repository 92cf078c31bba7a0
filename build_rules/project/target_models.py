"""The models that a target lists, as its backend is to have them."""

from collections.abc import Mapping

from msgspec.structs import replace

from build_rules.base.errors import EdgeError
from build_rules.project.cambricon import for_card
from build_rules.project.document import Document
from build_rules.project.model import Model
from build_rules.project.schema import CommonTargetFile


def choose_models(
    document: Document, file: CommonTargetFile, backend: str, models: Mapping[str, Model | EdgeError]
) -> tuple[Model, ...]:
    keys = ("models",)
    if not file.models or not models:
        raise document.error(keys, "there is no model to build", "put a model file in models/, and list its stem here")
    chosen: dict[str, Model] = {}
    for name in file.models:
        model = models[document.choose(keys, "model", name, list(models))]
        if isinstance(model, EdgeError):
            raise EdgeError(model.what, where=model.where or document.where(*keys), fix=model.fix)
        if backend == "cambricon":
            model = for_card(document, model)
        elif model.format.backend not in ("", backend):
            what = (
                f'"{name}" is a {model.source.path.suffix} model, which only the {model.format.backend} backend reads'
            )
            raise document.error(keys, what, f"give {file.board} the model as ONNX or TFLite, or in its framework")
        # Macros are upper case, so names that differ only in case collide too.
        macro = model.prefix.upper()
        if other := chosen.get(macro):
            if other.name == name:
                raise document.error(keys, f'"{name}" is listed twice')
            raise document.error(keys, f'"{other.name}" and "{name}" would both be {macro}_ in C', "rename one")
        if macro.partition("_")[0] == "EDGE":
            raise document.error(keys, f'"{name}" would collide in C with the edge_ names of the runtime', "rename it")
        if backend == "nncase":
            chosen[macro] = replace(model, kmodel_for=document.path.stem)
        elif backend == "cambricon":
            chosen[macro] = model
        else:
            chosen[macro] = replace(model, precision=file.precision)
    return tuple(chosen.values())
