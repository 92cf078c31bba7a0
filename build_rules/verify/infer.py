"""The action of `infer:T`: run a model on the user's samples, and print or save its outputs."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from build_rules.base.errors import EdgeError, unknown
from build_rules.base.result import Result
from build_rules.base.signature import ModelCode
from build_rules.model.convert.reference import read_signature
from build_rules.model.samples.dataset import Reader, sample_files
from build_rules.model.samples.labels import gives_label, is_classifier, read_labels
from build_rules.model.samples.values import Array, dequantise
from build_rules.project.model import Model
from build_rules.verify import served

_VALUES_SHOWN = 8
_CLASSES_SHOWN = 3


def infer(
    *,
    hardware: served.AnyHardware,
    files: Sequence[Path],
    firmware: str,
    models: Sequence[Model],
    codegen: Path,
    input: str | None,
    output: str | None,
    model: str | None,
    stream: bool,
    port: str | None,
    say: Callable[[str], None],
) -> Result:
    index = _choose([each.name for each in models], model)
    chosen = models[index]
    if input is None:
        raise EdgeError(
            "there is nothing to run the model on", fix="give --input a picture, .npy, .npz, .bin or folder"
        )
    source = Path(input)
    if output is not None:
        _check_output(Path(output), source)
    code = served.read_code(codegen / f"{chosen.prefix}.json")
    original = read_signature(chosen.exported)
    has_label = gives_label(original)
    labels = read_labels(chosen.labels.path if chosen.labels else None, code.outputs[has_label:])
    reader = Reader(code.inputs, chosen.preprocessing, original.inputs)
    names = {file: file.relative_to(source.parent).as_posix() for file in sample_files(source)}
    samples = [sample for file, name in names.items() for sample in reader.read(file, name)]

    if served.is_in_place_of_app(hardware, firmware):
        say(served.HARNESS_NOTE)
    answers = []
    with served.start(hardware, files, port, say) as device:
        for at, sample in enumerate(samples):
            outputs, inference = served.run(device, index, code, sample.inputs, reset=not stream or at == 0)
            if has_label:
                outputs[0] = outputs[0].reshape(())  # Its only axis is the batch.
            say(f"{sample.name}: {_describe(outputs, code, labels, has_label)}")
            answers.append(outputs)
    summary = f"one inference takes {served.cost(inference)}"
    if output is not None:
        _save(Path(output), answers)
        summary += f"\nwrote {output}"
    runnable = served.runnable_of(hardware, files)
    return Result(summary, (*reader.warnings, *(runnable.notes if runnable else ())))


def _choose(names: list[str], asked: str | None) -> int:
    if asked is None and len(names) > 1:
        raise EdgeError("the target has several models", fix=f"give --model one of {', '.join(names)}")
    if asked is not None and asked not in names:
        raise EdgeError(unknown("model", asked, names), where="--model")
    return 0 if asked is None else names.index(asked)


def _check_output(output: Path, source: Path) -> None:
    if output.suffix.lower() != ".npz" or output.is_dir():
        raise EdgeError(f"{output} is not the name of a .npz file", where="--output")
    if output.resolve() == source.resolve():
        raise EdgeError("this would overwrite the input", where="--output", fix="choose another name")
    output.parent.mkdir(parents=True, exist_ok=True)


def _describe(outputs: Sequence[Array], code: ModelCode, labels: Sequence[str], has_label: bool) -> str:
    real = [dequantise(array, tensor).ravel() for array, tensor in zip(outputs, code.outputs, strict=True)]
    if is_classifier(code.inputs, code.outputs, labels):
        best = np.argsort(-real[0], kind="stable")[:_CLASSES_SHOWN]
        return ", ".join(f"{labels[at] if labels else f'class {at}'} {real[0][at]:.3f}" for at in best)
    rows = [
        [f"{value:.4g}" for value in values[:_VALUES_SHOWN]] + ["..."] * (len(values) > _VALUES_SHOWN)
        for values in real
    ]
    if has_label:
        number = int(outputs[0])
        return f"{labels[number] if 0 <= number < len(labels) else f'class {number}'}, scores [{', '.join(rows[1])}]"
    return " ".join(f"[{', '.join(row)}]" for row in rows)


def _save(path: Path, answers: list[list[Array]]) -> None:
    """Stack the samples along the first axis. If the model has a batch axis of size 1, that axis is used."""
    arrays = {}
    for index, column in enumerate(zip(*answers, strict=True)):
        batched = column[0].ndim > 1 and len(column[0]) == 1
        arrays[f"output_{index}"] = np.concatenate(column) if batched else np.stack(column)
    unfinished = path.with_name(f".{path.name}.edge-new")
    with open(unfinished, "wb") as file:
        np.savez(file, allow_pickle=False, **arrays)
    os.replace(unfinished, path)
