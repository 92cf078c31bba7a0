"""MLPerf Tiny's own sources, which Keras 2 wrote."""

import csv

import numpy as np
import pytest

from build_rules.model.accuracy.expected import Expected
from tests.corpus import corpus
from tests.projects import Project

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("source", "samples", "pixels", "least_right"),
    [
        ("pretrainedResnet.h5", "resnet", "range = [0, 255]", 9),
        ("vww_96.h5", "vww", "range = [0, 1]", 8),
        ("kws_ref_model", "aww", "", None),
    ],
)
def test_a_source_builds_in_int8_and_passes_verify(tmp_path, source, samples, pixels, least_right):
    project, samples = Project(tmp_path / "project"), corpus(f"mlonmcu-models/{samples}")
    project.write(
        "models/m.toml",
        f"""
        source = '{corpus("mlperf-tiny") / source}'
        [input]
        {pixels}
        [data]
        calibration = '{samples / "input"}'
        [verify]
        min_top1_agreement = 0.8
        """,
    )
    project.add_target("t", ["m"], 'precision = "int8"')
    assert "warning" not in project.doit("verify:t")
    row = project.json("build/t/verify.json")["models"]["m"]
    assert (row["samples"], row["deployed"]) == (10, {"reference": "tflite-micro", "max_abs_error": 0})
    if least_right:
        with open(samples / "output_labels.csv") as file:
            truths = [int(line["label_idx"]) for line in csv.DictReader(file)][:10]
        (scores,) = Expected.load(project / "build/models/m/expected.int8.npz").outputs  # The firmware's, exactly.
        assert np.sum(scores.reshape(10, -1).argmax(axis=1) == truths) >= least_right
