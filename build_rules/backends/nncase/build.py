"""The actions that write kmodels."""

import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from build_rules.backends.nncase import caffe_source, compiler, judge, onnx_source, pixels, placement, tflite_source
from build_rules.backends.nncase.placement import Placement
from build_rules.backends.nncase.source import Normaliser, Source
from build_rules.backends.refusals import naming_users_file
from build_rules.base.errors import EdgeError
from build_rules.base.json_file import json_bytes
from build_rules.base.result import Result
from build_rules.base.signature import KmodelInterface, Tensor
from build_rules.model.convert import kmodel_file
from build_rules.model.convert.calibration import calibration_columns, missing_calibration
from build_rules.model.convert.reference import read_signature
from build_rules.model.convert.reference_model import ReferenceModel
from build_rules.model.samples.values import quantise
from build_rules.project.formats import KMODEL
from build_rules.project.model import Preprocessing
from build_rules.project.schema import Gates


@dataclass(frozen=True)
class _Job:
    """One model to compile."""

    exported: Path
    prepare: Callable[[Path, Normaliser | None], Source]
    preprocessing: Preprocessing
    gates: Gates
    calibration: Path | None
    test: Path | None
    labels: Path | None


@dataclass(frozen=True)
class _Built:
    interface: KmodelInterface
    placement: Placement
    lines: list[str]
    warnings: list[str]
    fault: EdgeError | None = None


def write_kmodels(
    *,
    exported: dict[str, Path],
    prototxts: dict[str, Path],
    caffemodels: dict[str, Path],
    calibration: dict[str, Path],
    test: dict[str, Path],
    labels: dict[str, Path],
    report: Path,
    formats: dict[str, str],
    preprocessing: dict[str, Preprocessing],
    gates: dict[str, Gates],
    cpu_convolutions: bool,
    target_file: str,
    **files: Path,
) -> Result:
    """Each dict is by model name, and `files` has `M.kmodel` and `M.kmodel.json` for each."""
    lines, warnings, faults, placements = [], [], [], {}
    for name, path in exported.items():
        kmodel, declared = files[f"{name}.kmodel"], preprocessing[name]
        if name in prototxts:
            prepare = partial(caffe_source.prepare, prototxts[name], caffemodels[name], declared)
        else:
            prepare = partial(onnx_source.prepare if path.suffix == ".onnx" else tflite_source.prepare, path)
        job = _Job(path, prepare, declared, gates[name], calibration.get(name), test.get(name), labels.get(name))
        with naming_users_file(path, declared):
            built = _use_ready_kmodel(job, kmodel) if formats[name] == KMODEL.framework else _compile(job, kmodel)
        files[f"{name}.kmodel.json"].write_bytes(json_bytes(built.interface))
        placements[name] = built.placement
        lines += [f"{name}: {built.lines[0]}", *built.lines[1:]]
        warnings += [f"{name}: {warning}" for warning in built.warnings]
        if built.fault:
            built.fault.where = declared.file
            faults.append(built.fault)
        if cpu_convolutions:
            warnings += [f"{name}: {text}" for text in _on_the_cpu(built.placement)]
        elif fault := _forbidden(name, built.placement, target_file):
            faults.append(fault)
    report.write_bytes(json_bytes({"schema": 1, "ok": not faults, "models": placements}))
    return Result("\n".join(lines), tuple(warnings), "\n".join(map(str, faults)))


def check_ready(source: Path, model: Path) -> None:
    """Check and copy a kmodel that the user compiled."""
    kmodel_file.signature(source)
    model.write_bytes(source.read_bytes())


def unquantised_from_caffe(source: Path, weights: Path, model: Path, preprocessing: Preprocessing) -> None:
    """Compile a Caffe network in float. Caffe cannot be installed, so this kmodel is the source's reference."""
    with tempfile.TemporaryDirectory() as folder, naming_users_file(source):
        compiler.compile_float(caffe_source.prepare(source, weights, preprocessing, Path(folder)), model, Path(folder))


def _use_ready_kmodel(job: _Job, kmodel: Path) -> _Built:
    kmodel.write_bytes(kmodel_file.canonical(job.exported.read_bytes()))
    ready = ReferenceModel(kmodel, kmodel, job.preprocessing, job.labels)  # This runs it once.
    line = f"a ready kmodel of {kmodel.stat().st_size:,} bytes, with no float model to compare it with"
    interface = KmodelInterface(ready.signature.inputs, ready.signature.outputs)
    return _Built(interface, Placement("as the kmodel was compiled", None), [line], [])


def _compile(job: _Job, kmodel: Path) -> _Built:
    if (precision := read_signature(job.exported).precision) != "float32":
        what = f"the model is quantised already ({precision}), and nncase must quantise it itself for the KPU"
        raise EdgeError(what, fix="give the float32 model that it was made from as the source")
    if job.calibration is None:
        raise missing_calibration(
            "without calibration data, nncase would run every layer on the CPU", job.preprocessing
        )
    original = ReferenceModel(job.exported, job.exported, job.preprocessing, job.labels)
    columns, warnings = calibration_columns(original, job.calibration, job.preprocessing)
    plan = pixels.plan(original.reader.feeds, columns)
    folding = plan if isinstance(plan, pixels.Folding) else None

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        source = job.prepare(folder, None)
        if source.weights is None:
            judge.require_faithful_import(source, original, columns, folder)
        if folding:
            source = job.prepare(folder, folding.normaliser)
            columns = [quantise(original.reader.feeds[0].as_pixels(columns[0]), Tensor("", "uint8", ()))]
        operations = compiler.compile_quantised(
            source, columns, folding.real_range if folding else None, kmodel, folder
        )

    layers = placement.place(operations, source.names)
    compiled = ReferenceModel(kmodel, job.exported, job.preprocessing, job.labels)
    closeness, fault = judge.compare_with_float(compiled, original, job.test, job.calibration, job.gates)
    fed = str(folding or "real values, as the source takes them")
    if plan and not folding:
        warnings.append(f"the input stays float32, and its normalisation is not folded: {plan}")
    convolutions = [layer.device for layer in layers if layer.operator == "Conv2D"]
    lines = [
        f"{convolutions.count('KPU')} of {len(convolutions)} convolutions on the KPU, in a kmodel of"
        f" {kmodel.stat().st_size:,} bytes, calibrated on {len(columns[0])} samples",
        *placement.table(layers),
        f"input: {fed}",
        closeness,
    ]
    return _Built(_interface(compiled, original, folding), Placement(fed, layers), lines, warnings, fault)


def _interface(compiled: ReferenceModel, original: ReferenceModel, folding: pixels.Folding | None) -> KmodelInterface:
    """Return the kmodel's inputs and outputs, with the names that they have in the source."""
    inputs = _named_like(compiled.signature.inputs, original.signature.inputs)
    if folding and not folding.normaliser:
        inputs = (replace(inputs[0], scale=float(np.float32(folding.scale)), zero_point=folding.zero_point),)
    return KmodelInterface(inputs, _named_like(compiled.signature.outputs, original.outputs))


def _named_like(tensors: Sequence[Tensor], originals: Sequence[Tensor]) -> tuple[Tensor, ...]:
    return tuple(replace(ours, name=theirs.name) for ours, theirs in zip(tensors, originals, strict=True))


def _on_the_cpu(placed: Placement) -> list[str]:
    slow = [layer for layer in placed.layers or () if layer.reason]
    return [f"the convolution {layer.title} runs on the CPU: {layer.reason}\n  fix: {layer.fix}" for layer in slow]


def _forbidden(name: str, placed: Placement, target_file: str) -> EdgeError | None:
    if placed.layers is None:
        what = f"cpu_convolutions = false cannot be checked for {name}, a ready kmodel"
        return EdgeError(what, where=target_file, fix="remove the key, or give the model that it was made from")
    if details := _on_the_cpu(placed):
        return EdgeError(f"{name} breaks cpu_convolutions = false", where=target_file, details=details)
    return None
