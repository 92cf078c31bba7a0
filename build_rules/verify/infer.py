"""The action of `infer:T`: run a model on the user's samples, and print or save its outputs."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from build_rules.base.errors import EdgeError, unknown
from build_rules.base.outline import read_code
from build_rules.base.progress import track
from build_rules.base.result import Result
from build_rules.base.signature import ModelCode
from build_rules.model.convert.reference import read_signature
from build_rules.model.samples.dataset import Reader, Sample, sample_files
from build_rules.model.samples.labels import gives_label, is_classifier, label_of, read_labels
from build_rules.model.samples.streams import Stream
from build_rules.model.samples.values import Array, dequantise
from build_rules.project.model import Model
from build_rules.verify import served
from build_rules.verify.drawing import drawings
from build_rules.verify.finder import Finder
from build_rules.verify.playing import Player, Run
from build_rules.verify.saved_runs import SavedRuns

_VALUES_SHOWN = 8
_CLASSES_SHOWN = 3


class _Recording(NamedTuple):
    name: str
    stream: Stream
    samples: Array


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
    draw: str | None = None,
    port: str | None,
    say: Callable[[str], None],
) -> Result:
    index = _choose([each.name for each in models], model)
    chosen = models[index]
    if input is None:
        raise EdgeError(
            "there is nothing to run the model on", fix="give --input a picture, sound, CSV, .npy, .npz, .bin or folder"
        )
    source = Path(input)
    if output is not None:
        _check_output(Path(output), source)
    code = read_code(codegen / f"{chosen.prefix}.json")
    original = read_signature(chosen.exported)
    has_label = gives_label(original)
    labels = read_labels(chosen.labels.path if chosen.labels else None, code.outputs[has_label:])
    reader = Reader(code.inputs, chosen.processing, original.inputs, original.operators)
    names = {file: file.relative_to(source.parent).as_posix() for file in sample_files(source, reader.stream)}
    finder = Finder(chosen, reader, code.outputs) if chosen.detect else None
    drawn = drawings(Path(draw), source, list(names), chosen) if draw is not None else {}
    # All are read first, so that a bad file is named before the firmware starts.
    items = [item for file, name in track(names.items(), "files read") for item in _read(reader, file, name, stream)]
    warnings = reader.warnings
    if reader.stream and reader.keeps_state and not stream:
        warnings.append(
            f"{chosen.name} has state, and ran once on the start of each file; give --stream to play it all"
        )

    if served.is_in_place_of_app(hardware, firmware):
        say(served.HARNESS_NOTE)
    answers = SavedRuns(code, is_saved=output is not None)
    with served.start(hardware, files, port, say) as device:
        player = Player(device, index, code, bool(chosen.trigger))
        for at, item in enumerate(track(items, "samples")):
            if isinstance(item, Sample):
                runs = answers.noting(player.inputs([item.inputs], is_continued=stream and at > 0))
            else:
                runs = answers.noting(player.recording(item.stream, item.samples))
            if finder and isinstance(item, Sample):
                lines = finder.find(device, index, item, next(runs).outputs)
            else:
                is_stream = stream and not isinstance(item, Sample)
                lines = _lines(runs, code, labels, has_label, is_stream=is_stream, has_trigger=player.has_trigger)
            for line in lines:
                say(f"{item.name}{line}")
    what = "one inference" if isinstance(items[-1], Sample) else "the last inference, with its front end,"
    summary = f"{what} takes {served.cost(answers.last_cost)}"
    if output is not None:
        boxes = {"boxes": finder.rows()} if finder else {}
        _save(Path(output), answers.arrays(has_label, bool(chosen.trigger)) | boxes)
        summary += f"\nwrote {output}"
    if finder and drawn:
        for file, made in drawn.items():
            finder.draw(names[file], file, made)
        summary += f"\ndrew the boxes in {draw}"
    runnable = served.runnable_of(hardware, files)
    return Result(summary, (*warnings, *(runnable.notes if runnable else ())))


def _read(reader: Reader, file: Path, name: str, whole: bool) -> Iterable[Sample | _Recording]:
    if not (stream := reader.stream) or (samples := reader.recording(file)) is None:
        return reader.read(file, name)
    return [_Recording(name, stream, stream.padded(samples) if whole else stream.clip(samples))]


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


def _lines(
    runs: Iterable[Run], code: ModelCode, labels: Sequence[str], has_label: bool, *, is_stream: bool, has_trigger: bool
) -> Iterator[str]:
    """Each follows the name of the sample. Of a stream with a trigger, only the events are shown."""
    has_event = False
    for at, run in enumerate(runs):
        when = "" if not is_stream else f" at {run.seconds:.2f} s" if run.seconds else f"[{at}]"
        if not (is_stream and has_trigger):
            yield f"{when}: {_describe(run.outputs, code, labels, has_label)}"
        if run.event is not None:
            has_event = True
            name = labels[run.event] if labels else f"class {run.event}" * (code.outputs[has_label].elements > 1)
            yield f"{when}: triggered{f' by {name}' * bool(name)}"
    if is_stream and has_trigger and not has_event:
        yield f": no event in {at + 1:,} runs"


def _describe(outputs: Sequence[Array], code: ModelCode, labels: Sequence[str], has_label: bool) -> str:
    real = [dequantise(array, tensor).ravel() for array, tensor in zip(outputs, code.outputs, strict=True)]
    if is_classifier(code.inputs, code.outputs, labels):
        best = np.argsort(-real[0], kind="stable")[:_CLASSES_SHOWN]
        return ", ".join(f"{label_of(at, labels)} {real[0][at]:.3f}" for at in best)
    rows = [
        [f"{value:.4g}" for value in values[:_VALUES_SHOWN]] + ["..."] * (len(values) > _VALUES_SHOWN)
        for values in real
    ]
    if has_label:
        return f"{label_of(int(outputs[0].item()), labels)}, scores [{', '.join(rows[1])}]"
    return " ".join(f"[{', '.join(row)}]" for row in rows)


def _save(path: Path, arrays: dict[str, Array]) -> None:
    unfinished = path.with_name(f".{path.name}.edge-new")
    with open(unfinished, "wb") as file:
        np.savez(file, allow_pickle=False, **arrays)
    os.replace(unfinished, path)
