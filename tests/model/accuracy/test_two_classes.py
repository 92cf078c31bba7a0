"""A model with one score and two labels."""

import numpy as np
import onnx
import pytest

from build_rules.model.accuracy.compare import measure
from build_rules.model.accuracy.expected import Expected, write_expected
from build_rules.project.model import Preprocessing


@pytest.mark.parametrize("last", ["Sigmoid", "Identity"])
def test_a_probability_or_a_logit_names_the_class(tmp_path, last):
    model, test, labels = tmp_path / "m.onnx", tmp_path / "test", tmp_path / "labels.txt"
    text = f'<ir_version: 8, opset_import: ["": 17]> net (float[1, 1] x) => (float[1, 1] y) {{ y = {last}(x) }}'
    onnx.save(onnx.parser.parse_model(text), model)
    labels.write_text("dog\ncat\n")
    for name, logits in (("dog", [-2, -0.2]), ("cat", [0.2, -1])):
        (test / name).mkdir(parents=True)
        np.save(test / name / "x.npy", np.float32(logits)[:, None])
    write_expected(model, model, tmp_path / "e.npz", Preprocessing({}, "m.toml"), test, labels=labels)
    expected = Expected.load(tmp_path / "e.npz")
    figures = measure(expected.outputs, expected.about.tensors, expected)
    assert (figures.accuracy, figures.top1_agreement) == (0.75, 1)
    assert measure([expected.outputs[0] + 9], expected.about.tensors, expected).top1_agreement == 0.25
