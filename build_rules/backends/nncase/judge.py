"""Compares a kmodel's answers with the float model's."""

from collections.abc import Sequence
from pathlib import Path

from build_rules.backends.nncase.compiler import compile_float
from build_rules.backends.nncase.source import Source
from build_rules.base.errors import EdgeError
from build_rules.model.accuracy import compare
from build_rules.model.accuracy.expected import record_answers
from build_rules.model.convert.parity import cosine, cosine_fault, require_parity
from build_rules.model.convert.reference import open_reference, read_signature
from build_rules.model.convert.reference_model import ReferenceModel
from build_rules.model.samples.dataset import as_columns
from build_rules.model.samples.values import Array, real_rows
from build_rules.project.schema import Gates

_SAMPLES_IN_FLOAT = 2


def require_faithful_import(source: Source, original: ReferenceModel, columns: Sequence[Array], folder: Path) -> None:
    """Check an unquantised kmodel first, because quantisation noise would hide an operator that nncase misreads."""
    kmodel = folder / "float.kmodel"
    compile_float(source, kmodel, folder)
    if (kept := len(read_signature(kmodel).inputs)) < len(columns):
        what = f"the model has {len(columns)} inputs, and its outputs depend on only {kept}; nncase drops the rest"
        raise EdgeError(what, fix="export it without the inputs that it does not use")
    samples = [column[:_SAMPLES_IN_FLOAT] for column in columns]
    try:
        require_parity(open_reference(kmodel), samples, original.reference.run_all(samples), original.reference.name)
    except EdgeError as error:
        raise EdgeError(
            "nncase misreads this model, even before it quantises it",
            details=[error.what, *error.details],
            fix="export at opset 11 to 13, or replace the model's less common operators",
        ) from None


def compare_with_float(
    compiled: ReferenceModel, original: ReferenceModel, test: Path | None, calibration: Path, gates: Gates
) -> tuple[str, EdgeError | None]:
    """Return a line on how close the kmodel is, and an error if it is not close enough."""
    samples = list(original.test_samples(test, calibration))
    expected = record_answers(original.reference, original, samples)
    outputs = compiled.reference.run_all(as_columns(list(compiled.test_samples(test, calibration))))
    figures = compare.measure(outputs, compiled.outputs, expected)
    overall = cosine(real_rows(outputs, compiled.outputs), real_rows(expected.outputs, original.outputs))

    parts = [f"cosine {overall:.4f}", f"largest error {figures.max_abs_error:.3g}"]
    shares = {"top-1 agreement": figures.top1_agreement, "accuracy": figures.accuracy}
    parts += [f"{name} {share:.1%}" for name, share in shares.items() if share is not None]
    summary = (
        f"{compiled.reference.name} against {original.reference.name} on {len(samples)} samples: {', '.join(parts)}"
    )

    fix = "calibrate on more samples like the real ones and with no outliers, and check [input] against the training"
    if missed := list(compare.missed_gates(figures, gates, "kmodel")):
        return summary, EdgeError("the kmodel misses its [verify] gates", details=missed, fix=fix)
    if what := cosine_fault("quantised,", overall, gates.min_cosine):
        return summary, EdgeError(what, fix=f"{fix}; a lower min_cosine accepts it")
    return summary, None
