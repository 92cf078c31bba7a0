"""Records the answers that a model should give, from its reference interpreter or from its own framework."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from msgspec import Struct

from build_rules.base.errors import EdgeError
from build_rules.base.result import Result
from build_rules.base.signature import SelfTest, Tensor
from build_rules.model.convert.interpreters import ELEMENTS_FOR_AN_OUTLIER, Reference, float_tolerance
from build_rules.model.convert.reference import read_signature
from build_rules.model.convert.reference_model import ReferenceModel
from build_rules.model.samples.dataset import Sample, as_columns
from build_rules.model.samples.values import Array
from build_rules.project.model import Preprocessing, Recipe

# A dynamic-range layer rounds its inputs to 8 bits, so the last bit of a float can move an input by a whole
# quantisation step. In MLPerf Tiny's ResNet and vww, that moved the outputs by up to 0.5% of their largest element.
_DYNAMIC_SLACK = 0.02


class About(Struct, frozen=True):
    reference: str
    tensors: Sequence[Tensor]  # The outputs.
    slack: Sequence[float]  # See Reference.
    classifier: bool
    names: list[str]
    true_classes: list[int | None]
    float_bound: float | None = None  # See Reference.
    threshold: float | None = None  # See `threshold` in samples/labels.py.
    gives_label: bool = False  # See `gives_label` there.
    may_amplify: bool = False  # Whether the reference can `count_outliers`.


@dataclass(frozen=True)
class Expected:
    """The test samples and a reference's answers. Each array has the samples along its first axis."""

    about: About
    inputs: list[Array]
    outputs: list[Array]

    def save(self, path: Path) -> None:
        arrays: dict[str, Any] = {"about": np.frombuffer(msgspec.json.encode(self.about), np.uint8)}
        arrays |= {f"input_{index}": array for index, array in enumerate(self.inputs)}
        arrays |= {f"output_{index}": array for index, array in enumerate(self.outputs)}
        np.savez(path, **arrays)

    @classmethod
    def load(cls, path: Path) -> "Expected":
        with np.load(path) as arrays:
            inputs, outputs = ([arrays[key] for key in arrays if key.startswith(stem)] for stem in ("input", "output"))
            return cls(msgspec.json.decode(arrays["about"].tobytes(), type=About), inputs, outputs)


def tolerance(expected: Array, slack: float, float_bound: float | None = None) -> float:
    """Return how far a correct output may be from the reference's, in the output's own units."""
    if float_bound is None or expected.dtype.kind != "f":
        return max(slack, float_tolerance(expected))
    # Neighbouring large floats are further apart than the bound, so two units in the last place are allowed too.
    return max(float_bound, 2 * float(np.spacing(np.abs(expected[np.isfinite(expected)]).max(initial=0))))


def _slack(
    reference_model: ReferenceModel, columns: Sequence[Array], outputs: Sequence[Array], runtime: str
) -> tuple[float, ...]:
    if measure := reference_model.reference.measure_slack:
        return measure(columns)
    # For compiled code, LiteRT runs such a model with float weights, and so rounds nothing.
    has_float_weights = reference_model.reference.name == "litert" and not runtime
    if reference_model.signature.precision != "dynamic" or has_float_weights:
        return reference_model.reference.slack
    largest = [np.abs(each[np.isfinite(each)]).max(initial=0) if each.dtype.kind == "f" else 0 for each in outputs]
    return tuple(_DYNAMIC_SLACK * float(value) for value in largest)


def write_selftest(
    model: Path,
    exported: Path,
    folder: Path,
    preprocessing: Preprocessing,
    precision: str | None,
    test: Path | None = None,
    calibration: Path | None = None,
    labels: Path | None = None,
    runtime: str = "",
) -> Result:
    # The build step that makes a model of any other precision checks it itself.
    if precision == "float32" and precision != (actual := read_signature(model).precision):
        what = f'the model is {actual}, and a target asks for precision = "{precision}"'
        fix = f"remove `precision` from the target, or give a {precision} model"
        raise EdgeError(what, where=preprocessing.file, fix=fix)
    reference_model = ReferenceModel(model, exported, preprocessing, labels, interpreted=bool(runtime))
    # The first sample is usually of class 0, which is also the answer of a model that computes nothing.
    sample = next(reference_model.test_samples(test, calibration, from_the_middle=True))
    reference = reference_model.reference
    outputs = reference.run(sample.inputs)
    for stem, arrays in (("input", sample.inputs), ("output", outputs)):
        for index, array in enumerate(arrays):
            (folder / f"{stem}_{index}.bin").write_bytes(array.tobytes())
    pairs = zip(outputs, _slack(reference_model, as_columns([sample]), outputs, runtime), strict=True)
    tolerances = tuple(tolerance(output, slack, reference.float_bound) for output, slack in pairs)
    count = reference.count_outliers if any(y.size >= ELEMENTS_FOR_AN_OUTLIER for y in outputs) else None
    selftest = SelfTest(
        tolerances=tolerances,
        outliers=count(tolerances, as_columns([sample])) if count else (),
        sample=sample.name,
        classifier=reference_model.classifier,
        labels=reference_model.labels if reference_model.classifier else (),
        true_class=sample.true_class if reference_model.classifier else None,
    )
    (folder / "selftest.json").write_bytes(msgspec.json.encode(selftest))
    return Result(warnings=tuple(reference_model.reader.warnings))


def write_expected(
    model: Path,
    exported: Path,
    archive: Path,
    preprocessing: Preprocessing,
    test: Path | None = None,
    calibration: Path | None = None,
    labels: Path | None = None,
    recipe: Recipe | None = None,
    source: Path | None = None,
    weights: Path | None = None,
    runtime: str = "",
) -> Result:
    """Save the answers of `model` on its reference interpreter.

    With a `recipe`, save those of `source` in its framework instead. `runtime` names the library that interprets the
    model on the board, if there is one.
    """
    reference_model = ReferenceModel(model, exported, preprocessing, labels, interpreted=bool(runtime))
    reference = reference_model.reference
    if recipe and source:
        from build_rules.model.convert.export import frameworks_answers

        in_framework = partial(frameworks_answers, source, weights, recipe)
        reference = replace(reference, name=recipe.format.framework, run_many=in_framework)
    samples = list(reference_model.test_samples(test, calibration))
    record_answers(reference, reference_model, samples, runtime).save(archive)
    return Result(warnings=tuple(reference_model.reader.warnings))


def record_answers(
    reference: Reference, reference_model: ReferenceModel, samples: Sequence[Sample], runtime: str = ""
) -> Expected:
    inputs = as_columns(samples)
    outputs = reference.run_all(inputs)
    about = About(
        reference=reference.name,
        tensors=reference_model.outputs,
        slack=_slack(reference_model, inputs, outputs, runtime),
        classifier=reference_model.classifier,
        names=[sample.name for sample in samples],
        true_classes=[sample.true_class for sample in samples],
        float_bound=reference.float_bound,
        threshold=reference_model.threshold,
        gives_label=reference_model.gives_label,
        may_amplify=bool(reference.count_outliers),
    )
    return Expected(about, inputs, outputs)
