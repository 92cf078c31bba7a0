"""Another project's quantised ONNX models, through `infer:T`, against onnxruntime."""

import numpy as np
import onnx
import pytest

from tests.corpus import corpus
from tests.onnx_models import as_written, with_batch_of_one
from tests.projects import Project

pytestmark = pytest.mark.slow


FORMS = ["qdq", "qoperator"]


def source_of(form):
    return corpus(f"mlonmcu-models/micro_kws_m_quantized/micro_kws_m_static_{form}.onnx")


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("onnx") / "project")
    for form in FORMS:
        project.write(f"models/{form}.toml", f"source = '{source_of(form)}'")
    project.add_target("t", FORMS)
    return project


@pytest.mark.parametrize("form", FORMS)
def test_micro_kws_agrees_with_onnxruntime_with_one_byte_for_each_weight(project, form, tmp_path):
    source = source_of(form)
    # Spectrograms of random patches, since the model answers all white noise with the same saturated scores.
    patches = np.random.default_rng(0).uniform(0, 5, (8, 7, 5)).astype(np.float32)
    samples = patches.repeat(7, axis=1).repeat(8, axis=2).reshape(8, 1, 1960)
    np.save(project / "x.npy", samples)
    project.doit("infer:t", "--model", form, "--input", "x.npy", "--output", "y.npz")

    oracle = as_written(with_batch_of_one(source, tmp_path / "fixed.onnx"))
    expected = np.concatenate([oracle(sample)[0] for sample in samples])
    assert np.ptp(expected, axis=0).max() > 0.2
    np.testing.assert_allclose(np.load(project / "y.npz")["output_0"].reshape(8, 10), expected, rtol=0, atol=0.05)
    weights = sum(np.prod(tensor.dims) for tensor in onnx.load(source).graph.initializer if len(tensor.dims) > 1)
    assert weights <= (project / f"build/t/codegen/{form}_weights.bin").stat().st_size < 1.1 * weights
