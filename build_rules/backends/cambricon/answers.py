"""Records the answers that a card should give. There is no simulator, so the reference is the float source."""

import tempfile
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from msgspec.structs import replace

from build_rules.base.errors import EdgeError
from build_rules.base.result import Result
from build_rules.base.signature import SelfTest, read_self_test
from build_rules.model.accuracy.expected import Expected, write_expected, write_selftest
from build_rules.model.convert.interpreters import APPROXIMATE_STEPS
from build_rules.model.convert.reference import read_signature
from build_rules.model.samples.dataset import Reader, sample_files
from build_rules.model.samples.labels import is_classifier, read_labels
from build_rules.project.model import Preprocessing


def loose_expected(*, exported: Path, archive: Path, preprocessing: Preprocessing, **data: Any) -> Result:
    """Save the float model's answers, with a tolerance for int8. A quantisation step is 1/255 of an output's range."""
    result = write_expected(exported, exported, archive, preprocessing, **data)
    exact = Expected.load(archive)
    spans = [float(np.ptp(np.append(output[np.isfinite(output)], 0))) for output in exact.outputs]
    about = replace(exact.about, slack=[APPROXIMATE_STEPS * span / 255 for span in spans])
    Expected(about, exact.inputs, exact.outputs).save(archive)
    return result


def loose_selftest(*, exported: Path, folder: Path, preprocessing: Preprocessing, **data: Any) -> Result:
    with tempfile.TemporaryDirectory() as scratch:
        archive = Path(scratch, "expected.npz")
        loose_expected(exported=exported, archive=archive, preprocessing=preprocessing, **data)
        slack = Expected.load(archive).about.slack
    result = write_selftest(exported, exported, folder, preprocessing, None, **data)
    exact = read_self_test(folder)
    tolerances = tuple(map(max, exact.tolerances, slack))
    (folder / "selftest.json").write_bytes(msgspec.json.encode(replace(exact, tolerances=tolerances)))
    return result


def bare_selftest(*, exported: Path, folder: Path, preprocessing: Preprocessing, **data: Path) -> Result:
    """Write a self-test sample without an answer. The self-test then shows only that the model loads and runs."""
    signature = read_signature(exported)
    reader = Reader(signature.inputs, preprocessing)
    if given := data.get("test") or data.get("calibration"):
        file = sample_files(given)[0]
        sample = next(reader.read(file, file.relative_to(given.parent).as_posix()))
    else:
        sample = next(reader.random(1))
    for index, array in enumerate(sample.inputs):
        (folder / f"input_{index}.bin").write_bytes(array.tobytes())
    labels = read_labels(data.get("labels"), signature.outputs)
    # A detector's list of boxes has the same shape as a classifier's scores, so only labels tell them apart.
    classifier = bool(labels) and is_classifier(signature.inputs, signature.outputs, labels)
    selftest = SelfTest(tolerances=(), sample=sample.name, classifier=classifier, labels=labels if classifier else ())
    (folder / "selftest.json").write_bytes(msgspec.json.encode(selftest))
    return Result(warnings=tuple(reader.warnings))


def no_expected(*, preprocessing: Preprocessing, **files: Path) -> None:
    what = "only Cambricon's own tools can run this model, so there is no reference to verify it against"
    fix = "look at its answers with `infer` and --port; or give the PyTorch module as the source"
    raise EdgeError(what, where=preprocessing.file, fix=fix)
