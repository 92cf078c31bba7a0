"""Each output and channel is judged by its own size. The quantised values come from plain rounding in NumPy."""

import numpy as np
import pytest

from build_rules.base.signature import Tensor
from build_rules.model.accuracy.channels import output_errors
from build_rules.model.accuracy.expected import About, Expected


def normal(*shape):
    return np.random.default_rng(0).normal(size=shape)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def judged(*outputs, operators=(), steps=255):
    """Round each output to `steps` steps over its range."""
    tensors = [Tensor(f"y{at}", "float32", each.shape[1:]) for at, each in enumerate(outputs)]
    source = Expected(About("numpy", tensors, (), False, [], []), [], list(outputs))
    scales = [(max(np.nanmax(each), 0) - min(np.nanmin(each), 0)) / steps for each in outputs]
    rounded = [np.round(each / scale) * scale for each, scale in zip(outputs, scales, strict=True)]
    return list(output_errors(rounded, tensors, source, operators))


@pytest.mark.parametrize("axis", [1, 2])
def test_scores_beside_boxes_are_lost_along_either_axis_until_they_have_16_bits(axis):
    answers = np.moveaxis(sigmoid(normal(20, 1, 16, 7)) * ([416] * 4 + [1] * 3), 3, axis + 1)
    (found,) = judged(answers, operators=["Sigmoid"])
    assert found.relative_error < 0.01
    assert (found.lost.axis, found.lost.count) == (axis, 3)
    assert found.lost.worst >= 4
    assert not judged(answers, operators=["Sigmoid"], steps=65535)[0].lost


def test_a_few_confident_scores_among_thousands_of_faint_ones_count():
    answers = sigmoid(normal(10, 1, 500, 84) * 2 - 12)
    answers[..., :4], answers[:, 0, 7, 30] = sigmoid(normal(10, 1, 500, 4)) * 416, np.linspace(0.4, 0.7, 10)
    (found,) = judged(answers, operators=["Sigmoid"])
    assert (found.lost.axis, found.lost.count, found.lost.worst) == (2, 1, 30)


def test_a_small_quantity_is_lost_beside_a_large_one_but_not_in_an_output_of_its_own():
    answers = normal(30, 1, 3) * [1000, 1000, 0.1]
    assert (
        judged(answers)[0].loss().startswith('the output "y0" loses 1 channel along axis 1: channel 2 is typically off')
    )
    assert [each.lost for each in judged(answers[..., :2], answers[..., 2:])] == [None, None]


def test_a_ruined_small_output_is_not_hidden_by_a_large_one():
    small = np.vstack([normal(29, 1), [[0]]]) * 1e-3
    large, ruined = judged(normal(30, 100) * 1000, small, steps=1)
    assert ruined.lost.axis is None
    assert large.max_abs_error > 1e5 * ruined.max_abs_error


def rare_classes():
    logits = np.exp(normal(200, 1, 10) * 2 - [0, 0, 0, 0, 0, 9, 9, 12, 20, 30])
    return logits / logits.sum(axis=-1, keepdims=True)


@pytest.mark.parametrize(
    ("answers", "operators"),
    [
        (rare_classes(), ["SOFTMAX"]),
        (np.log(sigmoid(normal(50, 1, 2) * [1, -1] + [9, -9])), ["LogSoftmax"]),
        (normal(50, 1, 4) * [10, 10, 1e-3, 1e-6] + [0, 0, 3, 0], []),
        (np.maximum(normal(50, 1, 64), 0) * ([1e-3] * 2 + [1] * 62), []),
        (normal(3, 1, 4) * [1, 1, 1, 1e-3], []),
        (np.where(normal(50, 1, 4) > 2, np.nan, normal(50, 1, 4)), []),
    ],
    ids=["rare classes", "a sure class", "nearly constant", "nearly dead features", "three samples", "NaN"],
)
def test_what_is_rightly_rounded_away_raises_no_alarm(answers, operators):
    assert not judged(answers, operators=operators)[0].lost
