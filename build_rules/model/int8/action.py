"""The action of `int8:M`, which quantises a float model and compares the result with it."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path

from msgspec.structs import replace

from build_rules.base.errors import EdgeError
from build_rules.base.json_file import json_bytes
from build_rules.base.result import Result
from build_rules.model.convert.calibration import calibration_warnings, missing_calibration, read_calibration
from build_rules.model.convert.divergence import first_divergence, tensor_errors
from build_rules.model.convert.parity import cosine_fault
from build_rules.model.convert.reference import read_signature
from build_rules.model.convert.reference_model import ReferenceModel
from build_rules.model.convert.tflite_file import flex_operators, has_loops, signal_operators, variable_flags
from build_rules.model.int8 import cost, messages
from build_rules.model.int8.findings import Comparison, Findings, LayerError
from build_rules.model.int8.trial import Trial
from build_rules.model.quantise import recipe
from build_rules.model.quantise.network import Sample
from build_rules.model.quantise.outcome import Outcome
from build_rules.model.quantise.tflite.indices import require_exact_indices
from build_rules.model.samples.detector import Detector, open_detector
from build_rules.model.samples.stored import StoredSamples
from build_rules.model.samples.values import spread
from build_rules.model.shapes import settings_file
from build_rules.project.model import Preprocessing
from build_rules.project.schema import Detect, Gates, Quantise

_MOST_CHECKED, _MOST_TESTED, _MOST_TRACED = 100, 1000, 4  # Samples.
_MOST_ANSWERS = 4_000_000  # The output values of all samples together. Several copies of them are held as float64.
_DEFAULTS, _NO_GATES = Quantise(), Gates()


def to_int8(
    source: Path,
    model: Path,
    deployed: Path,
    preprocessing: Preprocessing,
    min_cosine: float | None,
    calibration: Path | None = None,
    labels: Path | None = None,
    exported: Path | None = None,
    test: Path | None = None,
    settings: Quantise = _DEFAULTS,
    goals: Gates = _NO_GATES,
    detect: Detect | None = None,
    report: Path = Path("int8.json"),
) -> Result:
    """Write `model`, and `deployed`: the same model with the firmware's types of inputs and outputs.

    If `source` was converted from another file, `exported` is that file. The user knows the inputs by its names.
    `goals` are the gates that `int16 = "auto"` widens layers for. One of them may need `detect`.
    """
    toml = settings_file(preprocessing.file)
    if result := _why_unchanged(source, settings, toml):
        for copy in (model, deployed):
            shutil.copyfile(source, copy)
        report.write_bytes(json_bytes(Findings()))
        return result
    _require_calibratable(source, preprocessing.file)
    if calibration is None:
        raise missing_calibration("a float model needs calibration data to become int8", preprocessing)

    original = ReferenceModel(source, exported or source, preprocessing, labels)
    with ExitStack() as stack:
        print("reading the samples", flush=True)
        samples = stack.enter_context(read_calibration(original, calibration))
        warnings = calibration_warnings(original, samples, preprocessing)
        checked = Trial(original, samples, _some(original, range(len(samples)), _MOST_CHECKED), "calibration")
        tested = None
        detector = open_detector(detect, original.reader.feeds, original.outputs, toml) if detect else None
        if test or goals != _NO_GATES:
            try:
                tested = _as_verify_tests(original, test, calibration, detector, stack, in_full=goals != _NO_GATES)
            except EdgeError as error:  # Only `verify` needs every test sample.
                warnings.append(f"the test data is left out of the comparison: {error}")
        goals = tested.reachable(goals) if tested else _NO_GATES

        def missed(candidate: Path) -> list[str]:
            return tested.missed(goals, candidate) if tested and goals != _NO_GATES else []

        passes = None if goals == _NO_GATES else lambda candidate: not missed(candidate)
        outcome = recipe.quantise(source, samples, settings, model, deployed, where=preprocessing.file, passes=passes)
        if source.suffix == ".tflite":
            require_exact_indices(source, read_signature(deployed).inputs, samples.columns(), preprocessing.file)

        print("comparing it with the float model", flush=True)
        if tested and test:
            trial = tested
        elif outcome.held_out:
            trial = Trial(original, samples, _some(original, outcome.held_out, _MOST_CHECKED), "held-out calibration")
        else:
            trial = checked
        traced = [samples[at] for at in _some(original, outcome.held_out or range(len(samples)), _MOST_TRACED)]
        on_calibration = checked.compare(deployed)
        findings = Findings(
            calibration_samples=len(samples),
            steps=outcome.steps,
            comparison=_with_lost_channels(trial.compare(deployed), on_calibration),
            layers=tuple(_layers(source, deployed, outcome, traced)),
            int16=cost.widening(outcome, samples[0]),
        )
        similarity, worst = checked.similarity(deployed)
        misses = missed(deployed)

    report.write_bytes(json_bytes(findings))
    warnings += [*outcome.warnings, *messages.warnings(findings, on_calibration, outcome, settings, toml)]
    advice = messages.advice(outcome, settings, toml)
    if misses:
        what = 'int16 = "auto" cannot meet the [verify] gates, so `verify` will fail'
        warnings.append(str(EdgeError(what, details=misses, fix='relax them, or use precision = "float32"')))
    fault = ""
    if what := cosine_fault("in int8", similarity, min_cosine):
        details, fix = [first_divergence(source, deployed, worst)], f"{advice}; a lower min_cosine accepts it"
        fault = str(EdgeError(what, where=preprocessing.file, details=details, fix=fix))
    hints = (f"if the app can take another type, {each}" for each in messages.better_types(outcome, settings, toml))
    return Result("\n".join([*messages.summary(findings, settings), *hints]), tuple(warnings), fault)


def _why_unchanged(source: Path, settings: Quantise, toml: str) -> Result | None:
    """Return what to say of a model that passes through as it is, or None if it is to be quantised."""
    signature = read_signature(source)
    no_effect = f"[quantise] in {toml} has no effect, since the build does not quantise this model"
    unused = [] if settings == _DEFAULTS else [no_effect]
    if any(name.startswith("TreeEnsemble") for name in signature.operators):
        stays = "the model stays float32, since rounding would change the branches of its trees"
        return Result(warnings=(stays, *unused))
    if signal_operators(signature) and signature.precision != "int8":
        stays = "the model is not quantised, since only TFLite Micro runs its Signal operators"
        fix = "\n  fix: if it has float layers, split it, and name its front end as `features` under [audio]"
        return Result(warnings=(stays + fix, *unused))
    if signature.precision == "int8":
        fix = "\n  fix: give the float32 model that it was made from as the source, or remove the table"
        return Result("the source is quantised already", tuple(warning + fix for warning in unused))
    return None


def _require_calibratable(source: Path, file: str) -> None:
    if (precision := read_signature(source).precision) != "float32":
        what = f"the model's weights are quantised already ({precision}), so it cannot be calibrated"
        raise EdgeError(what, where=file, fix="give the float32 model that it was made from as the source")
    if source.suffix == ".tflite" and (operators := flex_operators(source)):
        what = f"a model with Flex operators cannot be calibrated: {', '.join(operators)}"
        raise EdgeError(what, where=file, fix='use precision = "dynamic" with backend litert; or replace them')
    if source.suffix == ".tflite" and has_loops(source) and variable_flags(source):
        what = "a model with both a WHILE and a fused LSTM or SVDF cannot be calibrated"
        raise EdgeError(what, where=file, fix='give its Keras file as the source, or use precision = "float32"')


def _as_verify_tests(
    original: ReferenceModel,
    test: Path | None,
    calibration: Path,
    detector: Detector | None,
    stack: ExitStack,
    *,
    in_full: bool,
) -> Trial:
    """A gate must hold on every sample that `verify` runs. For a figure, some of them are enough."""
    samples = stack.enter_context(StoredSamples(original.test_samples(test, calibration)))
    every = range(len(samples))
    positions = every if in_full else _some(original, every, _MOST_TESTED)
    return Trial(original, samples, positions, "test" if test else "calibration", detector)


def _some(original: ReferenceModel, positions: Sequence[int], most: int) -> list[int]:
    room = _MOST_ANSWERS // max(sum(tensor.elements for tensor in original.outputs), 1)
    return [positions[at] for at in spread(len(positions), min(most, max(room, _MOST_TRACED)))]


def _with_lost_channels(comparison: Comparison, on_calibration: Comparison) -> Comparison:
    """A few test samples cannot show that a channel is lost, but the calibration samples may."""
    pairs = zip(comparison.outputs, on_calibration.outputs, strict=True)
    return replace(comparison, outputs=[replace(output, lost=output.lost or other.lost) for output, other in pairs])


def _layers(source: Path, deployed: Path, outcome: Outcome, samples: Sequence[Sample]) -> Iterator[LayerError]:
    errors = tensor_errors(source, deployed, samples)
    for layer in outcome.layers:
        error = errors[layer.tensor][1] if layer.tensor in errors else None
        yield LayerError(layer.name, layer.operator, 16 if layer.is_wide else 8, error, layer.noise_share)
    if not outcome.layers:
        yield from (LayerError(name, operator, 8, error, None) for name, (operator, error) in errors.items())
