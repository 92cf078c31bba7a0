"""The figures of `verify.json`, worked out by hand."""

import numpy as np
import pytest

from build_rules.base.signature import Tensor
from build_rules.model.accuracy.compare import Figures, drifts, measure, mismatches, missed_gates
from build_rules.model.accuracy.expected import About, Expected
from build_rules.project.schema import Gates


def expecting(outputs, true_classes=None, steps=0, tensor=None):
    names = [f"s{at}" for at in range(len(outputs))]
    about = About("oracle", [tensor], [steps], bool(true_classes), names, true_classes or [None] * len(names))
    return Expected(about, [], [outputs])


def test_errors_are_real_values_and_accuracy_counts_only_labelled_samples():
    source = np.float32([[2, 0], [0, 2], [-64, 63]])
    expected = expecting(source, [0, 1, None], tensor=Tensor("y", "float32", (1, 2)))
    figures = measure([np.int8([[5, 1], [4, 1], [-127, 127]])], [Tensor("y", "int8", (1, 2), 0.5, 1)], expected)
    assert figures == Figures(max_abs_error=2, min_cosine=0, top1_agreement=2 / 3, accuracy=0.5)


@pytest.mark.parametrize(
    ("ours", "theirs", "steps", "wrong"),
    [
        (np.int8([127]), np.int8([-128]), 1, True),
        (np.int8([4]), np.int8([3]), 0, True),
        (np.int8([4]), np.int8([3]), 1, False),
        (np.float32([100, 1.05]), np.float32([100, 1]), 0, False),
        (np.float32([100, 1.2]), np.float32([100, 1]), 0, True),
        (np.float32([np.nan]), np.float32([1]), 0, True),
        (np.float32([1]), np.float32([np.inf]), 0, True),
        (np.float32([np.nan, np.inf]), np.float32([np.nan, np.inf]), 0, False),
    ],
)
def test_a_mismatch_is_anything_beyond_the_references_tolerance(ours, theirs, steps, wrong):
    assert bool(list(mismatches([ours[None]], expecting(theirs[None], steps=steps)))) == wrong


def test_values_that_are_each_within_the_slack_may_not_all_be_off():
    expected = expecting(np.zeros((1, 16), np.int8), steps=64)
    assert not list(drifts([np.int8([[64] + [0] * 15])], expected))
    assert list(drifts([np.int8([[9] * 16])], expected)) == ["output 0 is off by 9 on average"]


def test_each_gate_holds_at_its_value_and_one_that_cannot_be_checked_fails():
    figures = Figures(max_abs_error=0.5, min_cosine=0.9, top1_agreement=0.8, accuracy=None)
    assert not list(missed_gates(figures, Gates(min_top1_agreement=0.8, min_cosine=0.9, max_abs_error=0.5)))
    missed = missed_gates(figures, Gates(min_top1_agreement=0.81, min_accuracy=0, min_cosine=0.91, max_abs_error=0.4))
    assert [line.split()[0] for line in missed] == ["min_top1_agreement", "min_accuracy", "min_cosine", "max_abs_error"]
