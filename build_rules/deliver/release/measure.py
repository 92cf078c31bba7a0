"""Gathers a build's figures from its files, and picks those that a release may hold."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from build_rules.base.answers import Answers
from build_rules.base.outline import OutlinedCode
from build_rules.deliver.release.figures import Figures, Layer, ModelFigures, Number, Sample
from build_rules.deliver.release.sample_digests import sample_digests
from build_rules.engine.files import sha256
from build_rules.platforms.devices.image import Image
from build_rules.platforms.linux.manifest import read_manifest
from build_rules.platforms.memory.analysis import Analysis, analyse
from build_rules.project.linux import LinuxTarget
from build_rules.project.model import Model
from build_rules.project.target import Target

# The figures that verify.json keeps in a table of their own.
_NESTED = {
    "hits": ("triggers", "hits"),
    "misses": ("triggers", "misses"),
    "false_triggers": ("triggers", "false"),
    "boxes_added": ("boxes", "added"),
    "load": ("feed", "load"),
}
# These follow from the firmware alone. Errors and cosines do not, as a reference's last bits depend on the CPU. Nor
# does the stack's use, which an interrupt can raise, or any time that a clock has measured.
_OF_THE_FIRMWARE = {
    *("samples", "accuracy", "hits", "misses", "false_triggers", "arena_bytes", "weight_bytes", "code_bytes"),
    *("instructions", "decoding_instructions", "estimated_microseconds", "load"),
}
_COUNTS_OF_THE_SOURCE = {"source_accuracy", "top1_agreement", "boxes_kept", "boxes_added"}


def measure(target: Target | LinuxTarget, *, has_verify: bool) -> Figures:
    """The target's image must be current. So must verify.json, if `has_verify`."""
    rows = json.loads(target.output("verify.json").read_bytes())["models"] if has_verify else {}
    models = {model.name: _model(target, model, rows.get(model.name, {})) for model in target.models}
    if isinstance(target, LinuxTarget):
        return of_bundle(target.output("bundle"), models)
    return of_image(target.output("."), analysis_of(target), target, models)


def analysis_of(target: Target) -> Analysis:
    if target.sdk_owns_layout:
        return analyse(target.output("firmware.elf"), target.output("firmware.map"))
    return analyse(target.output("firmware.elf"), regions=target.regions)


def of_image(folder: Path, analysis: Analysis | None, target: Target, models: dict[str, ModelFigures]) -> Figures:
    totals = {"flash_bytes": sum(part.size for part in Image.among([folder / "image.json"]).manifest.parts)}
    if not analysis:
        return Figures(totals=totals, models=models)
    # An SDK has regions of its own, so the board's tell which addresses are RAM.
    rams = [each for each in target.regions if each.flash_offset is None]
    used = {
        use.name: use.used
        for use in analysis.regions
        if any(use.origin < ram.origin + ram.length and ram.origin < use.origin + use.length for ram in rams)
    }
    shared = [each for each in analysis.shared if used.keys() >= set(each.regions)]
    twice = sum(sum(map(used.__getitem__, each.regions)) - each.used for each in shared)
    regions = {use.name: use.used for use in analysis.regions}
    return Figures(totals={"ram_bytes": sum(used.values()) - twice, **totals}, regions=regions, models=models)


def of_bundle(bundle: Path, models: dict[str, ModelFigures]) -> Figures:
    """Of a Linux program's RAM, only the arenas are known."""
    files = {each.path: each.size for each in read_manifest(bundle).files}
    arenas = [int(each.figures.get("arena_bytes", 0)) for each in models.values()]
    totals = {"ram_bytes": sum(arenas)} if all(arenas) else {}
    return Figures(totals=totals | {"flash_bytes": sum(files.values())}, regions=files, models=models)


def reproducible(figures: Figures, target: Target | LinuxTarget, ran_on: str | None) -> Figures:
    """Leave out what may differ from one machine to the next. `ran_on` is that of verify.json."""
    models = {}
    for model in target.models:
        found, keys = figures.models[model.name], _OF_THE_FIRMWARE
        # A count moves only at a tie in the source's last bits. It is kept where the firmware's own bytes follow from
        # those bits anyway: through the answers of its self-test, or through the scales of a calibration.
        if model.source_answers == model.expected or model.precision == "int8" or model.compiled_for:
            keys = keys | _COUNTS_OF_THE_SOURCE
        samples = found.samples
        # This machine's maths library or OpenCL driver has computed the outputs, or the features.
        if ran_on == "simulator" or model.audio:
            coarse = (each for each in samples if each.answer.kind != "values")
            samples = tuple(replace(each, answer=replace(each.answer, corners=())) for each in coarse)
        kept = {key: value for key, value in found.figures.items() if key in keys}
        models[model.name] = replace(found, figures=kept, samples=samples)
    return replace(figures, models=models)


def _model(target: Target | LinuxTarget, model: Model, row: Mapping[str, Any]) -> ModelFigures:
    """`row` is the model's in verify.json. It is empty if the model has not run."""
    description = target.output("codegen") / f"{model.prefix}.json"
    code = msgspec.json.decode(description.read_bytes(), type=OutlinedCode)
    sizes = {"arena_bytes": code.arena_bytes + code.second_arena_bytes, "weight_bytes": code.weight_bytes}
    nested = {name: (row.get(table) or {}).get(key) for name, (table, key) in _NESTED.items()}
    if not row.get("estimate"):
        nested["load"] = None  # A clock has measured it.
    answers = msgspec.convert(row.get("answers", {}), Answers)
    digests = sample_digests(model, code, [each.sample for each in answers.samples])
    return ModelFigures(
        figures=_numbers({**row, **sizes, **nested}),
        source=sha256(model.source.path) if model.source.path.is_file() else "",
        time_leaves_out=(row.get("estimate") or {}).get("leaves_out") or "",
        layers=_layers(code, row.get("layers", ())),
        labels=answers.labels,
        samples=tuple(map(Sample, digests, answers.samples)),
    )


def _layers(code: OutlinedCode, costs: Sequence[Mapping[str, Any]]) -> tuple[Layer, ...]:
    layers = []
    for number, (layer, live) in enumerate(zip(code.layers, code.live_bytes(), strict=True)):
        cost = costs[number] if costs else {}
        figures = {key: cost.get(key) for key in ("estimated_microseconds", "instructions")}
        figures |= {"macs": layer.macs, "weight_bytes": layer.weight_bytes, "arena_bytes": live or None}
        shapes = f"{', '.join(layer.inputs)} to {', '.join(layer.outputs)}"
        layers.append(Layer(layer.name, layer.kind, shapes, _numbers(figures)))
    return tuple(layers)


def _numbers(row: Mapping[str, Any]) -> dict[str, Number]:
    return {key: value for key, value in row.items() if type(value) in (int, float)}
