"""The actions of `onnx:M` and `tflite:M` that need a framework or a converter."""

import shutil
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np
import onnx

from build_rules.base.errors import EdgeError
from build_rules.base.result import Result
from build_rules.model.convert import canonical, flex, framework_process, onnx_file, recurrent
from build_rules.model.convert.frameworks.network import Port, load_columns, probes, without_lists_path
from build_rules.model.convert.interpreters import approximate_slack
from build_rules.model.convert.output_layout import restore_output_layout
from build_rules.model.convert.parity import load_probes, require_parity, save_probes
from build_rules.model.convert.reference import open_reference, read_signature
from build_rules.model.convert.tflite_file import STATEFUL, flex_operators, has_loops, remove_flex_around_ffts
from build_rules.model.samples.values import Array
from build_rules.model.sniff import refuse_placeholder, require_format
from build_rules.project.model import Recipe

_SAMPLES, _ANSWERS = Path("_samples.npz"), Path("_answers.npz")


def from_framework(
    source: Path,
    model: Path,
    recipe: Recipe,
    weights: Path | None = None,
    answered: Path | None = None,
    **options: bool,
) -> Result:
    """Export a model from its framework, and check it. The samples and answers go to `answered`: see `Model.probes`.

    `options` go to the class that opens the model.
    """
    parts = [source / "saved_model.pb", *source.glob("variables/variables.*")] if source.is_dir() else [source]
    for path in [*parts, *([weights] if weights else [])]:
        if path.is_file() and path.suffix != ".py":
            (require_format if path == source else refuse_placeholder)(path)
    warnings = _ask_framework("export", source, weights, recipe, options, model=model)
    samples, answers = load_columns(_SAMPLES), load_columns(_ANSWERS)
    if answered:
        save_probes(answered, samples, answers)
    note = ""
    if recipe.format.exports == "onnx":
        onnx_file.prepare(model, model, {}, recipe.file)
    else:
        remove_flex_around_ffts(model)
        note = _remove_flex(model, samples, answers)
        canonical.rewrite_tflite(model)
        if operators := flex_operators(model):
            needs = f"needs Flex operators, so only backend litert with `flex = true` runs it: {', '.join(operators)}"
            hint = f"to do without them, {flex.advice(operators)}"
            return Result(f"{note}not checked until a target bundles TensorFlow", (*warnings, f"{needs}; {hint}"))
    parity = require_parity(open_reference(model), samples, answers, recipe.format.framework)
    return Result(note + parity, tuple(warnings))


def unrolled_from_framework(
    exported: Path, source: Path, model: Path, recipe: Recipe, weights: Path | None = None
) -> None:
    """Export a model from TensorFlow again, if it has loops. See `Model.unrolled`."""
    if has_loops(exported):
        from_framework(source, model, recipe, weights, unroll=True)
    else:
        shutil.copyfile(exported, model)


def unrolled_from_onnx(exported: Path, model: Path) -> None:
    """See `Model.unrolled`."""
    original = onnx.load(exported)
    if (unrolled := recurrent.unrolled(original)) is original:
        shutil.copyfile(exported, model)
    else:
        model.write_bytes(unrolled.SerializeToString(deterministic=True))
        _check(exported, model)


def _unwanted_operators(model: Path) -> list[str]:
    return [*flex_operators(model), *{"UNIDIRECTIONAL_SEQUENCE_LSTM"}.intersection(read_signature(model).operators)]


def _remove_flex(model: Path, samples: list[Array], answers: list[Array]) -> str:
    """Use the conversion without tensor lists, if it gives the framework's answers with fewer unwanted operators."""
    if not (candidate := without_lists_path(model)).exists():
        return ""
    remove_flex_around_ffts(candidate)
    before, after = _unwanted_operators(model), _unwanted_operators(candidate)
    if not set(after) < set(before):
        return ""
    try:
        if not flex_operators(candidate):  # Otherwise `codegen:T` checks it, for a target with `flex = true`.
            require_parity(open_reference(candidate), samples, answers, "")
    except (EdgeError, RuntimeError) as error:  # LiteRT raises RuntimeError if a shape was guessed wrongly.
        print(error)
        return f"its answers change without {', '.join(before)}, so they stay; "
    candidate.replace(model)
    return f"removed {', '.join(name for name in before if name not in after)}; "


def frameworks_answers(source: Path, weights: Path | None, recipe: Recipe, samples: Sequence[Array]) -> list[Array]:
    np.savez(_SAMPLES, *samples)
    _ask_framework("answer", source, weights, recipe, {})
    return load_columns(_ANSWERS)


def onnx_from_tflite(source: Path, model: Path, answered: Path | None = None) -> Result:
    """LiteRT cannot run a source with Flex operators, so the framework's answers in `answered` check that one."""
    if stateful := sorted(STATEFUL & set(read_signature(source).operators)):
        fix = "use the model as TFLite; or give its Keras file as the source, with no stateful layer"
        what = f"{', '.join(stateful)} keeps state between runs, which ONNX cannot"
        raise EdgeError(what, where=source.name, fix=fix)
    framework_process.call("tensorflow", "from_tflite:to_onnx", source=source, model=model)
    proto = onnx.load(model)
    canonical.renumber(proto.graph)
    canonical.drop_unused_opsets(proto)
    onnx.save(proto, model)
    onnx_file.prepare(model, model, {}, source.name)
    if answered and flex_operators(source):
        return Result(require_parity(open_reference(model), *load_probes(answered), "tensorflow"))
    return _check(source, model)


def tflite_from_onnx(source: Path, model: Path) -> Result:
    inputs = [tensor.name for tensor in read_signature(source).inputs]
    framework_process.call("onnx2tf", "from_onnx:to_tflite", source=source, inputs=inputs, model=model)
    canonical.rewrite_tflite(model)
    return _check(source, model, repair=restore_output_layout)


def _ask_framework(
    request: str, source: Path, weights: Path | None, recipe: Recipe, options: Mapping[str, bool], **more: Path
) -> list[str]:
    loader = f"build_rules.model.convert.frameworks.{recipe.format.loader}"
    settings = {"function": recipe.function, "shapes": recipe.shapes, "file": recipe.file}
    network = {"path": source, "weights": weights, **settings, **options}
    files = {"samples": _SAMPLES, "answers": _ANSWERS, **more}
    return framework_process.call(recipe.format.framework, f"network:{request}", loader=loader, source=network, **files)


def _check(source: Path, model: Path, repair: Callable[[Path, list[Array], list[Array]], None] | None = None) -> Result:
    signature = read_signature(source)
    before, after = (
        [(tensor.dtype, list(tensor.shape)) for tensor in each.inputs] for each in (signature, read_signature(model))
    )
    if before != after:
        raise EdgeError(f"the converter changed the model's inputs from {before} to {after}")
    samples = probes([Port(tensor.name, tensor.shape, tensor.dtype) for tensor in signature.inputs])
    answers = open_reference(source).run_all(samples)
    if repair:
        repair(model, open_reference(model).run_all(samples), answers)
    return Result(require_parity(open_reference(model), samples, answers, source.name, approximate_slack(signature)))
