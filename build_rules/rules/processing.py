"""Gives steps the files and libraries that their models' [audio], [trigger] and [detect] tables call for."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from msgspec.structs import replace

from build_rules.engine.step import NAMED_BY_OPTIONS, Command, Input, Node, Step
from build_rules.project.model import Model, Preprocessing
from build_rules.rules.codegen import COMPILER
from build_rules.rules.sources import INTERPRETERS
from build_rules.tools.programs import Package

_SOUND = [Package(name) for name in ("numpy", "soundfile", "soxr")]


def with_processing(models: Sequence[Model], nodes: Iterable[Node]) -> Iterator[Node]:
    """Complete each step that has the option `preprocessing`."""
    by_file = {model.file: model for model in models if model.audio or model.trigger or model.detect}
    for node in nodes:
        if by_file and isinstance(node, Command) and node.without_flags:
            yield replace(node, without_flags=_completed(node.without_flags, by_file))
        else:
            yield _completed(node, by_file) if by_file and isinstance(node, Step) else node


def front_end_step(model: Model) -> Step:
    assert model.front_end
    checked = Path(model.preprocessing.front_end)
    scanner = "build_rules.model.convert.onnx_file:external_data" if checked.suffix == ".onnx" else ""
    return Step(
        name=f"_front_end:{model.name}",
        action="build_rules.model.convert.front_end:prepare",
        inputs={"source": Input(model.front_end.path, origin=model.front_end.origin, scanner=scanner)},
        outputs={"model": checked},
        options={"table": model.audio, "file": model.file},
        tools=INTERPRETERS,
    )


def _completed(step: Step, by_file: Mapping[str, Model]) -> Step:
    option = step.options.get("preprocessing")
    given = option.values() if isinstance(option, dict) else option if isinstance(option, list) else [option]
    files, tools = [], list(step.tools)
    for each in given:
        if not isinstance(each, Preprocessing):
            continue
        if each.audio:
            tools += _SOUND
        if each.front_end:
            files.append(Input(Path(each.front_end)))
            tools += [*INTERPRETERS, *COMPILER]
        if each.labels and (labels := by_file[each.file].labels or by_file[each.file].box_labels):
            files.append(Input(labels.path, at=each.labels, origin=labels.origin))
    return replace(step, inputs={**step.inputs, NAMED_BY_OPTIONS: files} if files else step.inputs, tools=tools)
